"""Random edits to a call's text: its shell lines, its other string arguments, and its facts."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection, Iterator
from random import Random
from typing import Any

from policyengine.authoring.diff.fragments import Fragments
from policyengine.authoring.diff.variants import Inputs

_SEPARATORS = (";", ";", "&&", "&&", "|")
_PROGRAM = re.compile(r"[\w./:\[]")
_SHELL_WORDS = (">", "<", "$x", '"$x"', "$(x)", "x", "x", "x/x", "./x", "..", "*", "-x", "x=x", "x=x ;", "]", "]]")
_WRAPPERS = ("xargs COMMAND", "find . -exec COMMAND {} +", "x=x COMMAND", "./COMMAND")
_MAX_ITEMS = 3
_MAX_FOLDERS = 3


class Mutator:
    """Makes one small edit at a time."""

    def __init__(self, random: Random, fragments: Fragments, first: Inputs, lines: Collection[str]) -> None:
        """`first` has every argument and fact that may be edited. The arguments named in `lines` are shell lines."""
        self._random = random
        self._fragment = fragments.draw
        self._first = first
        self._lines = sorted(name for name in lines if type(first["args"].get(name)) is str)
        self._facts: dict[str, Any] = first.get("facts", {})
        self._folders = [value for value in self._facts.values() if type(value) is str] + ["~", "..", ".", ""]
        self._folders += fragments.folders[:_MAX_FOLDERS]
        texts = [name for name, value in first["args"].items() if _is_text(value)]
        self._arguments = texts + [name for name in texts if name in self._lines] * 7

    @property
    def has_work(self) -> bool:
        """Whether the call has any text to edit."""
        return bool(self._arguments)

    def mutate(self, inputs: Inputs, other: Inputs) -> Inputs:
        """Return a copy with one edit, which may bring in a part of `other`."""
        random = self._random
        if self._lines and random.random() < 0.1:  # both lines, with the other's facts and other arguments
            lines = {name: f"{inputs['args'][name]} ; {other['args'][name]}" for name in self._lines}
            return {**other, "args": other["args"] | lines}
        if self._facts and random.random() < 0.1:
            return {**inputs, "facts": self._other_facts(inputs)}
        name = random.choice(self._arguments)
        value, others = inputs["args"][name], other["args"][name]
        if name in self._lines:
            value = self._line(value, others)
        elif type(value) is str:
            value = self._text(value)
        else:
            value = self._list(value, others)
        return _with_argument(inputs, name, value)

    def simpler(self, inputs: Inputs) -> Iterator[Inputs]:
        """Yield the call with a fact put back, an argument as it first was, or some words or items left out."""
        for name, value in self._facts.items():
            if inputs["facts"].get(name) != value:
                yield {**inputs, "facts": {**inputs["facts"], name: value}}
        for name in dict.fromkeys(self._arguments):
            value = inputs["args"][name]
            if value == self._first["args"][name]:
                continue
            yield _with_argument(inputs, name, self._first["args"][name])
            parts = value.split(" ") if type(value) is str else value
            for size in (4, 2, 1):
                for at in range(len(parts) - size + 1) if size < len(parts) else ():
                    rest = parts[:at] + parts[at + size :]
                    yield _with_argument(inputs, name, " ".join(rest) if type(value) is str else rest)

    def _other_facts(self, inputs: Inputs) -> dict[str, Any]:
        """Change one fact: put it back, fill a list with the call's words, or make a rule err on it."""
        facts = inputs["facts"]
        name = self._random.choice(list(self._facts))
        if self._facts[name] == []:
            return {
                **facts,
                name: [word for text in inputs["args"].values() if type(text) is str for word in text.split()],
            }
        if facts.get(name) != self._facts[name]:
            return {**facts, name: self._facts[name]}
        if type(facts.get(name)) is str and self._random.random() < 0.3:
            return {**facts, name: name}  # no absolute path
        return {key: value for key, value in facts.items() if key != name}

    def _list(self, items: list[str], others: list[str]) -> list[str]:
        random = self._random
        at = random.randrange(len(items))
        if len(items) < _MAX_ITEMS and random.random() < 0.3:
            return [*items, random.choice([self._path(), *others])]
        return [*items[:at], self._text(items[at]), *items[at + 1 :]]

    def _text(self, text: str) -> str:
        if self._lines:  # beside a shell line, a text is most likely the working folder
            return self._random.choice([self._path(), *[folder for folder in self._folders if folder.startswith("/")]])
        fragment = self._fragment()
        return self._random.choice([fragment, self._path(), self._path(), text + fragment, f"{text}/{fragment}"])

    def _path(self) -> str:
        random = self._random
        folder = random.choice(self._folders)
        ending = random.choice(
            ["", "/x", "/.x", "/" + self._fragment().strip(" /"), "/" + self._fragment().strip(" /")]
        )
        return folder + ending or "/"

    def _words(self) -> str:
        """Return a fragment, a path or a piece of shell syntax."""
        random = self._random
        chance = random.random()
        if chance < 0.15:
            return random.choice(_SHELL_WORDS)
        text = self._path() if chance < 0.4 else self._fragment().strip(" ")
        if random.random() < 0.25:
            return " ".join(map(shlex.quote, text.split(" ")))
        return text

    def _command(self) -> str:
        """Return a fragment that can start a command, if one soon turns up."""
        starts = (self._fragment().strip(" ") for _ in range(5))
        command = next(filter(_PROGRAM.match, starts), "x")
        return self._random.choice(_WRAPPERS).replace("COMMAND", command) if self._random.random() < 0.1 else command

    def _line(self, line: str, other: str) -> str:
        random = self._random
        words = line.split(" ")
        at = random.randrange(len(words))
        starts = [0] + [place for place in range(1, len(words)) if words[place - 1] in _SEPARATORS]
        match random.randrange(14):
            case 0:
                words = [self._command(), self._words()][: random.randint(1, 2)]
            case 1 | 2:
                words[random.choice(starts)] = self._command()
            case 3:
                words[at] = self._words()
            case 4:
                words.append(self._words())
            case 5:
                words.insert(at + 1, self._words())
            case 6:
                words.insert(at + 1, f"> {self._path()}" if random.random() < 0.5 else self._path())
            case 7:
                parts = [words[at], self._words()]
                words[at] = random.choice(("", "", "=", "/")).join(parts if random.random() < 0.7 else parts[::-1])
            case 8:
                del words[at : at + random.randint(1, 3)]
            case 9:
                others = other.split(" ")
                words[at + 1 :] = others[random.randrange(len(others)) :]
            case kind:
                parts = [line, other if kind > 10 else self._command()]
                random.shuffle(parts)
                return f" {random.choice(_SEPARATORS)} ".join(parts)
        return " ".join(words) or "x"


def _with_argument(inputs: Inputs, name: str, value: Any) -> Inputs:
    return {**inputs, "args": {**inputs["args"], name: value}}


def _is_text(value: Any) -> bool:
    return type(value) is str or (type(value) is list and bool(value) and all(type(item) is str for item in value))
