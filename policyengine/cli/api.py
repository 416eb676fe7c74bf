"""`policyengine api`: serves the HTTP API."""

from __future__ import annotations

import argparse
import sys
from typing import TYPE_CHECKING

from policyengine._extras import needs_extra
from policyengine.audit import warn
from policyengine.cli.deployment import add_deployment, open_engine
from policyengine.cli.server import add_address, handle_signals, http_server, listen, read_address
from policyengine.engine import Engine
from policyengine.integrations.sockets import address_of
from policyengine.settings.serve import is_loopback

if TYPE_CHECKING:
    import uvicorn

# Seconds. It outlasts common clients' idle connections (90 in Go), so that none is closed as a request is sent on it.
KEEP_ALIVE = 120


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    add_deployment(parser)
    add_address(parser, "api")


def run(options: argparse.Namespace) -> int:
    """Serve until the process is stopped."""
    with open_engine(options) as engine:
        server = _server(engine)
        host, port = read_address(options, engine.settings, "api")
        with listen(host, port) as listener:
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
