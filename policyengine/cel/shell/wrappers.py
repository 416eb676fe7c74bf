"""The programs that run their arguments as a command, and the options that may come before it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from policyengine.cel.shell.model import UnknownCommandsError, Word


class Syntax(NamedTuple):
    """A program's options. One that is not listed may take a value or run a shell, so it is an error."""

    switches: str = ""  # space-separated, as are `valued`
    valued: str = ""
    operands: int = 0  # how many come before the command
    assigns: bool = False  # `NAME=value` words may come before the command


# A key with a space is a program and its subcommand.
WRAPPERS = {
    "builtin": Syntax(),
    "busybox": Syntax(),
    "caffeinate": Syntax("-d -i -m -s -u", "-t -w"),
    "chroot": Syntax(operands=1),
    "command": Syntax("-p -v -V"),
    "doas": Syntax("-n", "-u"),
    "env": Syntax("-i -0 -v --ignore-environment --null", "-u -C --unset --chdir", assigns=True),
    "exec": Syntax("-c -l", "-a"),
    "flock": Syntax("-n -s -x -o --nonblock --shared --exclusive", "-w -E --timeout", operands=1),
    "ionice": Syntax("-t", "-c -n"),
    "nice": Syntax("", "-n --adjustment"),
    "nohup": Syntax(),
    "setsid": Syntax("-c -f -w --fork --wait"),
    "stdbuf": Syntax("", "-i -o -e --input --output --error"),
    "sudo": Syntax("-A -b -E -H -k -n -S --non-interactive", "-u -g -p -D --user --group --chdir", assigns=True),
    "taskset": Syntax("-a -c", operands=1),
    "time": Syntax("-p -v -l --verbose", "-f --format", assigns=True),
    "timeout": Syntax("-v --foreground --preserve-status --verbose", "-k -s --kill-after --signal", operands=1),
    "watch": Syntax("-b -c -d -e -g -t --color --differences", "-n --interval"),
    "xargs": Syntax(
        "-0 -r -t -x --null --no-run-if-empty --verbose",
        "-a -d -E -I -L -n -P -s --arg-file --delimiter --max-args --max-procs",
    ),
    "bundle exec": Syntax(),
    "bunx": Syntax("--bun"),
    "conda run": Syntax("--no-capture-output", "-n -p --name --prefix"),
    "cross-env": Syntax(assigns=True),
    "npm exec": Syntax("-y --yes --no", "-p -w --package --workspace"),
    "npx": Syntax("-y -q --yes --quiet --no --no-install", "-p --package"),
    "pdm run": Syntax(),
    "pipenv run": Syntax(),
    "pnpm exec": Syntax(),
    "poetry run": Syntax(),
    "uv run": Syntax(
        "-q --quiet --frozen --locked --offline --no-sync --no-project --isolated --dev --no-dev --all-extras --active",
        "-p --python --with --extra --group --package --project",
    ),
    "uvx": Syntax("-q --quiet", "-p --python --from --with"),
    "yarn exec": Syntax(),
}


def read_options(program: str, syntax: Syntax, words: Sequence[Word], start: int) -> tuple[dict[str, str], int]:
    """Read the options at `start`. Return them with their values, and the position of the word after them."""
    switches = syntax.switches.split()
    valued = syntax.valued.split()
    options = {}
    position = start
    while position < len(words) and words[position].text.startswith("-"):
        text = words[position].literal(f"an option of `{program}`")
        position += 1
        if text == "--":
            break
        if text.startswith("--"):
            name, equals, attached = text.partition("=")
            value = attached if equals else None
        else:
            while len(text) > 2 and text[:2] in switches and text[:2] not in options:
                options[text[:2]] = ""
                text = f"-{text[2:]}"
            name = text[:2]
            value = text[2:] or None
        if name in valued and value is None and position < len(words):
            value = words[position].literal(f"an option of `{program}`")
            position += 1
        if name not in (switches if value is None else valued) and text not in ("--help", "--version"):
            raise UnknownCommandsError(f"`{program}` has an option that is not supported")
        options[name] = value or ""
    return options, position
