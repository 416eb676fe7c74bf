"""Converts an RE2 pattern to a z3 regular expression over whole strings.

Only the structure is parsed here. Which characters a literal, an escape or a class matches is asked of RE2 itself.
"""

from __future__ import annotations

import re
from collections.abc import Callable
from functools import lru_cache
from itertools import groupby, zip_longest
from string import ascii_letters, digits, punctuation
from typing import NamedTuple

import z3

from policyengine.authoring.diff.terms import MAX_CHARACTER, MAX_CONSTANT_CHARACTER, STRING, Term, Unsupported, text
from policyengine.cel.functions import FUNCTIONS

_GROUP = re.compile(r"\((?:\?P?<\w+>|\?(?P<on>[imsU]*)(?:-(?P<off>[imsU]+))?(?P<end>[:)]))?")
_REPEAT = re.compile(r"(?:(?P<sign>[*+?])|\{(?P<least>0|[1-9][0-9]*)(?P<comma>,(?P<most>0|[1-9][0-9]*)?)?\})\??")
_ESCAPE = r"\\(?:[pPx]\{[^}]*\}|[pP][A-Za-z]|x[0-9A-Fa-f]{2}|[afnrtvdDsSwW]|[^A-Za-z0-9])"
_CHARACTER = re.compile(rf"\[\^?+\]?+(?:\[:\^?[a-z]+:\]|{_ESCAPE}|[^\]\\])*+\]|{_ESCAPE}|[^\\\[*+?]", re.DOTALL)
_ANCHORS = {"^": "start", r"\A": "start", "$": "end", r"\z": "end", r"\b": "boundary"}
_SIGNS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_WORD = frozenset(map(ord, ascii_letters + digits + "_"))
_PREFERRED = [*map(ord, dict.fromkeys("x" + ascii_letters + digits + " " + punctuation + "\t\n"))]  # for samples
_LONG_S, _KELVIN = 0x17F, 0x212A  # the only characters beyond ASCII that `(?i)` folds into it
_BEYOND_ASCII = ((0x80, _LONG_S - 1), (_LONG_S + 1, _KELVIN - 1), (_KELVIN + 1, MAX_CHARACTER))

_SORT = z3.ReSort(STRING)
_EMPTY, _ANYTHING, _NOTHING = z3.Re(text("")), z3.Full(_SORT), z3.Empty(_SORT)


class Language(NamedTuple):
    """The strings in which a pattern is found: all of `least`, and none outside `most`."""

    least: Term
    most: Term

    @property
    def is_exact(self) -> bool:
        """Whether the two bounds are one."""
        return bool(self.least.eq(self.most))


class _Node(NamedTuple):
    kind: str  # character, sequence, choice, repeat, start, end or boundary
    parts: tuple[_Node, ...] = ()
    source: str = ""  # for a character: a pattern that matches it, flags included
    least: int = 0
    most: int | None = None


class _Characters(NamedTuple):
    ascii: frozenset[int]
    others: tuple[tuple[int, int], ...] | None  # ranges, or None if they are not known


# A part of a pattern, by whether a match of it must touch the start and the end of the text.
_Anchored = dict[tuple[bool, bool], Term]


@lru_cache(maxsize=256)  # more patterns than one tool's rules have; past it, the oldest is converted again
def language(pattern: str, change_case: Callable[[str], str] = str) -> Language | None:
    """Return the strings in which a valid pattern is found once their ASCII letters have had `change_case` applied.

    Returns None for a pattern that uses anything not modelled here.
    """
    try:
        tree = _without_boundaries(_parse(pattern), True, True)
        return Language(*(_search(tree, _Converter(change_case, widest)) for widest in (False, True)))
    except (Unsupported, RecursionError):
        return None


@lru_cache(maxsize=4096)
def is_within(narrow: str, wide: str) -> bool:
    """Return True only if `wide` is found wherever `narrow` is, judged by their structure alone."""
    try:
        return _is_within(_parse(narrow), _parse(wide))
    except (Unsupported, RecursionError):
        return False


def _is_within(narrow: _Node, wide: _Node) -> bool:
    if narrow == wide or narrow.kind != wide.kind:
        return narrow == wide
    match narrow.kind:
        case "choice":
            return all(any(_is_within(part, other) for other in wide.parts) for part in narrow.parts)
        case "character":
            few, many = _characters(narrow.source), _characters(wide.source)
            return few.ascii <= many.ascii and few.others is not None and set(few.others) <= set(many.others or ())
        case "sequence" if len(narrow.parts) == len(wide.parts) + 1:  # an anchor only rules matches out
            anchors = [at for at, part in enumerate(narrow.parts) if part.kind in _ANCHORS.values()]
            shorter = [narrow.parts[:at] + narrow.parts[at + 1 :] for at in anchors]
            return any(_is_within(narrow._replace(parts=parts), wide) for parts in shorter)
    is_alike = (narrow.least, narrow.most, len(narrow.parts)) == (wide.least, wide.most, len(wide.parts))
    return is_alike and all(map(_is_within, narrow.parts, wide.parts))


