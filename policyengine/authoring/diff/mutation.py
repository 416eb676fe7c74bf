"""Random edits to a call's text: its shell lines, its other string arguments, and its facts."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from random import Random
from typing import Any

from policyengine.authoring.diff.changes import ToolChange
from policyengine.authoring.diff.fragments import Fragments
from policyengine.authoring.diff.lines import LineEditor
from policyengine.authoring.diff.variants import Inputs
from policyengine.catalog.schema import Schema

_MAX_ITEMS = 3
_MAX_FOLDERS = 3


class Mutator:
    """Makes one small edit at a time."""

    def __init__(
        self, random: Random, fragments: Fragments, tool: ToolChange, call: Inputs, facts: Mapping[str, Schema]
    ) -> None:
        """`call` is valid, and has every argument that may be edited."""
        self._random = random
        self._fragment = fragments.draw
        self._line_editor = LineEditor(random, fragments.draw, self._path)
        self._facts = _usual_facts(facts)
        own_folders = [value for value in self._facts.values() if type(value) is str and value.startswith("/")]
        self._named_folders = fragments.folders[:_MAX_FOLDERS]
        self._folders = [*own_folders, "~", "..", ".", "", *self._named_folders]
        args = call["args"]
        is_valid = tool.new.tools[tool.name].is_valid
        strings = [name for name, value in args.items() if type(value) is str]
        self._lines = [name for name in strings if name in tool.shell_lines]
        # Beside a shell line, any free text is most likely the working folder.
        beside_lines = [name for name in strings if self._lines and name not in self._lines]
        self._working_folders = [name for name in beside_lines if is_valid(args | {name: "/x"})]
        texts = [name for name, value in args.items() if _is_text(value) and name not in beside_lines]
        self._arguments = texts + self._working_folders + self._lines * 7
        plain = dict.fromkeys(self._working_folders, [*own_folders, "/x"][0]) | dict.fromkeys(self._lines, "x")
        required = {name: value for name, value in self._facts.items() if "default" not in facts[name]}
        self.first = call | {"args": args | plain, "facts": required | call.get("facts", {})}

    @property
    def has_work(self) -> bool:
        """Whether the call has any text to edit."""
        return bool(self._arguments)

    def mutate(self, inputs: Inputs, other: Inputs, varies_facts: bool) -> Inputs:
        """Return a copy with one edit, which may bring in a part of `other`."""
        random = self._random
        if self._lines and random.random() < 0.05:
            return next(self.joined(inputs, other))
        if varies_facts and self._facts and random.random() < 0.1:
            return self._other_fact(inputs)
        name = random.choice(self._arguments)
        value, others = inputs["args"][name], other["args"][name]
        if name in self._lines:
            value = self._line_editor.edited(value, others)
        elif name in self._working_folders:
            value = random.choice([self._path(), *[folder for folder in self._folders if folder.startswith("/")]])
        elif type(value) is str:
            value = self._text(value)
        else:
            value = self._list(value, others)
        return _with_argument(inputs, name, value)

    def joined(self, inputs: Inputs, other: Inputs) -> Iterator[Inputs]:
        """Yield calls that have the shell lines of both, the other's facts, and the list facts that only one has."""
        lists = {name: value for name, value in inputs["facts"].items() if type(value) is list}
        other = {**other, "facts": lists | other["facts"]}
        for line in self._lines:
            first, second = inputs["args"][line], other["args"][line]
            yield _with_argument(other, line, f"{first} ; {second}")
            for name in self._working_folders:
                if inputs["args"][name] != other["args"][name]:
                    both = f"{first} ; cd {other['args'][name]} && {second}"
                    yield {**other, "args": inputs["args"] | {line: both}}

    def with_other_facts(self, inputs: Inputs) -> Iterator[Inputs]:
        """Yield the call with each change to one fact, in its own working folder and in each that the rules name."""
        moved = [_with_argument(inputs, name, path) for name in self._working_folders for path in self._named_folders]
        for call in (inputs, *moved):
            for name in self._facts:
                yield from self._with_other_values(call, name)

    def simpler(self, inputs: Inputs) -> Iterator[Inputs]:
        """Yield the call with a fact put back, an argument as it first was, or less text."""
        for name in self._facts:
            if inputs["facts"].get(name) != self.first["facts"].get(name):
                yield _with_fact(inputs, name, self.first["facts"].get(name))
        for name in dict.fromkeys(self._arguments):
            value = inputs["args"][name]
            if value == self.first["args"][name]:
                continue
            yield _with_argument(inputs, name, self.first["args"][name])
            if name not in self._working_folders:
                for parts in _shorter(value.split(" ") if type(value) is str else value):
                    yield _with_argument(inputs, name, " ".join(parts) if type(value) is str else parts)

    def _other_fact(self, inputs: Inputs) -> Inputs:
        return self._random.choice(self._with_other_values(inputs, self._random.choice(list(self._facts))))

    def _with_other_values(self, inputs: Inputs, name: str) -> list[Inputs]:
        """Change one fact: give it its usual value, flip it, fill a list with the call's words, or make a rule err."""
        words = [word for text in inputs["args"].values() if type(text) is str for word in text.split()]
        usual = words if self._facts[name] == [] else self._facts[name]
        failing = [None] if name in self.first["facts"] else [0]  # a fact with a default fails only if it is mistyped
        unusual = [name] if type(usual) is str else [False] if usual is True else []  # the text is a relative path
        options = [value for value in (usual, *failing, *unusual) if repr(value) != repr(inputs["facts"].get(name))]
        return [_with_fact({**inputs, "facts": self.first["facts"]}, name, value) for value in options]

    def _list(self, items: list[str], others: list[str]) -> list[str]:
        random = self._random
        at = random.randrange(len(items))
        if len(items) < _MAX_ITEMS and random.random() < 0.3:
            return [*items, random.choice([self._text(items[at]), *others])]
        return [*items[:at], self._text(items[at]), *items[at + 1 :]]

    def _text(self, text: str) -> str:
        fragment = self._fragment()
        return self._random.choice([fragment, self._path(), self._path(), text + fragment, f"{text}/{fragment}", ""])

    def _path(self) -> str:
        random = self._random
        folder = random.choice(self._folders)
        ending = random.choice(
            ["", "/x", "/.x", "/" + self._fragment().strip(" /"), "/" + self._fragment().strip(" /")]
        )
        return folder + ending or "/"


