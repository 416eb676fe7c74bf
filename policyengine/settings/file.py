"""The deployment file, in YAML or JSON, as the values that `Settings` validates."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from policyengine.errors import Finding, PolicyError
from policyengine.policy import read_yaml
from policyengine.policy.source import Node, ReadError
from policyengine.settings.variables import expand

Location = tuple[str | int, ...]

_JSON_SUFFIXES = (".json", ".jsonc", ".json5")
# What VS Code, Codex and Zed call `mcpServers`.
_SERVER_SECTIONS = ("servers", "mcp_servers", "context_servers")
# These keys are for an editor. `inputs` only defines `${input:...}`, which is refused wherever it is used.
_EDITOR_KEYS = ("$schema", "inputs")
# The process that uses one of these settings expands its variables, so that no other process needs the secrets.
_EXPANDED_ON_USE = re.compile(
    r"(mcpServers|session\.(id|user|scopes)|proxy\.(auth|url)"
    r"|serve\.(host|url|sso\.secret|approvers\..*\.token)"
    r"|api\.(host|tokens)"
    r"|slack\.(token|signing_secret|channel|api_url|approvers\..*\.id))(\..*)?",
    re.DOTALL,
)
# YAML has no `//` or `/*` comments: it joins one to the next value. `//host/share` and `/*.log` are not comments.
_JSON_COMMENT = re.compile(r"""\A(//|/\*).*[\s"]|\s(//|/\*)([\s"]|\Z)""", re.DOTALL)
_LEADING_ZERO = re.compile(r"[-+]?0[0-9]+")


class DeploymentFile:
    """A parsed deployment file. Raises `PolicyError` if it is unreadable or not a mapping."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.folder = Path(path).absolute().parent
        self._root = _parse(os.fspath(path))
        if not isinstance(self._root.value, dict):
            raise _refusal(self._root, "a deployment file is a mapping", "write `policy: PATH`")
        self._from_vscode = "servers" in self._root.value
        self._server_section = "mcpServers"  # as the file spells it
        self._rename_server_section()

    def values(self, overridden: Collection[str]) -> dict[str, Any]:
        """Return the settings, except the `overridden` ones, whose variables therefore need not be set.

        Numbers and booleans are returned as written, so each field's type decides what `3.10` or `001234` means.
        """
        sections: dict[str, Node] = self._root.value
        return {
            name: self._value(node, (name,))
            for name, node in sections.items()
            if name not in _EDITOR_KEYS and (name not in overridden or isinstance(node.value, dict))
        }

    def error(self, location: Location, message: str, hint: str = "") -> PolicyError:
        """Return an error that points at a setting's value."""
        shown = (self._server_section, *location[1:]) if location[0] == "mcpServers" else location
        return _refusal(self._root.at(*location), f"`{dotted(shown)}`: {message}", hint)

    def _rename_server_section(self) -> None:
        root = self._root
        for name in _SERVER_SECTIONS:
            if name not in root.value:
                continue
            if "mcpServers" in root.value:
                raise _refusal(root.keys[name], f"`{name}` is another name for `mcpServers`", "merge the two sections")
            self._server_section = name
            root.value["mcpServers"] = root.value.pop(name)
            root.keys["mcpServers"] = root.keys.pop(name)

    def _value(self, node: Node, location: Location) -> Any:
        if isinstance(node.value, dict):
            values = {key: self._value(item, (*location, key)) for key, item in node.value.items()}
            if self._from_vscode and location[:-1] == ("mcpServers",):
                values.setdefault("cwd", "${workspaceFolder}")  # VS Code's default
            return values
        if isinstance(node.value, list):
            return [self._value(item, (*location, index)) for index, item in enumerate(node.value)]
        if isinstance(node.value, str):
            return self._text(node.value, location)
        written = node.written.split()[-1]  # without any YAML anchor
        if location[:2] == ("session", "facts") or location[0] == "parameters":
            if _LEADING_ZERO.fullmatch(written):
                raise self.error(location, "as a number, it would lose its leading zeros", "quote it, or remove them")
            return node.value
        if node.value is None and not _null_is_text(location, written):
            return None
        return written

    def _text(self, text: str, location: Location) -> str:
        if "$" not in text or _EXPANDED_ON_USE.fullmatch(dotted(location)):
            return text
        try:
            return expand(text, self.folder)
        except ValueError as error:
            raise self.error(location, str(error)) from None


def dotted(location: Location) -> str:
    """Return a setting's name as messages show it, such as `proxy.auth.issuer`."""
    return ".".join(map(str, location))


def _parse(file: str) -> Node:
    """Parse the file. No error shows its line, which may hold a password."""
    try:
        if file.lower().endswith(_JSON_SUFFIXES):
            from policyengine.settings.jsonc import read_jsonc  # only a JSON file pays for importing the parser

            return read_jsonc(file)
        root = read_yaml(file, has_secrets=True)
    except ReadError as error:
        raise _without_excerpts([error.finding]) from None
    except PolicyError as error:
        raise _without_excerpts(error.findings) from None
    _refuse_json_comments(root)
    return root


def _refuse_json_comments(node: Node, is_key: bool = False) -> None:
    if isinstance(node.value, dict):
        for name, item in node.value.items():
            _refuse_json_comments(node.keys[name], is_key=True)
            _refuse_json_comments(item)
    elif isinstance(node.value, list):
        for item in node.value:
            _refuse_json_comments(item)
    elif isinstance(node.value, str) and not node.style:
        starts_a_key = is_key and node.value.startswith(("//", "/*"))
        if starts_a_key or _JSON_COMMENT.search(node.value):
            hint = "start a comment with `#`, or name the file *.json; if this is not a comment, quote it"
            raise _refusal(node, "YAML reads a `//` or `/*` comment as data", hint)


def _null_is_text(location: Location, written: str) -> bool:
    """Return whether a null is meant as text: `~` for a server's home folder, or any null among its arguments."""
    match location:
        case ("mcpServers", _, "args", int()):
            return True
        case ("mcpServers", _, "cwd"):
            return written == "~"
    return False


def _refusal(node: Node, message: str, hint: str) -> PolicyError:
    return _without_excerpts([node.finding("bad-setting", message, hint)])


def _without_excerpts(findings: Iterable[Finding]) -> PolicyError:
    return PolicyError(replace(finding, excerpt="") for finding in findings)
