"""Options that several commands share."""

from __future__ import annotations

import argparse
import os
from collections.abc import Sequence
from typing import Any

from policyengine.catalog import read_catalogs
from policyengine.cli import Misuse


def add_policy(parser: argparse.ArgumentParser) -> None:
    """Add `options.policy`, a path, and `options.tools`, which `read_tools` reads."""
    parser.add_argument("policy", metavar="POLICY", help="a policy file or folder")
    add_tools(parser)


def add_tools(parser: argparse.ArgumentParser) -> None:
    """Add `--tools`, which `read_tools` reads."""
    parser.add_argument(
        "--tools",
        action="append",
        default=[],
        metavar="[SERVER=]FILE",
        help="tool definitions as JSON; repeat it for each server (default: the policy's catalog)",
    )


def add_parameters(parser: argparse.ArgumentParser) -> None:
    """Add `--config` and `--set`, which `read_parameters` reads."""
    parser.add_argument("--config", metavar="FILE", help="a deployment file whose `parameters` to use")
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="a parameter's value, as text or JSON; overrides --config; repeatable",
    )


def add_format(parser: argparse.ArgumentParser, *extra: str) -> None:
    """Add `--format`, with these choices besides text and JSON."""
    parser.add_argument("--format", choices=["text", "json", *extra], default="text", help="(default: text)")


def read_tools(options: argparse.Namespace) -> dict[str, list[Any]] | None:
    """Return the definitions that `--tools` names, by server, or None if it was not given."""
    return read_catalogs(map(_server_and_file, options.tools)) if options.tools else None


def read_parameters(options: argparse.Namespace) -> dict[str, Any]:
    """Return the parameter values of `--config` and `--set`."""
    return dict(_read_setting(options.config, "parameters", dict) or {}) | read_overrides(options)


def read_overrides(options: argparse.Namespace) -> dict[str, str]:
    """Return the parameter values of `--set`, still as text."""
    parameters = {}
    for item in options.set:
        name, equals, value = item.partition("=")
        if not name or not equals:
            raise Misuse(f"--set {item!r} must be NAME=VALUE, such as --set max_refund=500")
        parameters[name] = value
    return parameters


def policy_paths(options: argparse.Namespace, named: Sequence[str]) -> list[str]:
    """Return the policies named on the command line, or else the `policy` of the `--config` file."""
    if named:
        return list(named)
    path = _read_setting(options.config, "policy", str)
    if not path:
        raise Misuse("no policy is named: give POLICY, or --config with a deployment file that sets `policy`")
    return [os.path.join(os.path.dirname(options.config), os.path.expanduser(path))]


def _read_setting(config: str | None, name: str, kind: type) -> Any:
    """Read one setting of a deployment file, so that CI needs none of the variables that the others use."""
    if config is None:
        return None
    from policyengine.settings import Settings  # without --config, `lint` need not import Pydantic
    from policyengine.settings.file import DeploymentFile

    file = DeploymentFile(config)
    value = file.values(overridden=Settings.model_fields.keys() - {name}).get(name)
    if value is not None and not isinstance(value, kind):
        raise file.error((name,), "expected a mapping" if kind is dict else "expected a path")
    return value


def _server_and_file(item: str) -> tuple[str, str]:
    server, _, file = item.partition("=") if "=" in item and not os.path.exists(item) else ("", "", item)
    if not file:
        raise Misuse(f"--tools {item!r} names no file; write --tools FILE or --tools SERVER=FILE")
    return server, file
