"""Refuse the uses of bash's builtins and variables that run text as code.

Bash evaluates a subscript in any variable's name, so `read 'a[$(x)]'` runs `x`. Arithmetic does the same to the
value of each variable that it reads.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise

from policyengine.cel.shell.model import UnknownCommandsError, Word
from policyengine.cel.shell.wrappers import Syntax, read_options

_NAME = re.compile(r"[A-Za-z_]\w*", re.ASCII)
# A shell runs these, or evaluates what is assigned to them.
_CODE_VARIABLE = re.compile(r"BASH\w*|SHELLOPTS|PS[0-4]|PROMPT_COMMAND|ZDOTDIR|S?RANDOM|OPTIND|HISTCMD|SECONDS")
_INTEGER = re.compile(r"-?[0-9]+|\$[?#]|\$\{#\w+(\[@\])?\}")
_ARITHMETIC_TESTS = {"-eq", "-ne", "-lt", "-le", "-gt", "-ge"}
_READ = Syntax("-r -s", "-d -n -N -p -t -u")


def check_variable(text: str) -> None:
    """Refuse a variable, given as `NAME` or `NAME=value`, if setting it can run code."""
    name = text.partition("=")[0].removesuffix("+")
    if not _NAME.fullmatch(name):
        raise UnknownCommandsError("it sets a variable whose name is not plain text")
    if _CODE_VARIABLE.fullmatch(name):
        raise UnknownCommandsError("it sets a variable that the shell evaluates")


def check_builtin(program: str, arguments: Sequence[Word]) -> None:
    """Refuse a builtin whose arguments could be evaluated."""
    if program in ("export", "unset"):
        for word in arguments:
            if word.text not in ("-p", "-n", "-v"):
                check_variable(word.text)
    elif program == "read":
        for word in arguments[read_options(program, _READ, arguments, 0)[1] :]:
            check_variable(word.text)
    elif _evaluates(program, arguments):
        raise UnknownCommandsError(f"`{program}` may evaluate one of its arguments")


def _evaluates(program: str, arguments: Sequence[Word]) -> bool:
    match program:
        case "printf":
            return any(_may_have_option(word, "v") for word in arguments[:1])
        case "wait":
            return any(_may_have_option(word, "p") for word in arguments)
        case "jobs":
            return any(_may_have_option(word, "x") for word in arguments)
        case "set":
            return any(_may_have_option(word, "kH") or word.text in ("keyword", "histexpand") for word in arguments)
        case "test" | "[":
            may_split = any(word.splits and not _INTEGER.fullmatch(word.text) for word in arguments)
            return may_split or any(_may_test_variable(*pair) for pair in pairwise(arguments))
        case "[[":
            return any(_evaluates_in_conditional(*pair) for pair in pairwise(arguments))
    return False


def _may_have_option(word: Word, letters: str) -> bool:
    if word.expands:
        return word.may_be_flag and word.text != "$!"
    return bool(re.match(f"-[A-Za-z]*[{letters}]", word.text))


def _may_test_variable(operator: Word, operand: Word) -> bool:
    has_subscript = operand.expands or "[" in operand.text
    return has_subscript and (operator.text == "-v" or operator.may_be_flag)


def _evaluates_in_conditional(left: Word, right: Word) -> bool:
    if left.text in _ARITHMETIC_TESTS:
        return not _INTEGER.fullmatch(right.text)
    if right.text in _ARITHMETIC_TESTS:
        return not _INTEGER.fullmatch(left.text)
    return left.text == "-v" and not _NAME.fullmatch(right.text)
