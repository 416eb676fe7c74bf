"""Reads a policy and the bases that it extends, and links each one on its own. Each of them is a layer."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import Struct, field
from msgspec.structs import replace

from policyengine._text import listing, suggest
from policyengine.errors import Finding, PolicyError
from policyengine.policy.files import policy_files, read_sources
from policyengine.policy.link import Document, link
from policyengine.policy.parameters import missing_parameters, unknown_parameter
from policyengine.policy.parse import Definition, ParsedFile, parse
from policyengine.policy.reader import BROKEN
from policyengine.policy.source import Node, Source

# The top-level keys that a base may not have, and the fix for each.
_NOT_IN_BASES = {
    "scopes": "a base only restricts: grant scopes in each policy that extends it",
    "extends": "let each policy extend both bases",
    **dict.fromkeys(["idempotency", "defer", "budgets", "visibility"], "move it to the policies that extend this one"),
}
_BASE_NAME = re.compile(r"[A-Za-z0-9][\w-]*", re.ASCII)  # it starts the names of rules, such as `security/deny.leak`

IMPLICIT_SCOPE = "everyone"  # a base that runs alone grants it for every tool
_IMPLICIT_FILE = f"version: 1\nscopes: {{{IMPLICIT_SCOPE}: {{tools: '*', granted: true}}}}"


class LoadOptions(Struct, frozen=True):
    """What a load takes besides the files and the tools. A reload uses the same."""

    parameters: Mapping[str, Any] = field(default_factory=dict)  # the `parameters` setting
    alone: bool = False  # a base may be loaded, as a policy with every tool in scope
    extender: str | None = None  # the policy whose exceptions a base that runs alone applies


def read_document(path: str, options: LoadOptions) -> Document:
    """Parse and link a policy and its bases. Mistakes become findings, and are never raised."""
    files = _without_bases(parse(read_sources(path)))
    findings: list[Finding] = []
    if _is_base(files):
        files = [*_as_base(files, findings), *parse([Source("(implicit scope)", _IMPLICIT_FILE)])]
    document = link(files, options.parameters)
    if not document.parsed_ok:
        return replace(document, findings=(*document.findings, *findings))

    if document.is_base and not options.alone:
        message = "a base cannot run on its own, since it only restricts the policies that extend it"
        findings.append(document.headings["base"].finding("bad-base", message, "load a policy that `extends` it"))
    entries = document.groups["extends"].values()
    bases = [base for entry in entries if (base := _read_base(entry, document, options, findings))]
    findings += missing_parameters(document.groups["parameters"], set(options.parameters))
    findings += _names_of_bases(document)
    if len(bases) == len(entries):  # or else the base that could not be read may declare them
        findings += _undeclared(options.parameters, document, bases)
    return replace(
        document,
        bases=tuple(sorted(bases, key=lambda base: base.layer)),
        extender=options.extender,
        findings=(*document.findings, *findings),
    )


def base_path(entry: Definition) -> str | None:
    """Return the path that an entry under `extends` names, in its shortest form."""
    if entry.value is BROKEN or not isinstance(entry.value["policy"], str):
        return None
    path = os.path.join(os.path.dirname(entry.key.source.file), entry.value["policy"])
    if "\0" in path:
        return path
    shortest = os.path.normpath(path)
    return shortest if os.path.realpath(shortest) == os.path.realpath(path) else path  # `..` may follow a link


def _without_bases(files: list[ParsedFile]) -> list[ParsedFile]:
    """Leave out the files of any base that is kept inside the policy's own folder.

    Only a file that stays can name such a base, so every file that is left out is then read as part of one.
    """
    staying = _outside_bases(files, named_by=files)
    return _outside_bases(files, named_by=staying)


def _outside_bases(files: list[ParsedFile], named_by: list[ParsedFile]) -> list[ParsedFile]:
    entries = [entry for file in named_by for entry in file.groups.get("extends", {}).values()]
    paths = [path for entry in entries if (path := base_path(entry)) and not _is_under(entry.key.source.file, path)]
    return [file for file in files if not any(_is_under(file.source.file, path) for path in paths)]


def _is_under(file: str, path: str) -> bool:
    return (os.path.abspath(file) + os.sep).startswith(os.path.join(os.path.abspath(path), ""))


def _is_base(files: list[ParsedFile]) -> bool:
    return any("base" in file.settings and file.settings["base"].value is True for file in files)


def _as_base(files: list[ParsedFile], findings: list[Finding]) -> Iterator[ParsedFile]:
    """Yield a base's files without the sections that it may not have, and report those."""
    for file in files:
        for key in file.headings.keys() & _NOT_IN_BASES.keys():
            findings.append(file.headings[key].finding("bad-base", f"a base may not have `{key}`", _NOT_IN_BASES[key]))
        name = file.settings.get("name")
        if name and name.value is not BROKEN and not _BASE_NAME.fullmatch(name.value):
            message = "a base's name may hold only letters, digits, `_` and `-`"
            findings.append(name.node.finding("bad-name", message, "rename it"))
        yield replace(file, groups={key: group for key, group in file.groups.items() if key not in _NOT_IN_BASES})


