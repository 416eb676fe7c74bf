"""An entry of `mcpServers`, in the spellings that MCP clients use."""

from __future__ import annotations

import re
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, TypeAdapter, ValidationError, model_validator

from policyengine._text import closest
from policyengine.settings.section import Section

# Each key, with other clients' names for it. Case, `_` and `-` are ignored.
_SPELLINGS = {
    "type": ["transport", "transportType"],
    "command": [],
    "args": [],
    "env": ["environment"],
    "envFile": [],
    "cwd": [],
    "url": ["serverUrl", "httpUrl"],
    "headers": ["httpHeaders"],
    "disabled": [],
    "enabled": ["isActive"],
    "includeTools": ["tools", "enabledTools", "allowedTools"],
    "excludeTools": ["disabledTools", "disallowedTools", "blockedTools", "deniedTools"],
}
# These tell a client how to prompt, or are in a unit that differs by client. The policy and `proxy` decide instead.
_CLIENT_KEYS = ["autoApprove", "alwaysAllow", "trust", "timeout", "description", "name", "source"]
_CLIENT_KEYS += ["startupTimeoutSec", "toolTimeoutSec"]
# An unknown key with one of these words probably restricts the server, so ignoring it would fail open.
_RESTRICTING = re.compile(
    "tool|allow|deny|denied|block|forbid|clude|disable|enable|sandbox|only|restrict|permission|approv|filter|roots"
    "|whitelist|blacklist"
)
_TYPES = {"local": "stdio", "remote": "http", "streamablehttp": "http"}


def _folded(name: object) -> str:
    return str(name).lower().replace("-", "").replace("_", "")


_KEYS = {_folded(spelling): key for key, others in _SPELLINGS.items() for spelling in (key, *others)}
_SKIPPED_KEYS = {_folded(key) for key in _CLIENT_KEYS}


def _as_text(value: Any) -> Any:
    """Convert a number or boolean that was passed as a keyword. Those in a file already arrive as text."""
    return str(value).lower() if isinstance(value, int | float) else value


def _as_type(name: Any) -> Any:
    return _TYPES.get(_folded(name), _folded(name))


Transport = Annotated[Literal["stdio", "http", "sse"], BeforeValidator(_as_type, json_schema_input_type=str)]
Text = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | float | bool)]


class McpServer(Section):
    """An upstream server, as MCP clients write it. Its variables are expanded when the proxy starts."""

    model_config = ConfigDict(extra="allow")  # every client adds keys of its own: see `unknown_key_hint`

    type: Transport | None = None
    """`stdio`, `http` or `sse`. By default, `stdio` for a `command` and `http` for a `url`."""
    command: str | None = None
    """The program to start."""
    args: list[Text] = Field([], repr=False)
    env: dict[str, Text] = Field({}, repr=False)
    """Added to HOME, LOGNAME, PATH, SHELL, TERM and USER, which are all that the program inherits."""
    envFile: str | None = None
    """A file of `NAME=value` lines, relative to the deployment file. `env` overrides it."""
    cwd: str = "."
    """The program's working folder, relative to the deployment file."""
    url: str | None = Field(None, repr=False)
    """The address of a remote server."""
    headers: dict[str, Text] = Field({}, repr=False)
    """Sent with each request. The caller's own token is never sent."""
    disabled: bool = False
    includeTools: list[str] = ["*"]
    """The tools to offer: names or globs, with or without the `server__` prefix."""
    excludeTools: list[str] = []
    """The tools to leave out: names or globs, with or without the `server__` prefix."""

    @model_validator(mode="before")
    @classmethod
    def _normalize_keys(cls, entry: Any) -> Any:
        if not isinstance(entry, dict):
            return entry
        normalized: dict[str, Any] = {}
        spellings: dict[str, str] = {}
        for spelling, value in entry.items():
            if value is None or _folded(spelling) in _SKIPPED_KEYS:
                continue
            key = _KEYS.get(_folded(spelling), str(spelling))
            if key in normalized and normalized[key] != value:
                raise ValueError(f"`{spellings[key]}` and `{spelling}` are the same setting: merge them into one")
            normalized[key] = value
            spellings[key] = spelling
        if isinstance(normalized.get("command"), dict):
            raise ValueError(
                "`command` is the program's name: move its `path` there, and put `args` and `env` beside it"
            )
        if isinstance(normalized.get("env"), dict) and None in normalized["env"].values():
            raise ValueError('a variable in `env` is null: remove it, or write "" for an empty value')
        if "enabled" in normalized and not _as_boolean(spellings["enabled"], normalized.pop("enabled")):
            normalized["disabled"] = True
        return normalized

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either `command`, to start a server, or `url`, to reach one")
        if self.type and (self.type == "stdio") != bool(self.command):
            raise ValueError(f"a server of type `{self.type}` needs `{'url' if self.command else 'command'}`")
        return self


def unknown_key_hint(key: str, value: Any) -> str | None:
    """Return the fix for an unknown key that must be refused, or None if the key is safe to ignore."""
    if meant := closest(_folded(key), _KEYS, cutoff=0.8):
        return f"did you mean `{_KEYS[meant]}`?"
    if _RESTRICTING.search(_folded(key)):
        return "it seems to restrict the server: use `includeTools`, `excludeTools` or the policy, and remove it"
    if isinstance(value, dict) and value.keys() & {"command", "url"}:
        return "it seems to be another server: check its indentation"
    return None


def _as_boolean(key: str, value: Any) -> bool:
    try:
        return TypeAdapter(bool).validate_python(value)
    except ValidationError:
        raise ValueError(f"`{key}` must be true or false") from None
