"""The sockets that policyengine's HTTP servers listen on."""

from __future__ import annotations

import socket


def bind(host: str, port: int) -> socket.socket:
    """Return a listening socket. Raises `OSError`, or `OverflowError` for a port that is out of range."""
    listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    # asyncio leaves Nagle's algorithm on for such a socket, which would delay each response's body by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def url_host(host: str) -> str:
    """Return a host as it is written in a URL or a `Host` header."""
    return f"[{host}]" if ":" in host else host


def address_of(listener: socket.socket) -> str:
    """Return a listening socket's URL."""
    host, port = listener.getsockname()[:2]
    return f"http://{url_host(host)}:{port}"
