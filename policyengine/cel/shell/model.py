"""Words, commands, and the limits on reading a line."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

# Characters in a line: room for a source file of 2,000 lines in a here-document.
MAX_LENGTH = 100_000
# Characters read and reported for one line. A nested script is read again, and a group's redirects are reported for
# each of its commands, so without this the work could grow faster than the line.
MAX_WORK = 4 * MAX_LENGTH
# Levels of substitutions, scripts and wrappers. Lines that people write have two or three.
MAX_NESTING = 16


class UnknownCommandsError(Exception):
    """The line may run a command that its text does not show. The message names the cause."""


class Word(NamedTuple):
    """A word without its quotes. What expands is left as written, except that a substitution reads `$(...)`."""

    text: str
    expands: bool = False
    prefix: str = ""  # if it expands: the text that every result starts with
    suffix: str = ""  # if it expands: the text that every result ends with
    splits: bool = False  # it may become any number of words

    @property
    def may_be_flag(self) -> bool:
        """Whether it expands, and a result may start with a dash."""
        return self.expands and self.prefix[:1] in ("", "-")

    def literal(self, role: str) -> str:
        """Return the text of a word that must not expand. `role` describes it in the error."""
        if self.expands:
            raise UnknownCommandsError(f"{role} is known only at run time")
        return self.text

    def base_name(self, role: str) -> str:
        """Return the last segment of a path, which must be known even if its folder is not."""
        if self.expands and not self.splits and "/" in self.suffix:
            return self.suffix.rpartition("/")[2]
        return self.literal(role).rpartition("/")[2]


class Budget:
    """The work that one line has left."""

    def __init__(self) -> None:
        self.left = MAX_WORK

    def spend(self, characters: int) -> None:
        """Charge for characters, and raise once there are none left."""
        self.left -= characters
        if self.left < 0:
            raise UnknownCommandsError("it is too complex")


@dataclass(frozen=True)
class Context:
    """What a command inherits from the pipeline, group or wrapper around it."""

    budget: Budget
    depth: int = 0
    piped: bool = False
    redirects_in: tuple[Word, ...] = ()
    redirects_out: tuple[Word, ...] = ()

    def nested(self) -> Context:
        """Return the context one level further in."""
        if self.depth == MAX_NESTING:
            raise UnknownCommandsError(f"it nests more than {MAX_NESTING} levels deep")
        return replace(self, depth=self.depth + 1)

    def redirected(self, inputs: Sequence[Word], outputs: Sequence[Word]) -> Context:
        """Return the context with more redirects."""
        if not inputs and not outputs:
            return self
        self.budget.spend(len(self.redirects_in) + len(self.redirects_out))
        return replace(self, redirects_in=(*self.redirects_in, *inputs), redirects_out=(*self.redirects_out, *outputs))


class Command(NamedTuple):
    """One command. `words` starts with the program as written, and is empty if it only assigns or redirects."""

    program: str
    words: Sequence[Word]
    assignments: Sequence[Word]
    context: Context

    def as_value(self) -> dict[str, Any]:
        """Return the command as a CEL map, without the fields that depend on an expansion."""
        context = self.context
        reported = (*self.words, *self.assignments, *context.redirects_in, *context.redirects_out)
        context.budget.spend(sum(len(word.text) + 1 for word in reported))
        flags, operands = _split_arguments(self.words[1:])
        value = {
            "program": self.program,
            "flags": flags,
            "operands": operands,
            "redirects_in": _literals(context.redirects_in),
            "redirects_out": _literals(context.redirects_out),
            "words": [word.text for word in self.words],
            "expansions": [word.text for word in self.words if word.expands],
            "assignments": [word.text for word in self.assignments],
            "piped": context.piped,
        }
        return {name: field for name, field in value.items() if field is not None}


def _literals(words: Sequence[Word]) -> list[str] | None:
    return None if any(word.expands for word in words) else [word.text for word in words]


def _split_arguments(words: Sequence[Word]) -> tuple[list[str] | None, list[str] | None]:
    """Return the flags and the operands. Either is None if an expansion could change it."""
    flags: dict[str, None] = {}
    flags_known = True
    operands = []
    for position, word in enumerate(words):
        text = word.prefix if word.expands else word.text
        if text.startswith("--") and "=" in text:
            flags[text.partition("=")[0]] = None
        elif word.may_be_flag:
            flags_known = False
            operands.append(word)
        elif text == "--":
            operands += words[position + 1 :]
            break
        elif text.startswith("--"):
            flags[text] = None
        elif text.startswith("-") and text != "-":
            flags |= dict.fromkeys([text, *(f"-{letter}" for letter in text[1:])])
        else:
            operands.append(word)
    return list(flags) if flags_known else None, _literals(operands)
