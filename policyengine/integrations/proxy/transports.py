"""From an `mcpServers` entry to the transport that reaches that server."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import httpx2
from dotenv.parser import parse_stream

from policyengine.audit import warn
from policyengine.integrations.proxy.local import stdio_transport
from policyengine.integrations.proxy.remote import http_transport, sse_transport
from policyengine.settings import Settings
from policyengine.settings.proxy import expanded
from policyengine.settings.servers import unknown_key_hint

# After a shell's name, the argument that follows one of these options is a script.
_SHELL = re.compile(r"(.*[/\\])?((ba|da|a|z|k|fi|pw)?sh|powershell|cmd)(\.exe)?", re.IGNORECASE)
_SCRIPT_OPTION = re.compile(r"-[a-z]*c|/c|-command", re.IGNORECASE)
_HEADER_NAME = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)  # RFC 9110, section 5
_HEADER_VALUE = re.compile(r"[\t -~]*")


@dataclass(frozen=True, repr=False)
class LocalServer:
    """A program to start, with every variable expanded."""

    command: list[str]
    env: dict[str, str]
    cwd: Path
    one_stream = True

    def connect(self, on_warning: Callable[[str], None]) -> AbstractAsyncContextManager[Any]:
        return stdio_transport(self.command, self.env, self.cwd, on_warning)


@dataclass(frozen=True, repr=False)
class RemoteServer:
    """An address to connect to, with every variable expanded."""

    url: str
    headers: dict[str, str]
    sse: bool

    @property
    def one_stream(self) -> bool:
        """Whether all responses share a stream. In streamable HTTP, each request has its own."""
        return self.sse

    def connect(self, on_warning: Callable[[str], None]) -> AbstractAsyncContextManager[Any]:
        return (sse_transport if self.sse else http_transport)(self.url, self.headers)


def transport(settings: Settings, name: str) -> LocalServer | RemoteServer:
    """Resolve a server's entry. Raises `PolicyError` if it could never work, or would not do what it says."""
    if not name.strip():
        raise settings.error("mcpServers", name, message="a server needs a name")
    _check_unknown_keys(settings, name)
    return _local(settings, name) if settings.mcpServers[name].command else _remote(settings, name)


def field(settings: Settings, name: str, key: str) -> Any:
    """Return one field of a server's entry, with its variables expanded."""
    return expanded(settings, getattr(settings.mcpServers[name], key), "mcpServers", name, key)


def _check_unknown_keys(settings: Settings, name: str) -> None:
    unknown = settings.mcpServers[name].model_extra or {}
    for key, value in unknown.items():
        if hint := unknown_key_hint(key, value):
            raise settings.error("mcpServers", name, key, message="the proxy does not support this key", hint=hint)
    if unknown:
        warn(f"mcpServers.{name}: ignoring unknown keys: {', '.join(unknown)}")


def _local(settings: Settings, name: str) -> LocalServer:
    command = [os.path.expanduser(field(settings, name, "command"))]
    for index, argument in enumerate(settings.mcpServers[name].args):
        is_script = bool(_SCRIPT_OPTION.fullmatch(command[-1])) and any(map(_SHELL.fullmatch, command))
        command.append(expanded(settings, argument, "mcpServers", name, "args", index, shell_script=is_script))
    env = _read_env_file(settings, name) | field(settings, name, "env")
    return LocalServer(command, env, settings.folder / os.path.expanduser(field(settings, name, "cwd")))


def _read_env_file(settings: Settings, name: str) -> dict[str, str]:
    if settings.mcpServers[name].envFile is None:
        return {}
    path = settings.folder / os.path.expanduser(field(settings, name, "envFile"))
    place = ("mcpServers", name, "envFile")
    try:
        with path.open(encoding="utf-8-sig") as stream:
            bindings = list(parse_stream(stream))
    except OSError as error:
        raise settings.error(*place, message=f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise settings.error(*place, message=f"{path} is not UTF-8 text", hint="save it as UTF-8") from None
    for binding in bindings:
        if binding.error:
            raise settings.error(*place, message=f"line {binding.original.line} of {path} is not `NAME=value`")
    return {binding.key: binding.value for binding in bindings if binding.key and binding.value is not None}


def _remote(settings: Settings, name: str) -> RemoteServer:
    url = field(settings, name, "url")
    if not url.startswith(("http://", "https://")):
        raise settings.error("mcpServers", name, "url", message="it must begin with http:// or https://")
    address = _parse_url(url)
    if address is None:  # the message does not quote it, since it may hold a secret
        raise settings.error("mcpServers", name, "url", message="it is not a valid URL", hint="check its host and port")
    kind = settings.mcpServers[name].type
    sse = kind == "sse" or (kind is None and address.path.rstrip("/").endswith("/sse"))
    return RemoteServer(url, _headers(settings, name), sse)


def _parse_url(url: str) -> httpx2.URL | None:
    try:
        address = httpx2.URL(url)
    except httpx2.InvalidURL:
        return None
    return address if address.host and (address.port or 0) < 2**16 else None


def _headers(settings: Settings, name: str) -> dict[str, str]:
    """Return the headers. No error quotes a value, which is usually a secret."""
    headers = {header: value.strip() for header, value in field(settings, name, "headers").items()}
    for header, value in headers.items():
        if not (_HEADER_NAME.fullmatch(header) and _HEADER_VALUE.fullmatch(value)):
            message = "it has a character that an HTTP header cannot hold"
            hint = "use only ASCII, and look for a no-break space or a line break"
            raise settings.error("mcpServers", name, "headers", header, message=message, hint=hint)
    return headers
