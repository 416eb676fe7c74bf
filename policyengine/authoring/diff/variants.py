"""Varies concrete inputs: to turn a near miss into an example, and to make an example easy to read."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Hashable, Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from itertools import count, islice
from string import ascii_lowercase
from typing import Any

Inputs = dict[str, Any]  # by CEL's name; a set of names, such as `session.scopes`, is a map's keys
Path = tuple[Any, ...]

# Where doubles, 64-bit integers and JSON's numbers part ways.
_EDGE_NUMBERS = (0, 1, -1, 0.1, 1e-20, -1e-20, 5e-324, 2**53, 2**53 + 1, 2**63 - 1, 2**63, -(2**63), 10**308, 10**400)
# Engine runs spent on tidying one example; each takes a fraction of a millisecond.
_MAX_SIMPLIFICATIONS = 600

_REMOVED: Any = object()


def nearby(inputs: Inputs, constants: list[Any]) -> Iterator[Inputs]:
    """Yield the inputs with one part removed, added, or changed to a boundary value."""
    parts = list(_parts(inputs))
    for path, value in parts:
        if _is_removable(path):
            yield _replaced(inputs, path, _REMOVED)
        if isinstance(value, dict) and path[0] == "args":
            yield _replaced(inputs, path, {**value, "undeclared": True})
    pending = [(path, value, _boundaries(value, constants)) for path, value in parts]
    while pending:  # one value for each part in turn, so that a caller that stops early has tried every part
        path, value, options = pending.pop(0)
        for option in islice(options, 1):
            pending.append((path, value, options))
            changed = _replaced(inputs, path, option)
            yield changed
            if (renamed := _renamed(inputs, value, option)) != changed:
                yield renamed


def _boundaries(value: Any, constants: list[Any]) -> Iterator[Any]:
    if type(value) is bool:
        yield not value
    elif type(value) in (int, float):
        numbers = [each for each in constants if type(each) is not str and abs(each) < 1e300]
        for number in [value, *numbers] if abs(value) < 1e300 else numbers:
            yield from (
                number,
                number + 1,
                number - 1,
                math.nextafter(number, math.inf),
                math.nextafter(number, -math.inf),
            )
        yield from _EDGE_NUMBERS
    elif type(value) is str:
        yield from (value.upper(), f"{value}\n", f" {value}", value.replace("s", "\u017f").replace("k", "\u212a"), "")
        for text in (each for each in constants if type(each) is str):
            yield from (text, text.upper(), f"{text}x", f"x{text}", f"{text}/x", f"{text}/../x", f"{text}; x")
        yield from ("0", "0000-00-00", "2020-01-01", "9999-99-99", "x", "~", "NaN")
    elif isinstance(value, datetime):
        for span in [timedelta(hours=hours) for hours in range(1, 24)] + [timedelta(days) for days in range(1, 367, 4)]:
            with suppress(OverflowError):
                yield value + span
    elif isinstance(value, list) and value:
        sizes = [each + 1 for each in constants if type(each) is int and len(value) <= each < 2000]
        yield from (value + value[-1:] * (size - len(value)) for size in sizes)


def simplest(inputs: Inputs, outcome: Callable[[Inputs], Hashable | None], texts: list[str]) -> Inputs:
    """Return smaller and plainer inputs with the same outcome. Strings that the rules mention are kept."""
    wanted = outcome(inputs)
    attempts = count()

    def works(candidate: Inputs) -> bool:
        return next(attempts) < _MAX_SIMPLIFICATIONS and outcome(candidate) == wanted

    inputs = _without_parts(inputs, works)
    labels: dict[Any, str] = {}
    for path, value in _parts(inputs):
        if type(value) in (str, int, float):
            labels.setdefault(value, next((step for step in reversed(path) if type(step) is str), "x"))
    for value in [*labels, *_free_keys(inputs)]:
        if value not in texts:
            inputs = _plainest(inputs, value, labels.get(value, "key"), works)
    for path, value in list(_parts(inputs)):  # parts that are equal, or of an odd type, only by chance
        label = next(step for step in reversed(path) if type(step) is str)
        if (value in ([], {}, None, False) or type(value) is str) and value != label and len(path) > 1:
            is_data = type(value) is str or path[0].endswith("state")
            if is_data and path[0] != "session" and works(candidate := _replaced(inputs, path, label)):
                inputs = candidate
    return inputs


def without_needless_parts(inputs: Inputs, outcome: Callable[[Inputs], Hashable | None]) -> Inputs:
    """Return the inputs without the arguments, facts and items that make no difference to the outcome."""
    wanted = outcome(inputs)
    return _without_parts(inputs, lambda candidate: outcome(candidate) == wanted)


def _without_parts(inputs: Inputs, works: Callable[[Inputs], bool]) -> Inputs:
    smaller = inputs
    for path, _ in reversed(list(_parts(inputs))):  # last first, so that the other paths stay valid
        if _is_removable(path) and works(candidate := _replaced(smaller, path, _REMOVED)):
            smaller = candidate
    return inputs if smaller is inputs else _without_parts(smaller, works)  # a fact may be needless now


def _plainest(inputs: Inputs, value: Any, label: str, works: Callable[[Inputs], bool]) -> Inputs:
    """Replace one string or number, wherever it occurs, by a plainer one."""
    while True:
        taken = [part for _, part in _parts(inputs)]
        for option in _plainer(value, label):
            if (type(option) is not str or option not in taken) and works(candidate := _renamed(inputs, value, option)):
                inputs, value = candidate, option
                break
        else:
            return inputs
        if type(value) is not str or value.startswith(label):
            return inputs


def _plainer(value: Any, label: str) -> Iterator[Any]:
    if type(value) is not str:
        if 0 < value < 1e15:
            yield from (number for number in (1, 2, 5, 10, 100, round(value), round(value, 2)) if number <= value + 1)
        elif value <= 0:
            yield from (1, 0, -1)
        return
    if label.isprintable():
        yield from (label, f"{label}-2", f"{label}-3")
    for at, char in enumerate(value):
        if 1 < len(value) < 20 and not re.search("x[0-9]", value):
            yield value[:at] + value[at + 1 :]
        if not (char.isascii() and char.isprintable()):
            yield from (value[:at] + letter + value[at + 1 :] for letter in f"{ascii_lowercase[-3:]} ")


def _free_keys(inputs: Inputs) -> list[str]:
    """Return the map keys that were made up for the example."""
    keys = [path[-1] for path, _ in _parts(inputs) if len(path) > 1 and type(path[-1]) is str]
    return [key for key in dict.fromkeys(keys) if re.fullmatch("x[0-9]+", key)]


def _is_removable(path: Path) -> bool:
    return path != ("args",)


def _parts(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield every value inside `value` with its path, parents first."""
    items = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for step, item in items:
        yield (*path, step), item
        yield from _parts(item, (*path, step))


def _replaced(value: Any, path: Path, new: Any) -> Any:
    copy = value.copy()
    if len(path) > 1:
        copy[path[0]] = _replaced(value[path[0]], path[1:], new)
    elif new is _REMOVED:
        del copy[path[0]]
    else:
        copy[path[0]] = new
    return copy


def _renamed(inputs: Inputs, old: Any, new: Any) -> Inputs:
    """Replace a string or a number wherever it is a value or a key, so that equal parts stay equal."""

    def rename(value: Any) -> Any:
        if isinstance(value, dict):
            return {rename(key): rename(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(rename, value))
        return new if type(value) is type(old) and value == old else value

    if isinstance(old, list | bool):
        return inputs
    return {
        name: {key: rename(item) for key, item in value.items()} if isinstance(value, dict) else rename(value)
        for name, value in inputs.items()
    }
