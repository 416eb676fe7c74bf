"""Serves many clients over streamable HTTP."""

from __future__ import annotations

from contextlib import nullcontext
from typing import Any

import anyio
import uvicorn

from policyengine.audit import warn
from policyengine.engine import Engine
from policyengine.integrations.http_protocol import server_config
from policyengine.integrations.proxy.app import PATH, auth_settings, create_app
from policyengine.integrations.proxy.checks import LOCAL_HOSTS, check_auth
from policyengine.integrations.proxy.server import Front
from policyengine.integrations.proxy.tokens import Tokens
from policyengine.integrations.sockets import address_of, bind
from policyengine.settings import Settings

# Seconds that running calls get to finish at shutdown. After that they are stopped, and their outcomes are unknown.
GRACE = 5
# Further seconds in which the stopped calls' clients are answered, before their connections are closed.
_REPLY_GRACE = 2


class Listener:
    """The HTTP server. It checks its settings and binds the port at once, before any upstream server is started."""

    def __init__(self, settings: Settings) -> None:
        proxy = settings.proxy
        if not (proxy.auth or proxy.anonymous):
            hint = "give `issuer`, `audience` and `jwks_url`; or, for this machine only, set `proxy.anonymous: true`"
            raise settings.error("proxy", "auth", message="HTTP needs it, to authenticate callers", hint=hint)
        if proxy.anonymous and (proxy.auth or proxy.host not in LOCAL_HOSTS):
            raise settings.error("proxy", "anonymous", message="it is only for a loopback `host` with no `auth`")
        self._tokens = Tokens(settings) if proxy.auth else None
        self._auth = auth_settings(settings, self._tokens) if self._tokens else None
        try:
            self._socket = bind(proxy.host, proxy.port)
        except OSError as error:
            raise settings.error("proxy", "port", message=f"cannot listen: {error.strerror}") from None

    async def serve(self, front: Front, engine: Engine) -> None:
        """Serve until cancelled, then give running calls `GRACE` seconds to finish."""
        check_auth(engine.settings, engine.policy)
        app = create_app(front, engine, self._tokens, self._auth)
        web = _WebServer(server_config(app, log_config=None, timeout_graceful_shutdown=GRACE + _REPLY_GRACE))
        exited = anyio.Event()

        async def run() -> None:
            with anyio.CancelScope(shield=True):
                try:
                    await web.serve([self._socket])
                finally:
                    exited.set()

        warn(f"listening on {address_of(self._socket)}{PATH}")
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(run)
            try:
                await anyio.sleep_forever()
            finally:
                web.should_exit = True
                with anyio.move_on_after(GRACE, shield=True):
                    await exited.wait()
                front.running.stop()


class _WebServer(uvicorn.Server):
    def capture_signals(self) -> Any:
        """Leave signals to the proxy's own handlers, which also stop the upstream servers."""
        return nullcontext()
