"""Which files make up a policy and its catalog."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import Any

from policyengine.catalog import by_server, read_definitions
from policyengine.policy.source import Mistake, Source

_SUFFIXES = (".yaml", ".yml")


def policy_files(path: str) -> list[str]:
    if not os.path.exists(path):
        raise Mistake(
            Source(path).finding("no-policy", "there is no such file or folder", "`policyengine init` writes one")
        )
    if not os.path.isdir(path):
        return [path]
    try:
        files = list(_walk(path, set()))
    except OSError as error:  # a folder that is passed over could hold the deny rules
        raise Mistake(Source(error.filename).finding("unreadable", f"cannot list it: {error.strerror}")) from None
    if not files:
        raise Mistake(Source(path).finding("no-policy", "the folder has no policy file", "add a *.yaml file"))
    return files


def _walk(folder: str, seen: set[str]) -> Iterator[str]:
    """Links are followed, as a ConfigMap needs, and whatever they lead to is visited once."""
    seen.add(os.path.realpath(folder))
    for name in sorted(os.listdir(folder)):
        path = os.path.join(folder, name)
        if name.startswith(".") or (real := os.path.realpath(path)) in seen:
            continue
        if os.path.isdir(path):
            yield from _walk(path, seen)
        elif _is_policy(name):
            seen.add(real)
            yield path


def _is_policy(name: str) -> bool:
    stem, suffix = os.path.splitext(name)
    return suffix.lower() in _SUFFIXES and stem != "policyengine" and not stem.endswith("_test")


def read_catalogs(files: Iterable[tuple[str, str]]) -> dict[str, list[Any]]:
    """The definitions in (server, file) pairs, by server. A file that names its own servers keeps them."""
    servers: dict[str, list[Any]] = {}
    for server, file in files:
        for own, definitions in by_server(read_definitions(file)).items():
            servers.setdefault(own or server, []).extend(definitions)
    return servers
