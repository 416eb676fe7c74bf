"""`matches`: regular expressions, by RE2."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

import re2

from policyengine.cel.cost import SCANNED_PER_STEP, Cost, Meter
from policyengine.cel.errors import CelError, Diagnostic
from policyengine.cel.functions.registry import FUNCTIONS, Call, define, function_of
from policyengine.cel.literals import rejected
from policyengine.cel.runtime import to_text
from policyengine.cel.spans import error_at, warning_at

# Steps to compile a pattern that arrives as data, sized for Unicode classes, which are the slowest.
_STEPS_PER_CHARACTER = 200
_STEPS_PER_INSTRUCTION = 3
# About as many instructions as fit in the memory that such a pattern is given.
_MAX_INSTRUCTIONS = 60_000

# A pattern between slashes, as in JavaScript. An anchor or a flag tells it from a path such as `/etc/`.
_DELIMITED = r"/(\^.*|.*[^\\]\$)/([gimsu]*)|/([^/]+)/(g|i|gi|ig)"


def _compile(pattern: str, memory: int) -> Any:
    options = re2.Options()
    options.max_mem = memory
    options.log_errors = False
    options.never_capture = True
    try:
        return re2.compile(pattern.encode(), options)  # RE2 is three times faster on bytes
    except re2.error as error:
        raise CelError(f"invalid pattern: {to_text(error.args[0])[:120]}") from None


# More patterns than a large policy has, each with RE2's default memory. Past it, the oldest is compiled again.
_policy_pattern = lru_cache(maxsize=1024)(partial(_compile, memory=8 * 2**20))
# Patterns that arrive as data have their own cache, so that they can neither evict those nor hold much memory.
_data_pattern = lru_cache(maxsize=256)(partial(_compile, memory=2**20))


def matches(text: str, pattern: str) -> bool:
    return bool(_policy_pattern(pattern).search(text.encode()))


def matches_data(meter: Meter, text: Any, pattern: Any) -> Any:
    """Match a pattern that arrives as data. RE2's time is the length of the text times the size of the pattern."""
    if not (isinstance(text, str) and isinstance(pattern, str)):
        return FUNCTIONS["matches"].call(text, pattern)
    try:
        compiled = meter.once(("pattern", pattern), _compile_metered, meter, pattern)
        data = text.encode()
    except UnicodeEncodeError as error:
        raise CelError(f"`matches` failed: {error}") from None
    meter.spend(len(data) * compiled.programsize // SCANNED_PER_STEP)
    return bool(compiled.search(data))


def _compile_metered(meter: Meter, pattern: str) -> Any:
    meter.spend(len(pattern) * _STEPS_PER_CHARACTER)
    instructions = _MAX_INSTRUCTIONS  # a pattern that is rejected may have been built that far
    try:
        compiled = _data_pattern(pattern)
        instructions = compiled.programsize
        return compiled
    finally:
        meter.spend(instructions * _STEPS_PER_INSTRUCTION)


def _check(call: Call) -> Iterator[Diagnostic]:
    written = call.node.args[1]
    hint = "a pattern is RE2, not a glob, and has no lookaround or backreferences"
    yield from rejected(written, call.args[1], _policy_pattern, "bad-regex", hint)
    subject = function_of(call.args[0])
    for pattern in call.args[1].literals:
        if "\b" in pattern:
            hint = r"for a word boundary, write a raw string: r'\b'"
            yield error_at(written, "bad-regex", r"in this string, `\b` is a backspace", hint)
        elif delimited := re.fullmatch(_DELIMITED, pattern):
            inner, flags = filter(lambda group: group is not None, delimited.groups())
            meant = f"(?i){inner}" if "i" in flags else inner
            message = "a pattern has no delimiters, so these slashes match only slashes"
            yield warning_at(written, "suspect-text", message, f"write the pattern alone: `{meant}`")
        elif doubled := re.search(r"(?<!\\)\\\\[dsw][+*{]", pattern):
            message = f"in this pattern, `{doubled[0][:3]}` matches a backslash and a letter"
            yield warning_at(written, "suspect-text", message, "write one backslash in a raw string")
        elif subject and subject.never_contains and re.fullmatch(r"[\w ^$|]+", pattern):
            for word in re.findall(r"[\w ]+", pattern):
                if advice := subject.never_contains(word):
                    yield warning_at(written, "never-equal", *advice)


define(
    "matches .matches",
    {"string string -> bool": matches},
    cost=Cost(per_call=20, per_character=1 / 16),
    run_on_data=matches_data,
    check=_check,
)
