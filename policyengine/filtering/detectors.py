"""What `mask` looks for. The audit log uses the same `secrets` detector. All detection is best effort."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import re2


class Detector(NamedTuple):
    """An RE2 pattern, and a test that a match must also pass."""

    pattern: str
    confirm: Callable[[bytes], bool] | None = None
    literal: bytes = b""  # in every match, so that text without it need not be searched


# The start of a word. In a log line or a `repr`, a line break before it is written as an escape.
_START = r"(\b|\\[nrt])"
_SECRET_NAME = (
    r"((page|next|continuation)[_-]?)?"
    r"(password|passwd|passphrase|secret|token|(api|access|private|secret)[_-]?key(_base)?)|(?-i:\B_(PASS|PWD))"
)
_QUOTED = r"""\\"[^"\n]*"|"([^"\\\n]|\\.)*"|'[^'\n]*'"""  # the first form has escaped quotes
_SECRET_FLAG = rf"--?([a-z][\w-]*[_-])?({_SECRET_NAME}|pass|pwd)"
# A command line's option and its value, which may be the next item of a printed list.
_OPTION = (
    rf"""\B{_SECRET_FLAG}(\\?["'],)?[ \t]+({_QUOTED}|[^\s-]\S*)"""
    r"""|\B(-u|--user)[ =]["']?[a-z][\w.@-]*:[^\s"']+"""
)
_XML_NAME = rf"[\w:.-]*({_SECRET_NAME})"
# An element that is named for a secret, or whose `name` or `key` attribute is.
_XML = (
    rf"<{_XML_NAME}(\s[^<>]*[^<>/])?>(\s*<!\[CDATA\[(?s:.*?\]\]>|.*)|[^<]+</{_XML_NAME}>)"
    rf"""|\b(name|key)=["']{_XML_NAME}["'](\s+value=("[^"<]*"|'[^'<]*')|>\s*[^\s<][^<]*</[\w:.-]+>)"""
)
# Well-known prefixes, then a credential in its context: a header, an assignment, an option, XML, a URL or a PEM file.
_CREDENTIAL = (
    _START + r"((sk|rk|gh[pousr]|github_pat|glpat|xox[a-z])[-_][\w-]{10,}|(AKIA|ASIA)[0-9A-Z]{16}|AIza[\w-]{35})"
    r"|(?i:(\bbearer|authorization: *basic) +[\w.~+/=-]{8,}|\bcookie: *[\w.-]+=[^\s;]*(; *[\w.-]+=[^\s;]*)*"
    rf"""|({_SECRET_NAME})(\\?["'])?[ \t]*[=:][ \t]*({_QUOTED}|[^\s&]+)|{_OPTION}|{_XML})"""
    r"|://[^\s/:@]*:[^\s/@]+@([^\s/@:,]+@)*"
    r"|-----BEGIN [A-Z ]*PRIVATE KEY(?s:.*?-----END [A-Z ]*-----|.*)"
)
# Searched for separately. Within one pattern, a long near miss would be scanned again after each other match in it.
_JWT = r"\beyJ[\w-]+\.[\w-]+\.[\w-]*"

_SECRET_KEY = re2.compile(
    r"(?i)passw(or)?d|passphrase|passcode|secret|credential|authorization|cookie|(api|access|private|signing)[ _-]?key"
    r"|token($|[^s])|bearer|card[ _-]?number|(^|[^a-z])(pwd|pin|otp|jwt|auth|cvv|cvc|ssn)($|[^a-z])"
)
# A model needs these to ask for the next page of a listing.
_PAGE_TOKEN = "(?i)(page|next|continuation)[ _-]?token"
_NOT_SECRET = re2.compile(rf"""(?i)--no-|((<|-|(name|key)=["'])[\w:.-]*)?{_PAGE_TOKEN}""")
_ORDINARY_WORD = re2.compile(f"{_PAGE_TOKEN}|secretar[iy]|tokeni[sz]er|token[ _-]?(count|limit|type|usage)")


def _is_secret(match: bytes) -> bool:
    return _NOT_SECRET.match(match) is None


def _is_card_number(match: bytes) -> bool:
    """Accept digits that are grouped as on a card, or that pass the Luhn check."""
    if not match.isdigit():
        return True
    digits = [int(digit) for digit in reversed(match.decode())]
    return (sum(digits[::2]) + sum(sum(divmod(2 * digit, 10)) for digit in digits[1::2])) % 10 == 0


_ISSUER = r"\b([3-6]\d|2[2-7])\d\d"
_GAP = r"[ \x{a0}\x{2009}\x{202f}-]"  # web pages keep a number on one line with no-break spaces
# Latin, Greek and Cyrillic. Scripts that are written without spaces would take the sentence around an address too.
_LETTER = r"A-Za-z\x{c0}-\x{24f}\x{370}-\x{52f}\x{1e00}-\x{1eff}"
_LABEL = rf"[{_LETTER}\d_-]+"

DETECTORS: dict[str, tuple[Detector, ...]] = {
    "secrets": (Detector(_CREDENTIAL, _is_secret), Detector(_JWT, literal=b"eyJ")),
    "email": (Detector(rf"[{_LETTER}\d_.%+-][{_LETTER}\d_.%+'-]*@({_LABEL}\.)+[{_LETTER}]{_LABEL}", literal=b"@"),),
    "card": (
        Detector(_ISSUER + rf"(\d{{9,15}}|({_GAP}\d{{4}}){{3,}}|{_GAP}\d{{6}}{_GAP}\d{{4,5}})\b", _is_card_number),
    ),
    "ssn": (Detector(r"\b\d{3}-\d\d-\d{4}\b"),),
}


@lru_cache(maxsize=4096)  # sized for the argument and field names of a large catalog
def is_secret_key(key: str) -> bool:
    """Return whether a field's name suggests that its value is a secret."""
    words = re2.sub("([a-z])([A-Z])", r"\1_\2", key.encode(errors="replace").decode())
    return _SECRET_KEY.search(_ORDINARY_WORD.sub("", words)) is not None


@lru_cache(maxsize=4096)
def is_secret_flag(word: str) -> bool:
    """Return whether a word is a command line's option whose value is a secret."""
    data = word.encode(errors="replace")
    return re2.fullmatch(f"(?i){_SECRET_FLAG}".encode(), data) is not None and _is_secret(data)
