"""Settings: keywords first, then `POLICYENGINE_*`, then the deployment file. The working folder is never searched."""

from __future__ import annotations

import os
from collections.abc import Collection
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal

from platformdirs import user_state_path
from pydantic import Field, PrivateAttr, ValidationError, field_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, InitSettingsSource, SettingsConfigDict, SettingsError

from policyengine._text import closest, suggest
from policyengine.errors import Finding, PolicyError
from policyengine.settings.api import ApiSettings
from policyengine.settings.file import DeploymentFile, Location, dotted
from policyengine.settings.proxy import ProxySettings, StdioSession
from policyengine.settings.section import Duration, describe_fields
from policyengine.settings.serve import ServeSettings, SlackSettings
from policyengine.settings.servers import McpServer

__all__ = ["Settings"]

PREFIX = "POLICYENGINE_"
_SQLITE = "sqlite:///"
_STORE_FORMS = "write `sqlite:///path`, `postgresql://...` or `memory`"
# As a value of `audit`, each of these is meant as a switch or a stream, and must not become the name of a file.
_NOT_AUDIT_PATHS = {
    "",
    "-",
    "0",
    "1",
    "stdout",
    "true",
    "false",
    "on",
    "yes",
    "no",
    "none",
    "null",
    "enabled",
    "disabled",
}


def _default_store() -> str:
    return f"{_SQLITE}{user_state_path('policyengine') / 'store.db'}"


class Settings(BaseSettings):
    """The engine's store, audit log and other deployment settings. `Settings.load` also reads the deployment file."""

    model_config = SettingsConfigDict(
        env_prefix=PREFIX,
        env_nested_delimiter="__",
        env_ignore_empty=True,
        extra="forbid",
        json_schema_extra=describe_fields,
        title="policyengine deployment file",
    )

    policy: Path | None = None
    """The policy file or folder."""
    parameters: dict[str, Any] = {}
    """Values for the policy's `parameters`, by name. Each reaches every layer that declares it."""
    store: str = Field(default_factory=_default_store, repr=False)
    """`sqlite:///relative/path`, `sqlite:////absolute/path`, `postgresql://...` or `memory`."""
    audit: str | None = None
    """A path, `stderr` or `off`. By default, `audit.jsonl` beside a SQLite store, else in the user's state folder."""
    audit_key: str | None = Field(None, repr=False, min_length=16)
    """A secret that keys the audit log's hash chain, so that only its holders can forge a line."""
    watch: Duration | None = None
    """Reload the policy once its files have changed and then stayed the same for this long. Off by default."""
    metrics: bool = False
    """Collect Prometheus metrics, which each server then exposes at `/metrics`."""
    retention: Duration = timedelta(days=30)
    """How long idle sessions and finished records are kept."""
    lease: Duration = timedelta(seconds=30)
    """How long after a worker's last heartbeat its running calls become `unknown`."""
    store_timeout: Duration = timedelta(seconds=5)
    """How long a call waits for a locked or unreachable store before it is denied."""
    store_pool: int = Field(4, ge=1)
    """The most PostgreSQL connections that one process opens."""
    search: Literal["lexical", "hybrid"] = "lexical"
    """How `tool_search` ranks tools."""
    search_model: str | None = None
    """For hybrid search: an ONNX embedding model's name on Hugging Face, or its folder."""
    mcpServers: dict[str, McpServer] = {}
    """The servers behind the proxy, by name."""
    session: StdioSession = Field(default_factory=StdioSession.model_construct)
    proxy: ProxySettings = Field(default_factory=ProxySettings.model_construct)
    serve: ServeSettings = Field(default_factory=ServeSettings.model_construct)
    api: ApiSettings = Field(default_factory=ApiSettings.model_construct)
    slack: SlackSettings | None = None

    _file: DeploymentFile | None = PrivateAttr(None)
    _keywords: frozenset[str] = PrivateAttr(frozenset())

    @classmethod
    def load(cls, config: str | os.PathLike[str] | None = None, **keywords: Any) -> Settings:
        """Read the keywords, the environment and the file. Raises `PolicyError` with the place of each bad setting."""
        config = config or os.environ.get(f"{PREFIX}CONFIG")
        file = DeploymentFile(config) if config else None
        keywords = {name: value for name, value in keywords.items() if value is not None}
        findings = _misspelled_variables()
        from_file = _read(file, keywords) if file else {}
        try:
            sources = InitSettingsSource(cls, keywords), EnvSettingsSource(cls), InitSettingsSource(cls, from_file)
            settings = cls(_build_sources=(sources, {}))
        except ValidationError as error:
            findings += [_finding(file, keywords, detail["loc"], *_describe(detail)) for detail in error.errors()]
        except SettingsError as error:
            findings.append(Finding("<environment>", 1, 1, "error", "bad-setting", str(error), "write it as JSON"))
        if findings:
            raise PolicyError(findings)
        settings._file = file
        settings._keywords = frozenset(keywords)
        return settings

    @property
    def folder(self) -> Path:
        """The folder that paths in the deployment file are relative to."""
        return self._file.folder if self._file else Path.cwd()

    @property
    def audit_target(self) -> str:
        """The `audit` setting, or its default."""
        beside = self.store if self.store.startswith(_SQLITE) else _default_store()
        return self.audit or str(Path(beside.removeprefix(_SQLITE)).with_name("audit.jsonl"))

    @property
    def store_is_missing(self) -> bool:
        """Whether the store is a SQLite file that does not exist yet."""
        return self.store.startswith(_SQLITE) and not os.path.exists(self.store.removeprefix(_SQLITE))

    def error(self, *path: str | int, message: str, hint: str = "") -> PolicyError:
        """Return an error that points at a setting, wherever it was given."""
        return PolicyError([_finding(self._file, self._keywords, path, message, hint)])

    @field_validator("store")
    @classmethod
    def _check_store(cls, url: str) -> str:
        if url in ("memory", f"{_SQLITE}:memory:"):
            return "memory"
        if url.startswith(("postgresql://", "postgres://")):
            return url
        if not url.startswith(_SQLITE):
            raise ValueError(_STORE_FORMS)
        return _sqlite_url(url, Path())

    @field_validator("watch", mode="before")
    @classmethod
    def _allow_off(cls, interval: Any) -> Any:
        return None if str(interval).lower() in ("off", "false") else interval

    @field_validator("audit", mode="before")
    @classmethod
    def _check_audit(cls, target: Any) -> Any:
        return _audit_target(os.fspath(target), Path()) if isinstance(target, str | os.PathLike) else target


