"""`policyengine serve`: serves the approval page and Slack's request URL."""

from __future__ import annotations

import argparse
import socket
import sys
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from policyengine._extras import needs_extra
from policyengine.cli import Misuse
from policyengine.cli.deployment import add_deployment, open_engine
from policyengine.cli.server import add_address, handle_signals, http_server, listen, read_address
from policyengine.engine import Engine
from policyengine.integrations.sockets import address_of
from policyengine.settings.serve import is_loopback, page_url

if TYPE_CHECKING:
    import uvicorn

NOBODY = """\
No approver is configured, so the page was not started. Add an approver to {file}:

{policy}    serve:
      approvers:
        YOUR_NAME:
          token: ${{APPROVER_TOKEN}}

Then make the token, which you will paste into the page, and start again:

    export APPROVER_TOKEN=$(python3 -c "import secrets; print(secrets.token_urlsafe())")
    echo $APPROVER_TOKEN
    policyengine serve --config {config}

To take names from a single sign-on proxy instead, see `serve.sso` in docs/approval-channels.md."""


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    add_deployment(parser)
    add_address(parser, "serve")


def run(options: argparse.Namespace) -> int:
    """Serve until the process is stopped."""
    with open_engine(options) as engine:
        settings = engine.settings
        if not (settings.serve.approvers or settings.serve.sso or settings.slack):
            raise Misuse(_what_to_add(options))
        server = _server(engine)
        url = page_url(settings)
        with _listen(engine, options) as listener:
            address = address_of(listener)
            where = f"{url} (listening on {address})" if url else address
            print(f"Approvals for `{engine.policy.name}` are at {where}", file=sys.stderr)
            handle_signals(engine)
            server.run([listener])
    return 0


def _what_to_add(options: argparse.Namespace) -> str:
    if options.policy and not options.config:
        store = "    store: THE_STORE_THAT_YOUR_AGENT_USES\n" if options.store else ""
        policy = f"    policy: {options.policy}\n{store}"
        return NOBODY.format(file="a new file, policyengine.yaml", policy=policy, config="policyengine.yaml")
    config = options.config or "policyengine.yaml"
    return NOBODY.format(file=options.config or "your deployment file", policy="", config=config)


def _server(engine: Engine) -> uvicorn.Server:
    with needs_extra("slack" if engine.settings.slack else "serve"):
        from policyengine.integrations.page import create_app

        app = create_app(engine)
    return http_server(app, root_path=urlsplit(page_url(engine.settings) or "").path)


def _listen(engine: Engine, options: argparse.Namespace) -> socket.socket:
    host, port = read_address(options, engine.settings, "serve")
    if not is_loopback(host) and not engine.settings.serve.url:
        raise Misuse(f"to listen on {host}, set `serve.url` to the address that people will open; others are refused")
    return listen(host, port)
