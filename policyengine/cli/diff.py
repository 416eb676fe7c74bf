"""`policyengine diff`: what a change to a policy newly permits."""

from __future__ import annotations

import argparse
import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from textwrap import wrap
from typing import Any, NamedTuple

from policyengine._text import listing, printable
from policyengine.authoring.diff import ASSUMPTIONS, ToolDiff, diff
from policyengine.cli import Misuse
from policyengine.cli.options import add_format, add_tools, policy_paths, read_parameters, read_tools
from policyengine.cli.revision import Checkout
from policyengine.cli.session import add_now
from policyengine.errors import PolicyEngineError, PolicyError
from policyengine.policy import Policy, input_paths, load, read_yaml
from policyengine.policy.source import ReadError

_WORST_FIRST = ("looser", "unknown", "not_compared", "proved", "unchanged")
_MAX_EXTENDERS = 16  # tried in the search for a base's example; each costs one comparison
# Settings that are compared through the loaded policy, or that cannot change what a call may do.
_HARMLESS_SETTINGS = {"policy", "parameters", "$schema", "audit", "audit_key", "metrics", "watch"}
_HARMLESS_SETTINGS |= {"search", "search_model", "store_pool", "store_timeout"}


class _Side(NamedTuple):
    """OLD or NEW: a policy's path, and what its deployment file sets."""

    policy: str
    parameters: dict[str, Any]
    settings: dict[str, Any] | None  # None unless it is a deployment file


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    parser.usage = "%(prog)s [options] OLD NEW\n       %(prog)s [options] --since REV PATH"
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a policy file or folder, or a deployment file")
    parser.add_argument("--since", metavar="REV", help="take OLD from this git revision of PATH")
    add_tools(parser)
    parser.add_argument(
        "--set", action="append", default=[], metavar="NAME=VALUE", help="a parameter's value on both sides; repeatable"
    )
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
            lines = ["### This change could not be compared", "", *_code_block(str(error).splitlines())]
            print(*map(printable, lines), sep="\n")
        raise Misuse(str(error)) from None
    if options.format == "json":
        print(json.dumps({"tools": [verdict.to_json() for verdict in verdicts], "assumes": ASSUMPTIONS}, indent=2))
    else:
        print(*map(printable, (_markdown if options.format == "markdown" else _text)(verdicts)), sep="\n")
    return 0 if all(verdict.passes for verdict in verdicts) else 1


def _verdicts(options: argparse.Namespace) -> list[ToolDiff]:
    if len(options.paths) != (1 if options.since else 2):
        raise Misuse("give OLD and NEW, or --since REV and one PATH")
    if not options.since:
        return _compare(_read_side(options.paths[0], options), _read_side(options.paths[1], options), options)
    with TemporaryDirectory() as folder:
        checkout = Checkout(options.since, options.paths[0], Path(folder))
        try:
            old = _read_side(str(checkout.path), options)
            checkout.check_holds(old.policy)  # before its files are read for the other paths
            for path in input_paths(old.policy):
                checkout.check_holds(path)
            return _compare(old, _read_side(options.paths[0], options), options)
        except PolicyError as error:
            raise Misuse(checkout.without_folder(str(error))) from None


def _read_side(path: str, options: argparse.Namespace) -> _Side:
    settings = _deployment_settings(path)
    given = argparse.Namespace(config=None if settings is None else path, set=options.set)
    [policy] = policy_paths(given, [path] if settings is None else [])
    return _Side(policy, read_parameters(given), settings)


def _deployment_settings(path: str) -> dict[str, Any] | None:
    """Return a deployment file's settings as they are written, or None if the path is not such a file."""
    try:
        settings = _read(path) if Path(path).is_file() else {}
    except (PolicyError, ReadError):  # loading it as a policy reports the mistake
        return None
    return settings if isinstance(settings, dict) and "policy" in settings else None


def _read(path: str) -> Any:
    if ".json" not in Path(path).suffix.lower():
        return read_yaml(path).plain()
    from policyengine.settings.jsonc import read_jsonc  # only a JSON file pays for importing the parser

    return read_jsonc(path).plain()


