"""Read the words and redirects of a simple command, by bash's rules for quoting and expansion.

tree-sitter says where a command and a `$(...)` start and end. Its view of the words between is not used: it splits
some, joins others, and overlooks substitutions in several places.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Container
from dataclasses import dataclass, field

from policyengine.cel.shell.model import UnknownCommandsError, Word

# Reads the substitution that starts at an offset. Returns where it ends, and its output if that is constant.
Substitute = Callable[[int], tuple[int, str | None]]

METACHARACTERS = " \t\n;&|<>()"

_BLANKS = re.compile(r"(?:[ \t]|\\\n)*+")
_REDIRECT = re.compile(r"&>>?|[0-9]*+(<<<|<<-?|<>|[<>]&|>[>|]|[<>](?!\())")
_TEST_OPERATOR = re.compile(r"(?:&&|\|\||[()<>])(?=[ \t])")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*+\+?=", re.ASCII)
_PLAIN = re.compile(r"""[^ \t\n;&|<>()\\'"$`*?\[{~]++""")
_QUOTED_PLAIN = re.compile(r'[^"\\$`]++')
_TILDE = re.compile(r"~[\w.+-]*+")
_NUMBER = re.compile(r"\$[?$#!]|\$\(\([0-9 +*/%<>=-]*+\)\)")
# Only forms that evaluate nothing. An offset, a subscript, `${!x}` and `${x@P}` can all run what a variable holds.
_PARAMETER = re.compile(
    r"""\$(?:[A-Za-z_]\w*+|[0-9@*-])
      | \$\{\#?(?:\w++(?:\[(?:[0-9]++|[@*])\])?|[@*?\#])
            (?:(?::?[-+?]|[\#%/^,])(?:[\w\ .,:=@%+*?/\#^~-]|\$[A-Za-z_])*+)?\}""",
    re.ASCII | re.VERBOSE,
)
_ANSI_C = re.compile(r"\$'((?:[^'\\]|\\[ntr\\'\"])*+)'")
_ESCAPES = {"n": "\n", "t": "\t", "r": "\r"}


@dataclass
class SimpleCommand:
    """The parts of a simple command."""

    assignments: list[Word] = field(default_factory=list)
    words: list[Word] = field(default_factory=list)
    inputs: list[Word] = field(default_factory=list)
    outputs: list[Word] = field(default_factory=list)


class _WordBuilder:
    def __init__(self) -> None:
        self.parts: list[str] = []
        self.expanding: list[int] = []  # positions in `parts`
        self.splits = False
        self.any_start = False  # a result need not start with the text before the first expansion
        self.openers: dict[str, int] = {}  # the position in `parts` of the first unquoted `[` and `{`

    def add(self, text: str) -> None:
        self.parts.append(text)

    def expand(self, text: str, splits: bool = False, any_start: bool = False) -> None:
        self.expanding.append(len(self.parts))
        self.parts.append(text)
        self.splits |= splits or any_start
        self.any_start |= any_start

    def build(self) -> Word:
        for opener, position in self.openers.items():
            rest = "".join(self.parts[position:])
            is_pattern = "]" in rest if opener == "[" else "}" in rest and ("," in rest or ".." in rest)
            if is_pattern:
                self.expanding.append(position)
                self.splits = True
        text = "".join(self.parts)
        if not self.expanding:
            return Word(text)
        prefix = "".join(self.parts[: min(self.expanding)])
        if text.startswith("~") and not prefix:
            prefix = "/"
        suffix = "".join(self.parts[max(self.expanding) + 1 :])
        return Word(text, True, "" if self.any_start else prefix, suffix, self.splits)


class WordReader:
    """Reads the part of a script from `start` to `end`."""

    def __init__(self, script: str, start: int, end: int, substitute: Substitute) -> None:
        self.script = script
        self.position = start
        self.end = end
        self.substitute = substitute

    def simple_command(self, heredocs: Container[int] = ()) -> SimpleCommand:
        """Read a simple command. `heredocs` has the end of each `<<` whose body the caller has read."""
        command = SimpleCommand()
        while self._has_more():
            if redirect := self._take(_REDIRECT):
                self._redirect(redirect, command, heredocs)
            elif not command.words and _ASSIGNMENT.match(self.script, self.position, self.end):
                command.assignments.append(self._word())
            else:
                command.words.append(self._word())
        return command

    def words(self, test_operators: bool = False) -> list[Word]:
        """Read words with no redirects. `test_operators` accepts those of `[[ ... ]]` as words."""
        words = []
        while self._has_more():
            operator = self._take(_TEST_OPERATOR) if test_operators else None
            words.append(Word(operator[0]) if operator else self._word())
        return words

    def heredoc_body(self) -> None:
        """Read the substitutions in the body of an unquoted here-document."""
        while self.position < self.end:
            self._double_quoted(_WordBuilder())

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        match = pattern.match(self.script, self.position, self.end)
        if match:
            self.position = match.end()
        return match

    def _has_more(self) -> bool:
        self._take(_BLANKS)
        return self.position < self.end

    def _peek(self, count: int = 1) -> str:
        return self.script[self.position : min(self.position + count, self.end)]

    def _unexpected(self) -> UnknownCommandsError:
        return unsupported(self.script, self.position)

    def _redirect(self, redirect: re.Match[str], command: SimpleCommand, heredocs: Container[int]) -> None:
        operator = redirect[1] or redirect[0]
        if not self._has_more() or (operator in ("<<", "<<-") and redirect.end() not in heredocs):
            raise unsupported(self.script, redirect.start())
        target = self._word()
        if operator in ("<&", ">&"):
            # Given a file's name, `>&` expands it twice.
            if not re.fullmatch(r"[0-9]+|-", target.text):
                raise unsupported(self.script, redirect.start())
            return
        if operator in ("<", "<>"):
            command.inputs.append(target)
        if ">" in operator:
            command.outputs.append(target)

    def _word(self) -> Word:
        start = self.position
        word = _WordBuilder()
        if self._peek() == "#":
            raise self._unexpected()
        while self.position < self.end:
            if plain := self._take(_PLAIN):
                word.add(plain[0])
            elif self._peek(2) in ("<(", ">("):
                self.position, _ = self.substitute(self.position)
                word.expand("$(...)")
            elif self._peek() in METACHARACTERS:
                break
            else:
                self._special(word)
        written = self.script[start : self.position]
        # `{name}>file` is a redirect, and so is a number that a line continuation has split from its `>`.
        names_descriptor = self._peek() in ("<", ">") and (written.endswith("}") or "\\\n" in written)
        if not written or names_descriptor:
            raise self._unexpected()
        return word.build()

    def _special(self, word: _WordBuilder) -> None:
        """Read an unquoted character that has a meaning, with whatever it starts."""
        character = self._peek()
        if character in "$`":
            self._expansion(word, quoted=False)
            return
        if character == "~" and (not word.parts or word.parts[-1].endswith(("=", ":"))):
            tilde = self._take(_TILDE)
            word.expand(tilde[0] if tilde else character)
            return
        self.position += 1
        if character == "\\":
            if not self._peek():
                raise self._unexpected()
            if self._peek() != "\n":
                word.add(self._peek())
            self.position += 1
        elif character == "'":
            word.add(self.script[self.position : self._advance_past("'")])
        elif character == '"':
            if not self._double_quoted(word):
                raise self._unexpected()
        elif character in "*?":
            word.expand(character, splits=True)
        else:
            if character != "~":
                word.openers.setdefault(character, len(word.parts))
            word.add(character)

    def _advance_past(self, closer: str) -> int:
        found = self.script.find(closer, self.position, self.end)
        if found < 0:
            raise self._unexpected()
        self.position = found + 1
        return found

    def _double_quoted(self, word: _WordBuilder) -> bool:
        """Read to the next double quote, and return whether there is one."""
        while self.position < self.end:
            if plain := self._take(_QUOTED_PLAIN):
                word.add(plain[0])
            elif self._peek() == '"':
                self.position += 1
                return True
            elif self._peek() == "\\":
                pair = self._peek(2)
                self.position += len(pair)
                if pair != "\\\n":
                    word.add(pair[1:] if pair[1:] in '$`"\\' else pair)
            else:
                self._expansion(word, quoted=True)
        return False

    def _expansion(self, word: _WordBuilder, quoted: bool) -> None:
        """Read what a `$` or a backtick starts."""
        ahead = self._peek(3)
        if number := self._take(_NUMBER):
            word.expand(number[0])
        elif parameter := self._take(_PARAMETER):
            word.expand(parameter[0], any_start=not quoted or "@" in parameter[0])
        elif ahead.startswith(("`", "$(")) and ahead != "$((":
            self.position, output = self.substitute(self.position)
            if self.position > self.end:
                raise self._unexpected()
            if quoted and output is not None:
                word.add(output)
            else:
                word.expand("$(...)", any_start=not quoted)
        elif not quoted and (ansi_c := self._take(_ANSI_C)):
            word.add(re.sub(r"\\(.)", lambda escape: _ESCAPES.get(escape[1], escape[1]), ansi_c[1]))
        elif ahead.startswith(("$(", "${", "$[", "$\\\n")) or (not quoted and ahead.startswith(("$'", '$"'))):
            raise self._unexpected()
        else:
            word.add("$")
            self.position += 1


def unsupported(script: str, position: int) -> UnknownCommandsError:
    """Return the error for syntax that is not understood. It quotes no text, since errors reach the audit log."""
    line = script.count("\n", 0, position) + 1
    column = position - script.rfind("\n", 0, position)
    return UnknownCommandsError(f"the syntax at line {line}, column {column} is not supported")
