"""Settings: keywords first, then `POLICYENGINE_*`, then the deployment file. The working folder is never searched."""

from __future__ import annotations

import os
from collections.abc import Collection
from dataclasses import replace
from datetime import timedelta
from pathlib import Path
from typing import Any, Literal

from platformdirs import user_state_path
from pydantic import Field, PrivateAttr, ValidationError, field_validator
from pydantic_settings import BaseSettings, EnvSettingsSource, InitSettingsSource, SettingsConfigDict, SettingsError

from policyengine._text import closest, suggest
from policyengine.errors import Finding, PolicyError
from policyengine.policy import read_yaml
from policyengine.policy.source import Node
from policyengine.settings.proxy import McpServer, ProxySettings, StdioSession
from policyengine.settings.section import Duration, expand
from policyengine.settings.serve import ServeSettings, SlackSettings

__all__ = ["Settings"]

PREFIX = "POLICYENGINE_"
_SQLITE = "sqlite:///"


def _default_store() -> str:
    return f"{_SQLITE}{user_state_path('policyengine') / 'store.db'}"


class Settings(BaseSettings):
    """Where the engine keeps things and how it is deployed. `Settings.load` also reads the deployment file."""

    model_config = SettingsConfigDict(
        env_prefix=PREFIX,
        env_nested_delimiter="__",
        env_ignore_empty=True,
        extra="forbid",
        use_attribute_docstrings=True,
        title="policyengine deployment file",
    )

    policy: Path | None = None
    """The policy file or folder."""
    store: str = Field(default_factory=_default_store, repr=False)
    """`sqlite:///relative/path`, `sqlite:////absolute/path`, `postgresql://...` or `memory`."""
    audit: str | None = None
    """A path, `stderr` or `off`. By default, `audit.jsonl` beside a SQLite store, else in the user's state folder."""
    retention: Duration = timedelta(days=30)
    """How long idle sessions and settled records stay."""
    lease: Duration = timedelta(seconds=30)
    """How long after a worker falls silent its running calls count as unknown."""
    store_timeout: Duration = timedelta(seconds=5)
    """How long a call waits for a locked or unreachable store before it is denied."""
    store_pool: int = Field(8, ge=1)
    """The most PostgreSQL connections that one process opens."""
    search: Literal["lexical", "hybrid"] = "lexical"
    """How `tool_search` ranks tools."""
    search_model: str | None = None
    """For hybrid search: an ONNX embedding model's name on Hugging Face, or its folder."""
    mcpServers: dict[str, McpServer] = {}
    """The servers behind the proxy, by name."""
    session: StdioSession = StdioSession()
    proxy: ProxySettings = ProxySettings()
    serve: ServeSettings = ServeSettings()
    slack: SlackSettings | None = None

    _file: Node | None = PrivateAttr(None)
    _keywords: frozenset[str] = PrivateAttr(frozenset())

    @classmethod
    def load(cls, config: str | os.PathLike[str] | None = None, **keywords: Any) -> Settings:
        """Raises `PolicyError` with the place of each bad setting."""
        config = config or os.environ.get(f"{PREFIX}CONFIG")
        file = read_yaml(config) if config else None
        keywords = {name: value for name, value in keywords.items() if value is not None}
        findings, from_file = _misspelled_variables(), _read(file, keywords)
        try:
            sources = InitSettingsSource(cls, keywords), EnvSettingsSource(cls), InitSettingsSource(cls, from_file)
            settings = cls(_build_sources=(sources, {}))
        except ValidationError as error:
            findings += [_finding(file, keywords, it["loc"], *_describe(it)) for it in error.errors()]
        except SettingsError as error:
            findings.append(Finding("<environment>", 1, 1, "error", "bad-setting", str(error), "write it as JSON"))
        if findings:
            raise PolicyError(findings)
        settings._file, settings._keywords = file, frozenset(keywords)
        return settings

    @property
    def folder(self) -> Path:
        """What paths in the deployment file are relative to."""
        return _folder(self._file)

    @property
    def audit_target(self) -> str:
        beside = self.store if self.store.startswith(_SQLITE) else _default_store()
        return self.audit or str(Path(beside.removeprefix(_SQLITE)).with_name("audit.jsonl"))

    def error(self, *path: str | int, message: str, hint: str = "") -> PolicyError:
        """An error that points at a setting, wherever it was given."""
        return PolicyError([_finding(self._file, self._keywords, path, message, hint)])

    @field_validator("store")
    @classmethod
    def _check_store(cls, url: str) -> str:
        if url in ("memory", f"{_SQLITE}:memory:"):
            return "memory"
        if url.startswith(("postgresql://", "postgres://")):
            return url
        if not url.startswith(_SQLITE) or url == _SQLITE:
            raise ValueError("write `sqlite:///path`, `postgresql://...` or `memory`")
        return _sqlite_url(url, Path())

    @field_validator("audit", mode="before")
    @classmethod
    def _check_audit(cls, target: Any) -> Any:
        return _audit_target(os.fspath(target), Path()) if isinstance(target, str | os.PathLike) else target


