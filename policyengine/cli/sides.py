"""Reads the two sides of `policyengine diff`: each one's policy, tools and deployment files.

A deployment file is taken as it is written. This process's environment is not production's, so no variable is expanded.
"""

from __future__ import annotations

import argparse
import os
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from policyengine._json import leaves
from policyengine._text import printable, suggest
from policyengine.cli import Misuse
from policyengine.cli.options import read_tools
from policyengine.cli.revision import Checkout
from policyengine.errors import PolicyError
from policyengine.policy import input_paths, read_yaml
from policyengine.policy.source import ReadError
from policyengine.settings.variables import is_literal

GIVEN = ""  # stands for the deployment file on the command line, or for the lack of one

_OWN_FILES = [f"policyengine.{suffix}" for suffix in ("yaml", "yml", "json", "jsonc", "json5")]
# Settings that are compared through the loaded policy, or that cannot change what a call may do.
_HARMLESS_SETTINGS = {"parameters", "$schema", "audit", "audit_key", "metrics", "watch"}
_HARMLESS_SETTINGS |= {"search", "search_model", "store_pool", "store_timeout"}


class Side(NamedTuple):
    """OLD or NEW."""

    policy: str
    tools: dict[str, list[Any]] | None
    deployments: dict[str, dict[str, Any]]  # the settings of the `GIVEN` file, or else of each in the policy's folder

    def parameters(self, file: str) -> dict[str, Any]:
        """Return the parameters of one deployment file, as they are written."""
        parameters = self.deployments.get(file, {}).get("parameters") or {}
        if not isinstance(parameters, dict):
            raise Misuse(f"`parameters` in {_shown(file)} must be a mapping")
        return parameters

    def values(self, file: str, overrides: dict[str, Any]) -> dict[str, Any]:
        """Return the parameters of one deployment file and of `--set`, which must give any that holds a variable."""
        for name, value in self.parameters(file).items():
            if name not in overrides and not all(is_literal(str(leaf)) for leaf in leaves(value)):
                cause = f"`parameters.{name}` in {_shown(file)} depends on an environment variable"
                raise Misuse(f"{cause}; give the value that is deployed, with --set {name}=VALUE")
        return self.parameters(file) | overrides


def read_side(path: str, options: argparse.Namespace) -> Side:
    """Read a policy with `--config`, or a deployment file that names its policy."""
    tools = read_tools(options)
    if not _is_deployment_file(path):
        files = {GIVEN: options.config} if options.config else {file.name: str(file) for file in _own_files(path)}
        return Side(path, tools, {name: _settings(file) for name, file in files.items()})
    settings = _settings(path)
    policy = settings.pop("policy", None)
    advice = "give each policy that it serves as PATH, and the file as --config"
    if options.config:
        raise Misuse(f"{path} is a deployment file, and so is --config; give only one")
    if not isinstance(policy, str):
        raise Misuse(f"{path} names no `policy`; {advice}")
    if not is_literal(policy):
        raise Misuse(f"`policy` in {path} depends on an environment variable; {advice}")
    return Side(os.path.join(os.path.dirname(path), os.path.expanduser(policy)), tools, {GIVEN: settings})


def read_old_side(checkout: Checkout, options: argparse.Namespace) -> Side:
    """Read a side from a revision, which supplies the files of `--config` and `--tools` too, if they are in git."""
    tools = []
    for item in options.tools:
        file = item if os.path.exists(item) else item.partition("=")[2]
        tools.append(item.removesuffix(file) + checkout.old_version(file))
    config = options.config and checkout.old_version(options.config)
    side = read_side(str(checkout.path), argparse.Namespace(tools=tools, config=config))
    checkout.check_holds(side.policy)  # before its files are read for the other paths
    own_files = [] if GIVEN in side.deployments else _own_files(side.policy)
    for path in (*input_paths(side.policy), *map(str, own_files)):
        checkout.check_holds(path)
    return side


def check_own_parameters(side: Side, declared: Collection[str]) -> None:
    """Refuse an undeclared parameter in the folder's own deployment file, unless that may serve another policy."""
    for file in sorted(side.deployments.keys() - {GIVEN}):
        named = side.deployments[file].get("policy")
        served = os.path.realpath(_folder(side.policy) / named) if isinstance(named, str) else None
        if served != os.path.realpath(side.policy):
            continue
        for name in side.parameters(file):
            if name not in declared:
                hint = suggest(name, declared, "remove it")
                raise Misuse(printable(f"`parameters.{name}` in {file} is not declared by the policy; {hint}"))


def changed_settings(old: Side, new: Side, overridden: Collection[str]) -> Iterator[str]:
    """Describe each difference between the deployment files that comparing the policies does not cover."""
    for file in sorted(old.deployments.keys() | new.deployments.keys()):
        before, after = old.deployments.get(file, {}), new.deployments.get(file, {})
        for name in sorted((before.keys() | after.keys()) - _HARMLESS_SETTINGS):
            if repr(before.get(name)) != repr(after.get(name)):
                yield f"the setting `{name}` changed in {_shown(file)}"
        for name in overridden:
            if repr(old.parameters(file).get(name)) != repr(new.parameters(file).get(name)):
                yield f"`parameters.{name}` changed in {_shown(file)}, but --set replaces it"


def _shown(file: str) -> str:
    return file or "the deployment file"


def _folder(policy: str) -> Path:
    return Path(policy) if os.path.isdir(policy) else Path(policy).parent


def _own_files(policy: str) -> list[Path]:
    folder = _folder(policy)
    return [folder / name for name in _OWN_FILES if os.path.lexists(folder / name)]


def _is_deployment_file(path: str) -> bool:
    try:
        return os.path.isfile(path) and (Path(path).name in _OWN_FILES or "policy" in _settings(path))
    except (PolicyError, Misuse):  # loading it as a policy reports the mistake
        return False


def _settings(path: str) -> dict[str, Any]:
    try:
        if ".json" in Path(path).suffix.lower():
            from policyengine.settings.jsonc import read_jsonc  # only a JSON file pays for importing the parser

            settings = read_jsonc(path).plain()
        else:
            settings = read_yaml(path, has_secrets=True).plain()
    except (PolicyError, ReadError) as error:
        finding = error.finding if isinstance(error, ReadError) else error.findings[0]
        raise Misuse(f"{path}:{finding.line}: {finding.message}") from None  # the line itself may hold a password
    if not isinstance(settings, dict):
        raise Misuse(f"{path} is no deployment file, since it is not a mapping")
    return settings
