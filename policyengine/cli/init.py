"""`policyengine init`: write a starter policy with tests."""

from __future__ import annotations

import argparse
import json
import os
import shlex
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from policyengine._text import printable
from policyengine.authoring.lint import lint
from policyengine.authoring.scaffold import read, starter
from policyengine.catalog import Catalog, read_catalogs
from policyengine.cli import Misuse
from policyengine.cli.importing import add_from, import_tools
from policyengine.cli.options import add_tools, read_tools
from policyengine.errors import Finding, PolicyError
from policyengine.policy.files import policy_files
from policyengine.schemas import schema_files

CATALOG = "tools.json"
# Warnings about the tools themselves, which no policy can fix. They are shown once and then silenced.
_OF_TOOLS = ("unusable-tool", "unsearchable")
_SHOWN = 5  # of those warnings; the rest are counted


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    parser.add_argument("folder", type=Path, metavar="DIR", help="the policy's folder, which is created if necessary")
    add_tools(parser)
    add_from(parser)


def run(options: argparse.Namespace) -> int:
    """Write the starter policy, and return the exit code."""
    folder = options.folder
    given = _given_tools(options)
    catalog = Catalog.parse(json.loads(read(CATALOG)) if given is None else given)
    if not catalog.tools:
        reasons = [f"; {name}: {why}" for name, why in catalog.quarantined.items()]
        raise Misuse(printable(f"there is no usable tool{''.join(reasons[:_SHOWN])}"))
    name = _policy_name(folder)
    example = given is None
    findings = _lint(starter(name, catalog, example)["policy.yaml"], catalog)
    warnings = [finding for finding in findings if finding.code in _OF_TOOLS]
    unkeyed = any(finding.code == "no-idempotency" for finding in findings)
    files = starter(name, catalog, example, {warning.code for warning in warnings}, unkeyed)
    files |= _catalog_file(folder, given) | {f".schemas/{name}": text for name, text in schema_files().items()}
    _refuse_if_used(folder, files)
    _write(folder, files)
    _report(folder, files, warnings)
    return 0


def _given_tools(options: argparse.Namespace) -> dict[str, list[Any]] | None:
    given = read_tools(options)
    if not options.source:
        return given
    servers = given or {}
    for server, definitions in import_tools(options.source).items():
        servers.setdefault(server, []).extend(definitions)
    return servers


def _lint(policy: str, catalog: Catalog) -> list[Finding]:
    with TemporaryDirectory() as scratch:
        _write(Path(scratch), {"policy.yaml": policy, CATALOG: "[]"})
        return lint(scratch, catalog)


def _policy_name(folder: Path) -> str:
    """Name the policy for its folder. Equal names share stored records, so `policy` yields to its parent's name."""
    names = (part.strip() for part in reversed(Path(os.path.abspath(folder)).parts[1:]))
    return next((name for name in names if name.lower() not in ("", "policy", "policies")), "agent")


def _catalog_file(folder: Path, given: dict[str, list[Any]] | None) -> dict[str, str]:
    """Return a copy of the catalog, which makes the folder self-contained, unless it already has these tools."""
    if given is None:
        return {CATALOG: read(CATALOG)}
    if (folder / CATALOG).is_file() and read_catalogs([("", str(folder / CATALOG))]) == given:
        return {}
    return {CATALOG: json.dumps(given[""] if given.keys() == {""} else given, indent=2, ensure_ascii=False) + "\n"}


def _refuse_if_used(folder: Path, files: Mapping[str, str]) -> None:
    for parent in {(folder / name).parent for name in files}:
        if os.path.lexists(parent) and not parent.is_dir():
            raise Misuse(f"{parent} is not a folder, so nothing was written")
    if taken := [folder / name for name in files if os.path.lexists(folder / name)]:
        raise Misuse(f"{taken[0]} exists already, so nothing was written; choose a new folder")
    with suppress(PolicyError):  # there is no policy file in it
        if folder.is_dir() and (others := policy_files(str(folder))):
            raise Misuse(
                f"{others[0]} would be read as part of the policy; choose a new folder, such as {folder / 'policy'}"
            )


def _write(folder: Path, files: Mapping[str, str]) -> None:
    try:
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            # A lone surrogate in a catalog is written as the JSON escape that it came from.
            with open(folder / name, "x", encoding="utf-8", errors="backslashreplace") as file:
                file.write(text)
    except OSError as error:
        raise Misuse(f"cannot write {error.filename or folder}: {error.strerror}") from None


def _report(folder: Path, files: Mapping[str, str], warnings: list[Finding]) -> None:
    for warning in warnings[:_SHOWN]:
        print(printable(f"warning: {warning.message}"))
    if warnings:
        more = f"There are {len(warnings) - _SHOWN} more. " if len(warnings) > _SHOWN else ""
        print(f"{more}A comment at the top of policy.yaml stops `lint` from repeating warnings of these kinds.\n")
    place = printable(shlex.quote(str(folder)))
    print(f"Wrote {', '.join(name for name in files if '/' not in name)} and editors' schemas in {place}.")
    print("Check `categories` in policy.yaml: reads run at once, and writes wait for a person. Then run:")
    print(f"  policyengine lint --strict {place}\n  policyengine test {place}")