def _read_base(entry: Definition, extender: Document, options: LoadOptions, findings: list[Finding]) -> Document | None:
    """Link the base that an entry under `extends` names, or report why it cannot be used."""
    files = _base_files(entry, findings)
    if files is None:
        return None
    passed = _mapping(entry, "parameters")
    base = link(list(_as_base(files, findings)), options.parameters, passed)
    name = base.settings["name"]
    if name != entry.key.value:
        findings += base.findings
        if isinstance(name, str):  # its limits and state are stored under this name, so an extender cannot choose it
            message = f"this base is named `{name}`, not `{entry.key.value}`"
            findings.append(entry.key.finding("bad-base", message, f"write `{name}:`"))
        return None

    declared = base.groups["parameters"]
    findings += missing_parameters(declared, {*passed, *options.parameters}, entry.key)
    for unknown in passed.keys() - declared.keys():
        place = entry.node.at("parameters", unknown, key=True)
        findings.append(unknown_parameter(place, f"`{name}` has no parameter `{unknown}`", unknown, list(declared)))
    added = _added_tools(entry, base, findings)
    return replace(base, layer=name, extender=str(extender.settings["name"]), added=added)


def _base_files(entry: Definition, findings: list[Finding]) -> list[ParsedFile] | None:
    path = base_path(entry)
    if path is None:
        return None
    place = entry.node.value["policy"]
    try:
        policy_files(path)
    except PolicyError as error:
        message = f"there is no base at {path}: {error.findings[0].message}"
        findings.append(place.finding("bad-base", message, "correct the path, which is relative to this file"))
        return None
    files = parse(read_sources(path))
    if not all(file.parsed_ok for file in files):
        findings += [finding for file in files for finding in file.findings]
        return None
    if not _is_base(files):
        hint = "correct the path, or add `base: true` to that policy"
        findings.append(place.finding("bad-base", f"the policy at {path} is not a base", hint))
        return None
    return files


def _mapping(entry: Definition, key: str) -> dict[str, Any]:
    value = entry.value[key]
    return value if isinstance(value, dict) else {}


def _added_tools(entry: Definition, base: Document, findings: list[Finding]) -> dict[str, list[Node]]:
    """Return the names and globs that an extender adds to each open category."""
    opened = [rule.id for rule in base.rules["categories"] if rule["open"]]
    added = {}
    for category, items in _mapping(entry, "categories").items():
        place = entry.node.at("categories", category, key=True)
        if category in opened:
            added[category] = items
        elif category in base.groups["categories"]:
            message = f"the category `{category}` of `{entry.key.value}` is not open"
            findings.append(place.finding("bad-category", message, "ask its owners to add the tools, or `open: true`"))
        else:
            hint = suggest(category, opened, f"its open categories are {listing(opened) or 'none'}")
            findings.append(place.finding("bad-category", f"`{entry.key.value}` has no category `{category}`", hint))
    return added


def _names_of_bases(document: Document) -> Iterator[Finding]:
    """Report ids that start with a base's name, since what their rules store would be mixed with the base's."""
    prefixes = tuple(f"{name}/" for name in document.groups["extends"])
    if not prefixes:
        return
    for rule in document.all_rules():
        if rule.section == "scopes":  # a host chooses these names, and a base has none
            continue
        for name, place in ((rule.id, rule.key), (rule["into"] or "", rule.node.at("into"))):
            if name.startswith(prefixes):
                message = f"names that start with `{name.partition('/')[0]}/` belong to that base"
                yield place.finding("bad-name", message, "rename it")


def _undeclared(setting: Mapping[str, Any], document: Document, bases: list[Document]) -> Iterator[Finding]:
    declared = sorted({name for layer in (*bases, document) for name in layer.groups["parameters"]})
    for name in setting.keys() - declared:
        message = f"the `parameters` setting gives `{name}`, which is not declared"
        yield unknown_parameter(document.heading("parameters"), message, str(name), declared)
