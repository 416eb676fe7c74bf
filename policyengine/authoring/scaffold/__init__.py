"""Generate a starter policy and its tests for a catalog."""

from __future__ import annotations

import glob
import re
import sys
from collections.abc import Collection, Iterable
from importlib.resources import files
from string import Template
from typing import Any

import yaml

from policyengine.authoring.naming import delivers, only_reads
from policyengine.authoring.scaffold.samples import sample_call
from policyengine.catalog import Catalog


class _Template(Template):
    delimiter = "%"  # policies use `$` themselves


def read(name: str) -> str:
    """Return the text of a template."""
    return files(__name__).joinpath(name).read_text("utf-8")


def starter(
    name: str, catalog: Catalog, example: bool, silenced: Iterable[str] = (), unkeyed: bool = False
) -> dict[str, str]:
    """Return each file's name and text.

    `example` adds the rules for the example tools. `silenced` holds the codes of warnings to ignore. `unkeyed` says
    that lint warns of the writes that are deliberately left without an idempotency key.
    """
    values = {
        "name": _yaml(name),
        "unlisted": _unused("no_such_tool", catalog.tools),
        "silenced": "".join(f"# policyengine: ignore-file[{code}]\n" for code in sorted(silenced)),
    }
    reads = [tool for tool in catalog.tools.values() if only_reads(tool)]
    writes = [tool for tool in catalog.tools.values() if not only_reads(tool)]
    groups = {"read": reads, "write": writes, "send": [tool for tool in writes if delivers(tool)]}
    for kind, tools in groups.items():
        if tools:
            values[f"{kind}s"] = _unused(f"{kind}s", catalog.tools)
            values[f"{kind}_tools"] = "".join(f"\n      - {_yaml(glob.escape(tool.name))}" for tool in tools)
        if call := sample_call(tools):
            values[kind] = _yaml(call[0].name)
            values[f"{kind}_args"] = _yaml(call[1])
    values["scopes"] = f"[{', '.join(f'tools:{kind}' for kind in ('read', 'write') if groups[kind])}]"
    wanted = {*values, *(part for part, keep in (("example", example), ("unkeyed", unkeyed)) if keep)}
    return {file: _fill(read(f"{file}.in"), values, wanted) for file in ("policy.yaml", "policy_test.yaml")}


def _fill(template: str, values: dict[str, str], wanted: set[str]) -> str:
    """Fill in a template. The lines from `#if NAME` to the next `#if` or `#end` are kept only if NAME is wanted."""
    first, *rest = re.split(r"(?m)^#(?:if (\w+)|end)\n", template)
    kept = [part for name, part in zip(rest[::2], rest[1::2], strict=True) if name is None or name in wanted]
    return _Template("".join([first, *kept])).substitute(values)


def _unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Quote all but plain names. PyYAML follows YAML 1.1, and would leave `1e3` unquoted."""
        plain = re.fullmatch(r"[A-Za-z_][\w./-]*", text, re.ASCII)
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if plain else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


def _yaml(value: Any) -> str:
    """Return a value as YAML on one line."""
    listed = yaml.dump(
        [value], Dumper=_Dumper, default_flow_style=True, width=sys.maxsize, allow_unicode=True, sort_keys=False
    )
    return listed.strip()[1:-1]
