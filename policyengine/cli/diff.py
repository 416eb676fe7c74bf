"""`policyengine diff`: what a change to a policy newly permits."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from policyengine.authoring.diff import ToolDiff, diff
from policyengine.cli import Misuse
from policyengine.cli.diff_report import FORMATS, error_as_markdown
from policyengine.cli.options import add_format, add_parameters, add_tools, read_overrides
from policyengine.cli.revision import Checkout
from policyengine.cli.session import add_now
from policyengine.cli.sides import GIVEN, Side, changed_settings, check_own_parameters, read_old_side, read_side
from policyengine.errors import PolicyEngineError, PolicyError
from policyengine.policy import Policy, declared_parameters, load, parameters_by_policy

_MAX_EXTENDERS = 16  # tried in the search for a base's example; each costs one comparison


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    parser.usage = "%(prog)s [options] OLD NEW\n       %(prog)s [options] --since REV PATH"
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a policy file or folder, or a deployment file")
    parser.add_argument("--since", metavar="REV", help="take OLD from this git revision of PATH")
    add_tools(parser)
    add_parameters(parser)
    add_now(parser)
    add_format(parser, "markdown")


def run(options: argparse.Namespace) -> int:
    """Print each tool's verdict. Returns 0 if every one is `unchanged` or `proved`, and otherwise 1.

    Any error exits with 2. It is in the report too, so that no earlier report of a pass is left standing.
    """
    try:
        verdicts = _verdicts(options)
    except PolicyEngineError as error:
        if options.format == "json":
            print(json.dumps({"error": str(error)}, indent=2))
        elif options.format == "markdown":
            print(error_as_markdown(str(error)))
        raise Misuse(str(error)) from None
    print(FORMATS[options.format](verdicts))
    return 0 if all(verdict.passes for verdict in verdicts) else 1


def _verdicts(options: argparse.Namespace) -> list[ToolDiff]:
    if len(options.paths) != (1 if options.since else 2):
        raise Misuse("give OLD and NEW, or --since REV and one PATH")
    new = read_side(options.paths[-1], options)
    if not options.since:
        return _compare(read_side(options.paths[0], options), new, options)
    with TemporaryDirectory() as folder:
        checkout = Checkout(options.since, options.paths[0], Path(folder))
        try:
            return _compare(read_old_side(checkout, options), new, options)
        except PolicyEngineError as error:
            raise Misuse(checkout.without_folder(str(error))) from None


def _compare(old: Side, new: Side, options: argparse.Namespace) -> list[ToolDiff]:
    """Compare the sides as given. If that passes, try the parameters of their folders' own deployment files."""
    sides = [old, new]
    overrides = read_overrides(options)
    other_changes = list(changed_settings(old, new, overrides))
    verdicts = _compare_policies(sides, [side.values(GIVEN, overrides) for side in sides], other_changes, options.now)
    for file in sorted((old.deployments.keys() | new.deployments.keys()) - {GIVEN}):
        if all(verdict.passes for verdict in verdicts) and any(side.parameters(file) for side in sides):
            declared = declared_parameters(old.policy) | declared_parameters(new.policy)
            check_own_parameters(new, declared)
            written = [side.values(file, overrides) for side in sides]  # some may be for other policies
            values = [{name: each[name] for name in each.keys() & declared} for each in written]
            note = f"with the `parameters` of {file}"
            verdicts = [
                verdict if verdict.passes else replace(verdict, reason=f"{verdict.reason}, {note}".removeprefix(", "))
                for verdict in _compare_policies(sides, values, [], options.now)
            ]
    return verdicts


def _compare_policies(
    sides: list[Side], given: list[dict[str, Any]], other_changes: list[str], now: datetime | None
) -> list[ToolDiff]:
    """Compare the policies. If a base fails with no example, look for one as various extenders would load it."""
    paths = [side.policy for side in sides]
    parameters = [parameters_by_policy(paths, values)[path] for path, values in zip(paths, given, strict=True)]

    def load_both(extender: str | None, values: dict[str, Any]) -> list[Policy]:
        return [
            load(side.policy, side.tools, parameters=own | values, alone=True, extender=extender)
            for side, own in zip(sides, parameters, strict=True)
        ]

    policies = load_both(None, {})
    verdicts = diff(*policies, now=now, other_changes=other_changes)
    if not verdicts:
        raise Misuse("there are no tools to compare; give the policy a `catalog`, or pass --tools FILE")
    if all(verdict.passes for verdict in verdicts) or not all(policy.is_base for policy in policies):
        return verdicts
    found = {verdict.name: verdict for verdict in verdicts if verdict.example}
    for extender, values in islice(_extenders(policies, given=parameters[-1]), _MAX_EXTENDERS):
        if found:
            break
        with suppress(PolicyError):  # one side does not accept the value
            for verdict in diff(*load_both(extender, values), now=now):
                if verdict.example:
                    example = replace(verdict.example, extender=extender, parameters=values)
                    found[verdict.name] = replace(verdict, example=example)
    return [found.get(verdict.name, verdict) for verdict in verdicts]


def _extenders(bases: list[Policy], given: dict[str, Any]) -> Iterator[tuple[str | None, dict[str, Any]]]:
    """Yield each policy that an exception names, then each listed or extreme value of a parameter that is not given."""
    documents = [base.checked.document for base in bases]
    exceptions = [exception for document in documents for exception in document.rules["exceptions"]]
    for name in sorted({item.value for exception in exceptions for item in exception["policies"] or ()}):
        yield name, {}
    for name, definition in documents[-1].groups["parameters"].items():
        schema = definition.value.schema
        values = [True, False] if schema.get("type") == "boolean" else [*schema.get("enum", ())]
        values += [schema[bound] for bound in ("maximum", "minimum") if bound in schema]
        if name not in given:
            yield from ((None, {name: value}) for value in values if value != schema.get("default"))
