"""What a policy needs from outside itself, as far as that can be told without checking it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from policyengine.errors import PolicyError
from policyengine.policy.files import policy_files, read_sources
from policyengine.policy.layers import LoadOptions, base_path, read_document
from policyengine.policy.link import link
from policyengine.policy.parse import parse
from policyengine.policy.reader import BROKEN


def catalog_files(path: str | os.PathLike[str]) -> dict[str, str]:
    """Return the files that a policy's `catalog` names, by server, whether or not they exist yet."""
    document = read_document(os.fspath(path), LoadOptions(alone=True))
    if not document.parsed_ok or document.settings["catalog"] is BROKEN:
        raise PolicyError(sorted(document.findings))
    return document.catalog_files()


def declared_parameters(path: str | os.PathLike[str]) -> set[str]:
    """Return the names of the parameters that a policy or its bases declare, leaving out what cannot be read."""
    document = read_document(os.fspath(path), LoadOptions(alone=True))
    return {name for layer in document.layers for name in layer.groups["parameters"]}


def parameters_by_policy(paths: Sequence[str], values: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """Give each of several policies the values that it declares. One that none declares goes to all, as an error."""
    if len(paths) == 1 or not values:
        return {path: dict(values) for path in paths}
    declared = {path: declared_parameters(path) for path in paths}
    unknown = values.keys() - set[str]().union(*declared.values())
    return {path: {name: values[name] for name in values if name in declared[path] | unknown} for path in paths}


def input_paths(path: str | os.PathLike[str]) -> list[str]:
    """Return the absolute paths of a policy, its bases and their catalogs, whether or not they exist or are valid."""
    document = read_document(os.fspath(path), LoadOptions(alone=True))
    bases = [base for entry in document.groups["extends"].values() if (base := base_path(entry))]
    layers = [document, *(link(parse(read_sources(base))) for base in bases)]
    catalogs = [file for layer in layers for file in layer.catalog_files().values()]
    return [os.path.join(os.getcwd(), each) for each in dict.fromkeys([os.fspath(path), *bases, *catalogs])]


def files_under(paths: Iterable[str]) -> list[str]:
    """Return the files that a load would read from these paths now. Nothing is parsed."""
    files = []
    for path in paths:
        with suppress(PolicyError):
            files += policy_files(path)
    return files