def _expand_home(path: str) -> Path:
    try:
        return Path(path).expanduser()
    except RuntimeError:
        raise ValueError("the home folder that `~` names is unknown: start with `~/`, or write the full path") from None


def _sqlite_url(url: str, folder: Path) -> str:
    """Make a SQLite URL absolute.

    An ambiguous path is refused: workers that read one URL as two files would each run a keyed call.
    """
    path = _expand_home(url.removeprefix(_SQLITE))
    if not path.name:
        raise ValueError(_STORE_FORMS)
    top = path.parts[0] if len(path.parts) > 1 and not path.is_absolute() else None
    if top and Path("/", top).is_dir() and not (folder / top).is_dir():
        raise ValueError(
            f"three slashes begin a relative path: write `sqlite:////{path}`, or create the folder `{top}`"
        )
    return f"{_SQLITE}{(folder / path).absolute()}"


def _audit_target(target: str, folder: Path) -> str:
    word = target.strip().lower()
    if word in ("stderr", "off"):
        return word
    if word in _NOT_AUDIT_PATHS:
        raise ValueError("write a path, `stderr` or `off`")
    return str((folder / _expand_home(target)).absolute())


def _read(file: DeploymentFile, keywords: Collection[str]) -> dict[str, Any]:
    """Return the file's values, with the engine's own paths made absolute."""
    in_environment = [name for name in Settings.model_fields if os.environ.get(PREFIX + name.upper())]
    values = file.values(overridden=[*keywords, *in_environment])
    for name in ("policy", "store", "audit", "search_model"):
        if isinstance(values.get(name), str):
            try:
                values[name] = _absolute(name, values[name], file.folder)
            except ValueError as error:
                raise file.error((name,), str(error)) from None
    return values


def _absolute(name: str, value: str, folder: Path) -> str:
    if name == "store":
        return _sqlite_url(value, folder) if value.startswith(_SQLITE) and ":memory:" not in value else value
    if name == "audit":
        return _audit_target(value, folder)
    path = folder / _expand_home(value)
    return str(path) if name == "policy" or path.is_dir() else value


def _describe(error: Any) -> tuple[str, str]:
    """Return the message and hint for a Pydantic error. Neither quotes the value, which may hold a password."""
    if error["type"] != "extra_forbidden":
        return error["msg"].removeprefix("Value error, "), ""
    if len(error["loc"]) > 1:
        return "there is no such setting", "check its spelling"
    otherwise = "check its spelling; if this is an MCP client's own file, copy only its servers, under `mcpServers`"
    return "there is no such setting", suggest(str(error["loc"][0]), Settings.model_fields, otherwise, cutoff=0.7)


def _finding(
    file: DeploymentFile | None, keywords: Collection[str], path: Location, message: str, hint: str
) -> Finding:
    """Return a finding placed at the keyword, environment variable or line that gave the setting."""
    name = str(path[0])
    place = "<settings>" if name in keywords else _variable_for(name)
    if file and not place:
        return file.error(path, message, hint).findings[0]
    return Finding(place or "<settings>", 1, 1, "error", "bad-setting", f"`{dotted(path)}`: {message}", hint)


def _variable_for(name: str) -> str | None:
    """Return an environment variable that gives a setting, or a part of it."""
    for variable, value in os.environ.items():
        if value and variable.upper().split("__")[0] == PREFIX + name.upper():
            return variable
    return None


def _misspelled_variables() -> list[Finding]:
    """Report variables that nearly name a setting: a misspelled store would silently give each worker its own.

    Other `POLICYENGINE_*` names are ignored, because Kubernetes adds some for a service of that name.
    """
    known = [name.upper() for name in (*Settings.model_fields, "config")]
    names = {name: name.removeprefix(PREFIX).split("__")[0] for name in os.environ if name.startswith(PREFIX)}
    return [
        Finding(variable, 1, 1, "error", "bad-setting", "there is no such setting", f"did you mean {PREFIX}{meant}?")
        for variable, name in names.items()
        if name.upper() not in known and (meant := closest(name, known, cutoff=0.8))
    ]