def samples(pattern: str) -> list[str]:
    """Return a few texts that a pattern is likely to match, with one for each of its alternatives."""
    try:
        return _samples(_parse(pattern))
    except (Unsupported, RecursionError):
        return re.findall(r"\w+", pattern)


def _samples(node: _Node) -> list[str]:
    match node.kind:
        case "character":
            found = _characters(node.source)
            codes = [code for code in _PREFERRED if code in found.ascii] or [first for first, _ in found.others or ()]
            if len({chr(code).lower() for code in codes}) == 1:  # one letter in either case
                return [chr(codes[0])]
            first_digit = [code for code in codes if chr(code) in digits][:1]
            return list(dict.fromkeys(map(chr, [*codes[:1], *codes[-1:], *first_digit, *codes[1:3]]))) or ["é"]
        case "choice":
            options = [_samples(part) for part in node.parts]
            return [sample for row in zip_longest(*options) for sample in row if sample is not None]
        case "sequence":
            parts = [_samples(part) for part in node.parts]
            usual = [options[0] for options in parts]
            varied = [
                ["".join([*usual[:at], option, *usual[at + 1 :]]) for option in options[1:]]
                for at, options in enumerate(parts)
            ]
            return ["".join(usual), *[sample for row in zip_longest(*varied) for sample in row if sample is not None]]
        case "repeat":
            inner = _samples(node.parts[0])
            return list(dict.fromkeys([inner[0] * node.least, *[sample * max(node.least, 1) for sample in inner]]))
    return [""]


def escape(literal: str) -> str:
    """Return a pattern that matches exactly this text."""
    return re.sub(r"[\\^$.*+?()\[\]{}|]", r"\\\g<0>", literal)


@lru_cache(maxsize=1024)
def _parse(pattern: str) -> _Node:
    return _Parser(pattern).parse()


class _Parser:
    def __init__(self, pattern: str) -> None:
        self.pattern = pattern
        self.at = 0

    def parse(self) -> _Node:
        tree = self.choice(frozenset())
        if self.at < len(self.pattern) or "-[:" in self.pattern:  # in a class, the second may be a range up to `[`
            raise Unsupported
        return tree

    def take(self, token: re.Pattern[str]) -> re.Match[str] | None:
        match = token.match(self.pattern, self.at)
        if match:
            self.at = match.end()
        return match

    def skip(self, literal: str) -> bool:
        found = self.pattern.startswith(literal, self.at)
        if found:
            self.at += len(literal)
        return found

    def choice(self, flags: frozenset[str]) -> _Node:
        """Parse up to a closing bracket. Flags that are set on the way last until then, across `|` too."""
        options: list[list[_Node]] = [[]]
        while self.at < len(self.pattern) and self.pattern[self.at] != ")":
            if self.skip("|"):
                options.append([])
            elif group := self.take(_GROUP):
                inner = flags.union(group["on"] or "").difference(group["off"] or "")
                if group["end"] == ")":
                    flags = inner
                    continue
                node = self.choice(inner)
                if not self.skip(")"):
                    raise Unsupported
                options[-1].append(self.repeated(node))
            else:
                options[-1].append(self.repeated(self.atom(flags)))
        return _Node("choice", tuple(_Node("sequence", tuple(option)) for option in options))

    def atom(self, flags: frozenset[str]) -> _Node:
        for token, kind in _ANCHORS.items():
            if self.skip(token):
                if "m" in flags and token in "^$":
                    raise Unsupported
                return _Node(kind)
        if self.take(_REPEAT) or not (character := self.take(_CHARACTER)):
            raise Unsupported
        return _Node("character", source=f"(?{''.join(sorted(flags))}:{character[0]})")

    def repeated(self, node: _Node) -> _Node:
        repeat = self.take(_REPEAT)
        if not repeat:
            return node
        if repeat["sign"]:
            least, most = _SIGNS[repeat["sign"]]
        else:
            least = int(repeat["least"])
            most = int(repeat["most"]) if repeat["most"] else None if repeat["comma"] else least
        return _Node("repeat", (node,), least=least, most=most)


@lru_cache(maxsize=4096)
def _characters(source: str) -> _Characters:
    def matches(code: int) -> bool:
        return bool(FUNCTIONS["matches"].call(chr(code), source))

    in_ascii = frozenset(filter(matches, range(128)))
    if source.isascii() and not re.search(r"\\[pPx]", source):  # it treats all other characters alike
        folded = [(code, code) for code in (_LONG_S, _KELVIN) if matches(code)]
        return _Characters(in_ascii, (*folded, *(_BEYOND_ASCII if matches(0x80) else ())))
    literal = re.fullmatch(r"\(\?[msU]*:(.)\)", source)
    if literal and ord(literal[1]) <= MAX_CONSTANT_CHARACTER:
        return _Characters(in_ascii, ((ord(literal[1]), ord(literal[1])),))
    return _Characters(in_ascii, None)


