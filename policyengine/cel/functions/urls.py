"""`urlHost`: the host of a URL, where every parser would find the same one."""

from __future__ import annotations

import re

from policyengine.cel.cost import Cost
from policyengine.cel.errors import CelError
from policyengine.cel.functions.registry import Advice, define
from policyengine.cel.functions.strings import CONTROL_CHARACTER, wrong_case

_URL = re.compile(
    r"(?as)[A-Za-z][A-Za-z0-9+.-]*+://(?:[\w.~%!$&'()*+,;=:-]*+@)?"
    r"(?:\[(?P<ipv6>[0-9A-Fa-f:.]++)\]|(?P<name>[\w-]++(?:\.[\w-]++)*+)\.?)(?::\d*+)?(?:[/?#].*)?"
)
_NUMERIC_LABEL = re.compile("[0-9]++|0x[0-9a-f]*+")
_HINT = "write the host alone, in lower case; for subdomains, use `endsWith('.example.com')`"


def _url_host(url: str) -> str:
    match = _URL.fullmatch(url)
    if not match or CONTROL_CHARACTER.search(url):
        raise CelError("the URL has no host that every parser would agree on")
    host = (match["ipv6"] or match["name"]).lower()
    if not match["ipv6"] and not _NUMERIC_LABEL.fullmatch(host.rpartition(".")[2]):
        return host
    from ipaddress import IPv4Address, IPv6Address  # few policies need it, and the import is slow

    if not match["ipv6"]:
        return str(IPv4Address(host))  # rejects 0x7f.1 and 2130706433, which a browser also reads as addresses
    address = IPv6Address(host)
    return str(address.ipv4_mapped or address)


def _never_equals(text: str) -> Advice | None:
    try:
        is_host = _url_host(f"x://[{text}]" if ":" in text else f"x://{text}") == text
    except (CelError, ValueError):
        is_host = False
    return None if is_host or not text else (f"`urlHost` never returns `{text[:80]}`", _HINT)


def _never_contains(text: str) -> Advice | None:
    if re.search("[/*@]", text):
        return f"the result of `urlHost` never contains `{text[:80]}`", _HINT
    return wrong_case("urlHost", "[A-Z]", text)


define(
    "urlHost",
    {"string -> string": _url_host},
    cost=Cost(per_call=100, per_character=0.5, always=True),
    never_equals=_never_equals,
    never_contains=_never_contains,
)
