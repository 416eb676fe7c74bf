"""Build a lark parser from cel-python's grammar.

The grammar is run through lark directly: importing `celpy` and building its parser is slow, and changes the process's
recursion limit.
"""

from __future__ import annotations

import re
from importlib.util import cache_from_source, find_spec
from pathlib import Path
from typing import Any, NamedTuple

# The grammar spells out each literal and each operator of one precedence. Keeping the first of each, and feeding it
# the others, accepts the same language with tables that take half the time to build.
_ALTERNATIVES = {"<": ("<=", ">", ">=", "==", "!=", "in"), "*": ("/", "%")}
_ALTERNATIVE_RULES = r"\s*\| (relation_\w+|multiplication_\w+|[A-Z]+_LIT)"


class Grammar(NamedTuple):
    """A parser that is fed tokens one at a time."""

    lark: Any
    terminals: dict[str, str]  # the grammar's name for each kind of token
    unexpected_token: type[Exception]


def load_grammar(builder: object) -> Grammar:
    """Return a parser that calls the method of `builder` that is named for each rule."""
    import lark  # a process that parses nothing does not pay for it

    parser = lark.Lark(
        _rules(),
        start="expr",
        parser="lalr",
        lexer="basic",
        transformer=builder,
        keep_all_tokens=True,
        maybe_placeholders=False,
        cache=_cache_file() or False,
    )
    terminals = {terminal.pattern.value: terminal.name for terminal in parser.terminals}
    terminals |= {other: terminals[mark] for mark, others in _ALTERNATIVES.items() for other in others}
    return Grammar(parser, {**terminals, "IDENT": "IDENT", "literal": "UINT_LIT"}, lark.UnexpectedToken)


def _rules() -> str:
    """Return the grammar without its terminals, since the tokens come from our lexer."""
    spec = find_spec("celpy")
    if spec is None or spec.origin is None:
        raise ModuleNotFoundError("cel-python is not installed", name="celpy")
    source = Path(spec.origin).with_name("cel.lark").read_text("utf-8")
    rules = re.sub(r"(?m)^\s*//.*\n", "", source[: source.index("\nINT_LIT")])
    return re.sub(_ALTERNATIVE_RULES, "", rules) + "\n%declare IDENT UINT_LIT"


def _cache_file() -> str | None:
    """Return the file in which lark keeps its tables, or None if there is none and it cannot be created.

    The file is a pickle, so it is kept beside this module's bytecode: whoever can replace it can already replace the
    code. lark's default is the temporary folder, where any user could plant one.
    """
    file = Path(cache_from_source(__file__)).with_suffix(".lark")
    try:
        if not file.exists():
            file.parent.mkdir(mode=0o755, parents=True, exist_ok=True)
            file.touch(mode=0o644)  # whatever the umask, only its owner may write it
    except OSError:
        return None
    return str(file)
