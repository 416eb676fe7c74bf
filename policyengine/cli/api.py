"""`policyengine api`: serves the HTTP API."""

from __future__ import annotations

import argparse
import sys
from typing import TYPE_CHECKING

from policyengine._extras import needs_extra
from policyengine.audit import warn
from policyengine.cli.deployment import add_deployment, open_engine
from policyengine.cli.server import address_of, handle_signals, http_server, listen
from policyengine.engine import Engine
from policyengine.settings.serve import filled, is_loopback

if TYPE_CHECKING:
    import uvicorn

# Seconds. It outlasts common clients' idle connections (90 in Go), so that none is closed as a request is sent on it.
KEEP_ALIVE = 120


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    add_deployment(parser)
    parser.add_argument("--host", help="the address to listen on (default: `api.host`, or 127.0.0.1)")
    parser.add_argument("--port", type=int, help="the port; 0 takes a free one (default: `api.port`, or 8760)")


def run(options: argparse.Namespace) -> int:
    """Serve until the process is stopped."""
    with open_engine(options) as engine:
        settings = engine.settings
        server = _server(engine)
        host = options.host or filled(settings, settings.api.host, "api", "host")
        with listen(host, settings.api.port if options.port is None else options.port) as listener:
            handle_signals(engine)
            print(f"The API for `{engine.policy.name}` is at {address_of(listener)}", file=sys.stderr)
            if not is_loopback(host):
                warn("the API speaks plain HTTP, so tokens are sent unencrypted: put a TLS proxy in front")
            server.run([listener])
    return 0


def _server(engine: Engine) -> uvicorn.Server:
    with needs_extra("serve"):
        from policyengine.integrations.api.app import create_app
    return http_server(create_app(engine), timeout_keep_alive=KEEP_ALIVE)
