"""Follow a simple command to the commands that it runs in turn: through wrappers, shells, `eval` and `find`."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from itertools import takewhile

from policyengine.cel.shell.builtins import check_builtin, check_variable
from policyengine.cel.shell.model import Command, Context, UnknownCommandsError, Word
from policyengine.cel.shell.wrappers import WRAPPERS, Syntax, read_options

ReadScript = Callable[[str, Context], list[Command]]


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


RESERVED_WORDS = _names("! { } [[ ]] case coproc do done elif else esac fi for function if in select then until while")
_SHELLS = _names("sh bash rbash dash ash ksh mksh zsh")
# These run commands, or change what a later word means, in ways that are not followed.
_OPAQUE = _names(
    "alias bind compgen complete declare enable fc getopts hash let local mapfile readarray readonly typeset "
    "at batch bwrap chrt cmd csh fakeroot firejail fish ltrace newgrp nsenter parallel pkexec powershell prlimit pwsh "
    "runuser screen script setpriv sg strace su systemd-run tcsh tmux unbuffer unshare"
)
_SHELL_SYNTAX = Syntax("-c -e -f -l -n -u -v -x -E --login --noprofile --norc --posix", "-o")
_SHELL_SETTINGS = ("", "pipefail", "errexit", "nounset", "xtrace")
# Other shells split these into different commands than bash does.
_BASH_ONLY = re.compile(r"\$'|\[\[|&>")
_DESCRIPTOR_FILE = re.compile(r"std(in|out|err)|[0-9]+|-")
_FIND_ACTIONS = ("-exec", "-execdir", "-ok", "-okdir")
# What `xargs` adds to a command.
_INPUT = Word("{}", expands=True, splits=True)


def unwrap(words: Sequence[Word], assignments: Sequence[Word], context: Context, read: ReadScript) -> list[Command]:
    """Return a simple command, followed by those that it runs. `read` gives the commands of a script."""
    for assignment in assignments:
        check_variable(assignment.text)
    if not words:
        return [Command("", words, assignments, context)]
    program = words[0].base_name("a program's name")
    if program in RESERVED_WORDS or program in _OPAQUE:
        raise UnknownCommandsError(f"`{program}` is not supported here")
    if not program or program.startswith(("-", "%")) or "=" in words[0].text:
        raise UnknownCommandsError("a program's name is empty, or reads as an option, a job or an assignment")
    check_builtin(program, words[1:])
    command = Command(program, words, assignments, context)
    if program in _SHELLS:
        return _shell(command, read)
    if program in ("eval", "trap"):
        return _evaluated(command, read)
    if program == "find":
        return _find(command, read)
    if program in ("source", "."):
        _check_script_file(program, [word for word in words[1:] if word.text != "--"])
    if program == "export":
        return [command._replace(assignments=[*assignments, *(word for word in words[1:] if "=" in word.text)])]
    return _wrapped(command, read)


def conditional(words: Sequence[Word], context: Context) -> Command:
    """Return `[[ ... ]]` as a command."""
    if words[0].text != "[[" or [word.text for word in words].count("]]") != 1 or words[-1].text != "]]":
        raise UnknownCommandsError("`[[` is not supported here")
    check_builtin("[[", words[1:])
    return Command("[[", words, (), context)


def _shell(command: Command, read: ReadScript) -> list[Command]:
    program, words, _, context = command
    options, position = read_options(program, _SHELL_SYNTAX, words, 1)
    rest = words[position:]
    if options.get("-o", "") not in _SHELL_SETTINGS or (rest and rest[0].text.startswith(("+", "-"))):
        raise UnknownCommandsError(f"`{program}` has an option that is not supported")
    if "-c" not in options or not rest:
        if options.keys().isdisjoint({"--version", "--help"}):
            _check_script_file(program, rest)
        return [command]
    script = rest[0].literal(f"the script of `{program} -c`")
    if program != "bash" and _BASH_ONLY.search(script):
        raise UnknownCommandsError(f"the script of `{program} -c` uses syntax that differs between shells")
    return [command._replace(words=[*words[:position], *rest[1:]]), *read(script, context.nested())]


def _check_script_file(program: str, operands: Sequence[Word]) -> None:
    """Refuse a script that comes from a pipe or a redirect. One in a file is a program like any other."""
    role = f"the script of `{program}`"
    if not operands or _DESCRIPTOR_FILE.fullmatch(operands[0].base_name(role)):
        raise UnknownCommandsError(f"`{program}` reads its commands from its input")
    if operands[0].may_be_flag:
        operands[0].literal(role)


def _evaluated(command: Command, read: ReadScript) -> list[Command]:
    program, words, _, context = command
    texts = [word.literal(f"the script of `{program}`") for word in words[1:]]
    if texts and texts[0].startswith("-") and texts[0] != "-":
        raise UnknownCommandsError(f"`{program}` has an option that is not supported")
    if program == "trap":
        texts = [text for text in texts[:1] if text != "-"]
    return [command._replace(words=words[:1]), *read(" ".join(texts), context.nested())]


def _find(command: Command, read: ReadScript) -> list[Command]:
    words = command.words
    if any(word.may_be_flag for word in words[1:]):
        raise UnknownCommandsError("an argument of `find` is known only at run time, and may be `-exec`")
    roots = [word.text for word in takewhile(lambda word: not word.text.startswith(("-", "(", "!")), words[1:])]
    # One root says where `{}` is. With several, or with options before them, it may be anywhere.
    found = f"{roots[0].rstrip('/')}/*" if len(roots) == 1 else "{}"
    own = []
    inner = []
    remaining = iter(words)
    for word in remaining:
        own.append(word)
        if word.text not in _FIND_ACTIONS:
            continue
        action: list[Word] = []
        for part in remaining:
            if part.text == ";" or (part.text == "+" and action and action[-1].text.endswith(found)):
                break
            if part.text in _FIND_ACTIONS:  # the first was the value of a test, such as `-name`
                raise UnknownCommandsError("`find` has an action inside another")
            action.append(_with_input(part, "{}", found, command.context))
        inner += unwrap(action, (), command.context.nested(), read)
    return [command._replace(words=own), *inner]


def _with_input(word: Word, placeholder: str, text: str, context: Context) -> Word:
    """Return a word in which `find` or `xargs` replaces a placeholder. `text` describes what takes its place."""
    if placeholder not in word.text:
        return word
    context.budget.spend(word.text.count(placeholder) * len(text))
    prefix = "" if word.expands else word.text.partition(placeholder)[0]
    return Word(word.text.replace(placeholder, text), expands=True, prefix=prefix, splits=True)


def _wrapper_of(command: Command) -> tuple[Syntax, int] | None:
    """Return a wrapper's syntax, and the position of its first option."""
    program, words, _, _ = command
    if program in WRAPPERS:
        return WRAPPERS[program], 1
    subcommands = [name.partition(" ")[2] for name in WRAPPERS if name.startswith(f"{program} ")]
    if not subcommands or len(words) == 1:
        return None
    first = words[1].literal(f"the subcommand of `{program}`")
    if first in subcommands:
        return WRAPPERS[f"{program} {first}"], 2
    if first.startswith("-") and any(word.text in subcommands for word in words):
        raise UnknownCommandsError(f"`{program}` has an option before its subcommand")
    return None


