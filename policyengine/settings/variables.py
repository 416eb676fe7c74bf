"""Expansion of environment and editor variables in the deployment file."""

from __future__ import annotations

import os
import re
from pathlib import Path

_BRACED = r"\$\{(?P<braced>[^}]*)\}"
# Passwords and patterns hold `$` too, so `$NAME` counts only in capitals at the start of a word, or as the whole text.
_BARE = r"(?:(?<![A-Za-z0-9$])\$(?=[A-Z][A-Z0-9_]*\b)|\A\$(?=[a-zA-Z]\w*\Z))(?P<bare>\w+)"
_ESCAPED = r"(?<![A-Za-z0-9$])\$\$(?=[A-Z{])|\A\$\$(?=[a-z]\w*\Z)"
_VARIABLE = re.compile(f"(?P<escaped>{_ESCAPED})|{_BRACED}|{_BARE}", re.ASCII)
_NAME_AND_DEFAULT = re.compile(r"(?:env:)?(\w+)(?::-(.*))?", re.DOTALL)

# Editors keep a project's MCP file in one of these subfolders of the workspace.
_EDITOR_FOLDERS = {".vscode", ".cursor", ".roo", ".gemini", ".zed"}


def is_literal(text: str) -> bool:
    """Return whether `expand` leaves a text as it is, in any environment."""
    return not _VARIABLE.search(text)


def expand(text: str, folder: Path, *, shell_script: bool = False) -> str:
    """Replace the variables in `text`. Raises `ValueError` for one that is unset or unsupported.

    `folder` holds the deployment file. In a `shell_script`, only `${NAME}` and `${NAME:-default}` are replaced:
    every other use of `$` is left for the shell.
    """

    def replace(match: re.Match[str]) -> str:
        braced = match["braced"]
        if shell_script and (braced is None or not _NAME_AND_DEFAULT.fullmatch(braced)):
            return match[0]
        if match["escaped"]:
            return "$"
        if braced is None:
            return _bare_value(match["bare"])
        return _braced_value(braced, folder)

    return _VARIABLE.sub(replace, text)


def _bare_value(name: str) -> str:
    if name not in os.environ:
        # The name is not quoted, because it may be part of a password.
        raise ValueError("it has a `$NAME` that is not set in the environment: set it, or write `$$` for a literal `$`")
    return os.environ[name]


def _braced_value(expression: str, folder: Path) -> str:
    editor_value = _editor_value(expression, folder)
    if editor_value is not None:
        return editor_value
    if expression.startswith(("input:", "command:", "config:")):
        kind = expression.partition(":")[0]
        raise ValueError(f"only an editor can fill in ${{{kind}:...}}: write ${{NAME}}, and set that variable")
    parsed = _NAME_AND_DEFAULT.fullmatch(expression)
    if parsed is None:
        raise ValueError("this form of ${...} is not supported: write ${NAME}, ${NAME:-default}, or `$${` for `${`")
    name, default = parsed.groups()
    if default is not None:
        return os.environ.get(name) or default
    if name not in os.environ:
        raise ValueError(f"the environment variable {name} is not set: set it, or write ${{{name}:-default}}")
    return os.environ[name]


def _editor_value(name: str, folder: Path) -> str | None:
    """Return the value of a variable that VS Code and Cursor predefine, or None for any other name."""
    workspace = folder.parent if folder.name in _EDITOR_FOLDERS else folder
    match name:
        case "workspaceFolder":
            return str(workspace)
        case "workspaceFolderBasename":
            return workspace.name
        case "userHome":
            return os.path.expanduser("~")
        case "pathSeparator" | "/":
            return os.sep
    return None
