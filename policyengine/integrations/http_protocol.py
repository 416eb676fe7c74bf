"""How policyengine's servers have uvicorn speak HTTP/1.1."""

from __future__ import annotations

from typing import Any

from uvicorn import Config
from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


def server_config(app: Any, **options: Any) -> Config:
    """Return uvicorn's settings for an ASGI app. `options` are further ones."""
    return Config(
        app,
        http=HttpProtocol,
        proxy_headers=False,  # the peer's own address decides whether it is the sign-on proxy
        access_log=False,  # someone may paste a token into the address bar
        server_header=False,
        ws="none",
        **options,
    )


class HttpProtocol(HttpToolsProtocol):
    """Parses with httptools, or with the slower h11 if a connection begins by offering to upgrade.

    httptools drops the body of such a request. Java's `HttpClient` offers HTTP/2 that way by default.
    """

    _has_begun = False

    def data_received(self, data: bytes | memoryview) -> None:
        data = bytes(data)
        if not self._has_begun and b"\r\nupgrade:" in data.lower():
            self.connections.discard(self)
            protocol = H11Protocol(self.config, self.server_state, self.app_state)
            protocol.connection_made(self.transport)
            self.transport.set_protocol(protocol)
            protocol.data_received(data)
        else:
            self._has_begun = True
            super().data_received(data)