def _wrapped(command: Command, read: ReadScript) -> list[Command]:
    wrapper = _wrapper_of(command)
    if wrapper is None:
        return [command]
    syntax, start = wrapper
    program, words, _, context = command
    options, position = read_options(program, syntax, words, start)
    for word in words[position : position + syntax.operands]:
        word.literal(f"an operand of `{program}`")
    position += syntax.operands
    rest = list(words[position:])
    assignments = list(takewhile(_is_assignment, rest)) if syntax.assigns else []
    del rest[: len(assignments)]
    if program == "xargs":
        rest = rest or [Word("echo")]
        if "-I" in options:
            rest = [_with_input(word, options["-I"], _INPUT.text, context) for word in rest]
        if "-I" not in options or options.keys() & {"-L", "-n", "--max-args"}:  # these can cancel `-I`
            rest.append(_INPUT)
    only_describes = program == "command" and options.keys() & {"-v", "-V"}
    if only_describes or not (rest or assignments):
        if program == "chroot":
            raise UnknownCommandsError("`chroot` reads its commands from its input")
        return [command]
    own = command._replace(words=words[:position])
    if program == "watch":
        script = " ".join(word.literal("the script of `watch`") for word in rest)
        return [own, *unwrap([Word("sh"), Word("-c"), Word(script)], (), context.nested(), read)]
    return [own, *unwrap(rest, assignments, context.nested(), read)]


def _is_assignment(word: Word) -> bool:
    return "=" in (word.prefix if word.expands else word.text)