def _shorter(parts: list[str]) -> Iterator[list[str]]:
    """Yield the words or items with some left out, or with one cut down to the name at its end."""
    for size in (4, 2, 1):
        for at in range(len(parts) - size + 1) if size < len(parts) else ():
            yield parts[:at] + parts[at + size :]
    for at, part in enumerate(parts):
        name = part.strip("'").rpartition("/")[2]
        if name not in ("", part):
            yield [*parts[:at], name, *parts[at + 1 :]]


def _usual_facts(schemas: Mapping[str, Schema]) -> dict[str, Any]:
    """Return a value for each fact that is a text, a flag or a list. A free text is taken for a folder."""
    texts = {name: schema for name, schema in schemas.items() if schema.get("type") == "string"}
    usual: dict[str, Any] = {name: (schema.get("enum") or [f"/{name}"])[0] for name, schema in texts.items()}
    usual |= {name: True for name, schema in schemas.items() if schema.get("type") == "boolean"}
    return usual | {name: [] for name, schema in schemas.items() if schema.get("type") == "array"}


def _with_fact(inputs: Inputs, name: str, value: Any) -> Inputs:
    """Set a fact, or with None leave it out."""
    facts = {key: each for key, each in (inputs["facts"] | {name: value}).items() if each is not None}
    return {**inputs, "facts": facts}


def _with_argument(inputs: Inputs, name: str, value: Any) -> Inputs:
    return {**inputs, "args": {**inputs["args"], name: value}}


def _is_text(value: Any) -> bool:
    return type(value) is str or (type(value) is list and bool(value) and all(type(item) is str for item in value))
