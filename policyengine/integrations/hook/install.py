"""Adds the hook to a client's settings, keeping everything else in them."""

from __future__ import annotations

import json
import re
import shlex
import shutil
import sys
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from policyengine.errors import PolicyEngineError
from policyengine.integrations.hook.clients import CLAUDE_CODE, CLIENTS, GEMINI, Client
from policyengine.policy.source import ReadError
from policyengine.settings.jsonc import read_jsonc
from policyengine_hook import TIMEOUT

# Seconds. The hook's own deadline must come first, since Codex and Gemini CLI run a call whose hook times out.
_CLIENT_TIMEOUT = TIMEOUT + 35
# If the hook cannot even start, this blocks the call in every client: exit code 2, with a reason.
_FAIL_CLOSED = "sh -c 'echo policyengine-hook could not run. Install it again. >&2; exit 2'"
_OUR_COMMAND = re.compile(r"policyengine[-_]hook'? (claude-code|codex|gemini) ")


def install(client: Client, config: Path, file: Path) -> Path | None:
    """Add the hook to a settings file, in place of any earlier one. Returns the backup, if one was made."""
    command = f"{shlex.join([*_program(), client.name, '--config', str(config)])} || {_FAIL_CLOSED}"
    handler: dict[str, Any] = {"type": "command", "command": command, "timeout": _CLIENT_TIMEOUT}
    if client is GEMINI:
        handler |= {"name": "policyengine", "timeout": _CLIENT_TIMEOUT * 1000}
    settings = _without_hook(_read(file), file)
    hooks = settings.setdefault("hooks", {})
    for event, stage in client.events.items():
        on_failure = {"onFailure": "block"} if client is CLAUDE_CODE and stage != "after" else {}
        hooks.setdefault(event, []).append({"hooks": [handler | on_failure]})
    return _write(file, settings)


def uninstall(file: Path) -> Path | None:
    """Remove the hook from a settings file. Returns the backup, if one was made."""
    return _write(file, _without_hook(_read(file), file))


def switched_off_by(file: Path) -> str | None:
    """Return the setting in a file that stops the client from running hooks, if there is one."""
    settings = _read(file)
    gemini = settings.get("hooksConfig")
    if isinstance(gemini, dict) and gemini.get("enabled") is False:
        return "hooksConfig.enabled"
    if isinstance(gemini, dict) and "policyengine" in (gemini.get("disabled") or ()):
        return "hooksConfig.disabled"
    return "disableAllHooks" if settings.get("disableAllHooks") else None


def _program() -> list[str]:
    """Return this installation's hook by its full path, since the client's PATH may lack it."""
    script = Path(sys.executable).with_name("policyengine-hook")
    return [str(script)] if script.exists() else [sys.executable, "-P", "-m", "policyengine_hook"]


def _read(file: Path) -> dict[str, Any]:
    if not file.exists() or file.stat().st_size == 0:
        return {}
    try:
        settings = read_jsonc(str(file)).plain()
    except ReadError as error:
        raise PolicyEngineError(f"{error.finding}\nNothing was changed.") from None
    if not isinstance(settings, dict):
        raise PolicyEngineError(f"{file} must hold a JSON object. Nothing was changed.")
    return settings


def _without_hook(settings: dict[str, Any], file: Path) -> dict[str, Any]:
    hooks = settings.get("hooks", {})
    if not isinstance(hooks, dict):
        raise PolicyEngineError(f"`hooks` in {file} must be an object. Nothing was changed.")
    known_events = {event for client in CLIENTS.values() for event in client.events}
    for event in known_events & hooks.keys():
        if not isinstance(hooks[event], list):
            raise PolicyEngineError(f"`hooks.{event}` in {file} must be a list. Nothing was changed.")
        groups = [kept for group in hooks[event] for kept in _other_handlers(group)]
        if groups:
            hooks[event] = groups
        elif hooks[event]:
            del hooks[event]
    return settings


def _other_handlers(group: Any) -> list[Any]:
    """Return a matcher group without this hook, or no group if it has nothing else."""
    handlers = group.get("hooks") if isinstance(group, dict) else None
    if not handlers or not isinstance(handlers, list):
        return [group]
    others = [one for one in handlers if not (isinstance(one, dict) and _OUR_COMMAND.search(str(one.get("command"))))]
    return [group | {"hooks": others}] if others else []


def _write(file: Path, settings: dict[str, Any]) -> Path | None:
    """Replace a file atomically, through any symbolic link. The backup keeps its comments, which are not rewritten."""
    if settings == _read(file):
        return None
    file = file.resolve()
    file.parent.mkdir(parents=True, exist_ok=True)
    backup = None
    with TemporaryDirectory(dir=file.parent) as folder:
        draft = Path(folder, file.name)
        draft.write_text(json.dumps(settings, indent=2, ensure_ascii=False) + "\n", "utf-8")
        if file.exists():
            backups = (file.with_name(f"{file.name}.{number}.bak") for number in count(1))
            backup = next(path for path in backups if not path.exists())
            shutil.copy2(file, backup)
            shutil.copymode(file, draft)
        draft.replace(file)
    return backup