def _sqlite_url(url: str, folder: Path) -> str:
    """Workers that read one URL as two files would each run a keyed call, so a doubtful path is refused."""
    path = Path(url.removeprefix(_SQLITE)).expanduser()
    top = path.parts[0] if len(path.parts) > 1 and not path.is_absolute() else None
    if top and Path("/", top).is_dir() and not (folder / top).is_dir():
        raise ValueError(
            f"three slashes begin a relative path: write `sqlite:////{path}`, or create the folder `{top}`"
        )
    return f"{_SQLITE}{(folder / path).absolute()}"


def _audit_target(target: str, folder: Path) -> str:
    if target in ("stdout", "false", "none", ""):
        raise ValueError("write a path, `stderr` or `off`")
    return target if target in ("stderr", "off") else str((folder / Path(target).expanduser()).absolute())


def _folder(file: Node | None) -> Path:
    return Path(file.source.file).absolute().parent if file else Path.cwd()


def _read(file: Node | None, keywords: Collection[str]) -> dict[str, Any]:
    """The file's values, with the engine's own paths made absolute. Each integration expands its own section."""
    if file is None:
        return {}
    values, folder = file.plain(), _folder(file)
    if not isinstance(values, dict):
        raise PolicyError([file.finding("bad-setting", "a deployment file is a mapping", "write `policy: PATH`")])
    for name in ("policy", "store", "audit", "search_model"):
        if not isinstance(values.get(name), str) or name in keywords or os.environ.get(PREFIX + name.upper()):
            continue
        try:
            values[name] = _anchored(name, expand(values[name]), folder)
        except ValueError as error:
            raise PolicyError([file.at(name).finding("bad-setting", f"`{name}`: {error}")]) from None
    return values


def _anchored(name: str, value: str, folder: Path) -> str:
    if name == "store":
        return _sqlite_url(value, folder) if value.startswith(_SQLITE) and ":memory:" not in value else value
    if name == "audit":
        return _audit_target(value, folder)
    path = folder / Path(value).expanduser()
    return str(path) if name == "policy" or path.is_dir() else value


def _describe(error: Any) -> tuple[str, str]:
    """Never quotes the value, which may hold a password."""
    if error["type"] != "extra_forbidden":
        return error["msg"].removeprefix("Value error, "), ""
    known = Settings.model_fields if len(error["loc"]) == 1 else ()
    return "there is no such setting", suggest(str(error["loc"][0]), known, "check its spelling")


def _finding(
    file: Node | None, keywords: Collection[str], path: tuple[str | int, ...], message: str, hint: str
) -> Finding:
    name = str(path[0])
    message = f"`{'.'.join(map(str, path))}`: {message}"
    variable = next(
        (it for it, value in os.environ.items() if value and it.upper().split("__")[0] == PREFIX + name.upper()), None
    )
    if name in keywords or variable or file is None:
        place = variable if variable and name not in keywords else "<settings>"
        return Finding(place, 1, 1, "error", "bad-setting", message, hint)
    return replace(file.at(*path).finding("bad-setting", message, hint), excerpt="")  # the line may hold a password


def _misspelled_variables() -> list[Finding]:
    """A misspelled store would quietly leave each worker with its own. Kubernetes adds names too, which are let be."""
    known = [name.upper() for name in (*Settings.model_fields, "config")]
    names = {it: it.removeprefix(PREFIX).split("__")[0] for it in os.environ if it.startswith(PREFIX)}
    return [
        Finding(variable, 1, 1, "error", "bad-setting", "there is no such setting", f"did you mean {PREFIX}{meant}?")
        for variable, name in names.items()
        if name.upper() not in known and (meant := closest(name, known, cutoff=0.8))
    ]