def _without_boundaries(node: _Node, is_first: bool, is_last: bool) -> _Node:
    """Rewrite `\\b` where it is at an edge of the pattern and next to a word: it is then an anchor or a separator."""
    if node.kind == "choice":
        return node._replace(parts=tuple(_without_boundaries(part, is_first, is_last) for part in node.parts))
    if node.kind != "sequence":
        return node
    last = len(node.parts) - 1
    parts = [
        _without_boundaries(part, is_first and at == 0, is_last and at == last) for at, part in enumerate(node.parts)
    ]
    for edge, neighbour, anchor, applies in ((0, 1, "start", is_first), (-1, -2, "end", is_last)):
        if applies and last > 0 and parts[edge].kind == "boundary" and _has_word_at(parts[neighbour], edge):
            parts[edge] = _Node("choice", (_Node(anchor), _Node("character", source=r"(?:\W)")))
    return node._replace(parts=tuple(parts))


def _has_word_at(node: _Node, edge: int) -> bool:
    """Return whether every match has an ASCII word character first (`edge` is 0) or last (-1)."""
    match node.kind:
        case "character":
            found = _characters(node.source)
            return found.ascii <= _WORD and found.others == ()
        case "choice":
            return all(_has_word_at(part, edge) for part in node.parts)
        case "sequence":
            return bool(node.parts) and _has_word_at(node.parts[edge], edge)
    return node.kind == "repeat" and node.least > 0 and _has_word_at(node.parts[0], edge)


class _Converter(NamedTuple):
    change_case: Callable[[str], str]
    widest: bool  # whether to take all, or none, of what is not known to match

    def convert(self, node: _Node) -> _Anchored:
        match node.kind:
            case "start" | "end":
                return {(node.kind == "start", node.kind == "end"): _EMPTY}
            case "boundary":
                return {(False, False): _EMPTY if self.widest else _NOTHING}
            case "character":
                return {(False, False): self.character(_characters(node.source))}
            case "choice":
                return _union([item for part in node.parts for item in self.convert(part).items()])
            case "sequence":
                result = {(False, False): _EMPTY}
                for part in node.parts:
                    result = _concatenate(result, self.convert(part))
                return result
        inner = self.convert(node.parts[0])
        if inner.keys() != {(False, False)}:
            raise Unsupported
        return {(False, False): _repeat(inner[False, False], node.least, node.most)}

    def character(self, found: _Characters) -> Term:
        codes = [code for code in range(128) if ord(self.change_case(chr(code))) in found.ascii]
        runs = [[code for _, code in run] for _, run in groupby(enumerate(codes), lambda pair: pair[1] - pair[0])]
        ranges = [(run[0], run[-1]) for run in runs]
        if found.others is not None:
            ranges += found.others
        elif self.widest:
            ranges.append((0x80, MAX_CHARACTER))
        joined: list[tuple[int, int]] = []
        for first, last in sorted(ranges):
            if joined and joined[-1][1] + 1 == first:
                first = joined.pop()[0]
            joined.append((first, last))
        options = [z3.Re(text(chr(a))) if a == b else z3.Range(text(chr(a)), text(chr(b))) for a, b in joined]
        return z3.Union(options) if options else _NOTHING


def _repeat(body: Term, least: int, most: int | None) -> Term:
    if most is None:
        return z3.Concat(z3.Loop(body, least, least), z3.Star(body)) if least else z3.Star(body)
    return z3.Loop(body, least, most) if most else _EMPTY  # z3 reads a limit of 0 as none


def _union(options: list[tuple[tuple[bool, bool], Term]]) -> _Anchored:
    merged: _Anchored = {}
    for anchors, option in options:
        merged[anchors] = z3.Union(merged[anchors], option) if anchors in merged else option
    return merged


def _concatenate(left: _Anchored, right: _Anchored) -> _Anchored:
    """Join two parts. What comes before a start anchor, or after an end anchor, can match only the empty string."""
    options = []
    for (left_start, left_end), first in left.items():
        for (right_start, right_end), second in right.items():
            before = z3.Intersect(first, _EMPTY) if right_start and first is not _EMPTY else first
            after = z3.Intersect(second, _EMPTY) if left_end and second is not _EMPTY else second
            joined = after if before is _EMPTY else before if after is _EMPTY else z3.Concat(before, after)
            options.append(((left_start or right_start, left_end or right_end), joined))
    return _union(options)


def _search(tree: _Node, converter: _Converter) -> Term:
    options = converter.convert(tree).items()
    return z3.Union(
        [
            z3.Concat(_EMPTY if start else _ANYTHING, body, _EMPTY if end else _ANYTHING)
            for (start, end), body in options
        ]
    )
