"""`policyengine hook`: add `policyengine-hook` to a coding agent's settings, or remove it."""

from __future__ import annotations

import argparse
import os
from importlib.util import find_spec
from pathlib import Path

from policyengine._extras import install_command
from policyengine.cli import Misuse
from policyengine.errors import PolicyEngineError
from policyengine.integrations.hook.clients import CLIENTS, CODEX, Client, check_enforceable
from policyengine.integrations.hook.install import install, switched_off_by, uninstall
from policyengine.policy import load
from policyengine.settings import Settings
from policyengine_hook import HookError


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's actions and options."""
    actions = parser.add_subparsers(dest="action", required=True, metavar="ACTION")
    adding = actions.add_parser("install", help="add the hook to a client's settings")
    adding.add_argument("--config", metavar="FILE", help="the deployment file (default: $POLICYENGINE_CONFIG)")
    for action in (adding, actions.add_parser("uninstall", help="remove the hook from a client's settings")):
        action.add_argument("client", choices=CLIENTS)
        action.add_argument("--settings", type=Path, metavar="FILE", help="the file to change (default: the user's)")


def run(options: argparse.Namespace) -> int:
    """Change the settings, and say what is left for the user to do."""
    client = CLIENTS[options.client]
    file = options.settings or Path(client.user_folder(os.environ), client.files[0])
    try:
        if options.action == "uninstall":
            backup = uninstall(file)
            print(f"Removed the hook from {file}." if backup else f"The hook is not in {file}.")
        else:
            backup = _install(client, options.config, file)
    except OSError as error:
        raise PolicyEngineError(f"cannot change {file}: {error.strerror}") from error
    if backup:
        print(f"The earlier settings are in {backup}.")
    return 0


def _install(client: Client, config: str | None, file: Path) -> Path | None:
    config = config or os.environ.get("POLICYENGINE_CONFIG")
    if not config:
        raise Misuse("no deployment file is named: give --config FILE, or set POLICYENGINE_CONFIG")
    if os.name != "posix":
        raise Misuse("the hook needs Unix sockets: on Windows, run the client in WSL")
    if not all(map(find_spec, ("pathspec", "tree_sitter", "tree_sitter_bash"))):
        raise Misuse(f"the hook needs the `shell` extra: {install_command('shell')}")
    settings = Settings.load(config)
    if settings.policy is None:
        raise settings.error("policy", message="none is given", hint=f"add `policy: PATH` to {config}")
    try:
        check_enforceable(load(settings.policy, parameters=settings.parameters), client)
    except HookError as error:
        raise PolicyEngineError(str(error)) from None
    if setting := switched_off_by(file):
        raise PolicyEngineError(f"`{setting}` in {file} would switch the hook off. Remove it, and install again.")
    backup = install(client, Path(config).absolute(), file)
    print(f"Installed the hook in {file}. Restart {client.title} to use it.")
    if client is CODEX:
        print("Codex skips a hook until you trust it: start Codex, enter /hooks, and trust each of the three.")
    return backup