def _compare(old: _Side, new: _Side, options: argparse.Namespace) -> list[ToolDiff]:
    """Compare the policies. If a base fails with no example, look for one as various extenders would load it."""
    tools = read_tools(options)

    def load_both(extender: str | None, values: dict[str, Any]) -> list[Policy]:
        return [
            load(side.policy, tools, parameters=side.parameters | values, alone=True, extender=extender)
            for side in (old, new)
        ]

    policies = load_both(None, {})
    if not any(policy.tools for policy in policies):
        raise Misuse("there are no tools to compare; give the policy a `catalog`, or pass --tools FILE")
    verdicts = diff(*policies, now=options.now, other_changes=_changed_settings(old, new))
    if all(verdict.passes for verdict in verdicts) or not all(policy.is_base for policy in policies):
        return verdicts
    found = {verdict.name: verdict for verdict in verdicts if verdict.example}
    for extender, values in islice(_extenders(policies, given=new.parameters), _MAX_EXTENDERS):
        if found:
            break
        with suppress(PolicyError):  # one side does not accept the value
            for verdict in diff(*load_both(extender, values), now=options.now):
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


def _changed_settings(old: _Side, new: _Side) -> list[str]:
    if old.settings is None or new.settings is None:
        is_same = repr(_parameters_beside(old.policy)) == repr(_parameters_beside(new.policy))
        return [] if is_same else ["`parameters` changed in the folder's deployment file; compare that file instead"]
    names = sorted((old.settings.keys() | new.settings.keys()) - _HARMLESS_SETTINGS)
    return [f"the setting `{name}` changed" for name in names if old.settings.get(name) != new.settings.get(name)]


def _parameters_beside(policy: str) -> list[Any]:
    """Return what the deployment files in a policy's folder set as `parameters`."""
    files = sorted(Path(policy).glob("policyengine.*"))
    return [given for file in files if (given := (_deployment_settings(str(file)) or {}).get("parameters"))]


def _summary(verdicts: list[ToolDiff]) -> str:
    counts: Counter[str] = Counter(verdict.verdict for verdict in verdicts)
    return ", ".join(f"{counts[verdict]} {verdict}" for verdict in _WORST_FIRST if verdict in counts)


def _failing(verdicts: list[ToolDiff]) -> list[tuple[ToolDiff, list[str]]]:
    """Return the verdicts that fail the check, worst first, each with all the tools that have that same one."""
    groups: dict[Any, list[ToolDiff]] = {}
    for verdict in sorted(verdicts, key=lambda verdict: _WORST_FIRST.index(verdict.verdict)):
        if not verdict.passes:
            groups.setdefault(verdict.name if verdict.example else (verdict.verdict, verdict.reason), []).append(
                verdict
            )
    return [(group[0], [verdict.name for verdict in group]) for group in groups.values()]


def _details(verdict: ToolDiff) -> Iterator[str]:
    if verdict.example:
        yield f"old: {verdict.old}"
        yield f"new: {verdict.new}"
        yield f"call: {verdict.example.command_line(verdict.name)}"
        yield from verdict.example.other_assumptions()
    if verdict.reason:
        yield f"note: {verdict.reason}" if verdict.example else verdict.reason


def _text(verdicts: list[ToolDiff]) -> Iterator[str]:
    for verdict, names in _failing(verdicts):
        yield f"{verdict.verdict}: {', '.join(names)}"
        yield from (f"  {line}" for line in _details(verdict))
    if proved := [verdict.name for verdict in verdicts if verdict.verdict == "proved"]:
        yield f"proved: {listing(proved)}"
    yield _summary(verdicts)
    yield from wrap(ASSUMPTIONS, 120)


def _markdown(verdicts: list[ToolDiff]) -> Iterator[str]:
    """Text from policies and catalogs stays inside code blocks, so it cannot mention anyone or embed anything."""
    failing = _failing(verdicts)
    yield "### This change may permit more than before" if failing else "### This change permits nothing new"
    yield from ("", f"Tools: {_summary(verdicts)}.", "")
    for verdict, names in failing:
        yield from _code_block([f"{verdict.verdict}: {', '.join(names)}", *(f"  {line}" for line in _details(verdict))])
    yield f"<sub>{ASSUMPTIONS}</sub>"


def _code_block(lines: list[str]) -> list[str]:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", "".join(lines)))])
    return [f"{fence}text", *lines, fence, ""]
