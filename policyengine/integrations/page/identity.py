"""Authentication of approvers, by personal token or by a single sign-on proxy's headers."""

from __future__ import annotations

import errno
import hashlib
import hmac
import socket
import time
from collections.abc import Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network

from starlette.exceptions import HTTPException
from starlette.requests import Request

from policyengine.settings import Settings
from policyengine.settings.api import MAKE_A_TOKEN
from policyengine.settings.serve import SingleSignOn, filled

# Sign-in is not rate-limited, so a token must be too long to guess. A shorter one stops the page from starting.
MIN_TOKEN = 20
_LOOPBACK = ip_network("127.0.0.0/8"), ip_network("::1")
_MAKE_ONE = f"make one with: {MAKE_A_TOKEN}"


@dataclass(frozen=True)
class Person:
    """An authenticated approver."""

    name: str
    groups: Sequence[str]
    signed_in: bool  # with a token, so they can also sign out


class Tokens:
    """Token authentication. Signing in exchanges a token for a signed cookie that expires.

    The token is the signing key, so the cookie works on every replica with nothing stored, and changing the token
    revokes it.
    """

    def __init__(self, settings: Settings) -> None:
        self.lifetime = int(settings.serve.sign_in_lasts.total_seconds())
        self._people: dict[str, Person] = {}
        for name, approver in settings.serve.approvers.items():
            path = ("serve", "approvers", name, "token")
            token = _secret(settings, approver.token, *path)
            if other := self._people.get(token):
                raise settings.error(*path, message=f"`{other.name}` has the same token", hint=_MAKE_ONE)
            self._people[token] = Person(name, approver.groups, signed_in=True)

    def __bool__(self) -> bool:
        return bool(self._people)

    def issue_cookie(self, offered: str) -> str | None:
        """Return the cookie value for a valid token, or None."""
        token = next((token for token in self._people if secrets_match(token, offered.strip())), None)
        if token is None:
            return None
        return self._cookie(token, str(int(time.time()) + self.lifetime))

    def read_cookie(self, cookie: str) -> Person | None:
        """Return the approver whom a valid, unexpired cookie names."""
        expires = cookie.partition(".")[0]
        for token, person in self._people.items():
            if secrets_match(self._cookie(token, expires), cookie):
                return person if time.time() < int(expires) else None
        return None

    def _cookie(self, token: str, expires: str) -> str:
        signed = f"policyengine pass {expires} {self._people[token].name}"
        return f"{expires}.{hmac.new(token.encode(), signed.encode(), hashlib.sha256).hexdigest()}"


class Proxy:
    """Single sign-on authentication. Trusts the identity headers only on requests from the proxy."""

    def __init__(self, settings: Settings, sso: SingleSignOn) -> None:
        self._sso = sso
        self._secret = None if sso.secret is None else _secret(settings, sso.secret, "serve", "sso", "secret")
        if self._secret is None and any(map(_includes_this_machine, sso.proxies)):
            message = "it trusts this machine, where any program, an agent included, could name itself an approver"
            hint = "set `serve.sso.secret`, and have the proxy send it in X-Proxy-Secret"
            raise settings.error("serve", "sso", "proxies", message=message, hint=hint)
        if sso.allowed_groups and not sso.groups_header:
            message = "no header supplies groups"
            raise settings.error("serve", "sso", "allowed_groups", message=message, hint="set `groups_header` too")

    def identify(self, request: Request) -> Person | None:
        """Return the approver whom the proxy names, if the request came through it."""
        if not self._is_from_proxy(request) or not (name := _header(request, self._sso.header)):
            return None
        listed = _header(request, self._sso.groups_header) if self._sso.groups_header else ""
        groups = [group.strip() for group in listed.split(",") if group.strip()]
        if self._sso.allowed_groups and not set(groups) & set(self._sso.allowed_groups):
            raise HTTPException(403, "You are not in a group that may use this page.")
        return Person(name, groups, signed_in=False)

    def _is_from_proxy(self, request: Request) -> bool:
        try:
            address = ip_address(request.client.host if request.client else "")
        except ValueError:
            return False
        address = getattr(address, "ipv4_mapped", None) or address
        if not any(address in network for network in self._sso.proxies):
            return False
        if self._secret is None:
            return not _is_this_machine(address)  # a listed network may hold our own address too
        return secrets_match(self._secret, request.headers.get("x-proxy-secret", ""))


def secrets_match(secret: str, offered: str) -> bool:
    """Compare a secret in constant time."""
    return hmac.compare_digest(secret.encode(), offered.encode())


def _includes_this_machine(network: IPv4Network | IPv6Network) -> bool:
    return any(map(network.overlaps, _LOOPBACK)) or (network.num_addresses == 1 and _is_this_machine(network[0]))


def _is_this_machine(address: IPv4Address | IPv6Address) -> bool:
    """Return whether a local program could bind this address, and so send from it."""
    try:
        with socket.socket(socket.AF_INET6 if address.version == 6 else socket.AF_INET) as probe:
            probe.bind((str(address), 0))
    except OSError as error:
        return error.errno not in (errno.EADDRNOTAVAIL, errno.EAFNOSUPPORT)
    return True


def _secret(settings: Settings, text: str, *path: str) -> str:
    secret = filled(settings, text, *path)
    if len(secret) < MIN_TOKEN:
        raise settings.error(*path, message=f"it is shorter than {MIN_TOKEN} characters", hint=_MAKE_ONE)
    return secret


def _header(request: Request, name: str) -> str:
    """Read a header that must appear once. A proxy that appends to it would forward the browser's own value."""
    values = request.headers.getlist(name)
    if len(values) > 1:
        raise HTTPException(400, f"The {name} header came twice. The sign-on proxy must replace it, not add to it.")
    try:
        return "".join(values).encode("latin-1").decode().strip()  # Starlette reads Latin-1; proxies send UTF-8
    except UnicodeError:
        raise HTTPException(400, f"The {name} header is not UTF-8.") from None
