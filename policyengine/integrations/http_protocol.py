"""The HTTP/1.1 protocol class that policyengine's servers give to uvicorn."""

from __future__ import annotations

from uvicorn.protocols.http.h11_impl import H11Protocol
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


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
