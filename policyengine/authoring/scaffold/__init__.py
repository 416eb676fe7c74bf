"""The text of a starter policy and its tests, fitted to a catalog."""

from __future__ import annotations

import glob
import re
import sys
from collections.abc import Collection, Iterable
from importlib.resources import files
from string import Template
from typing import Any

import yaml

from policyengine.authoring.scaffold.guesses import only_reads, sample_call
from policyengine.catalog import Catalog


class _Template(Template):
    delimiter = "%"  # policies use `$` themselves


def read(name: str) -> str:
    return files(__name__).joinpath(name).read_text("utf-8")


def starter(name: str, catalog: Catalog, example: bool, silenced: Iterable[str] = ()) -> dict[str, str]:
    """Each file's name and text. `example` is for the starter's own tools; `silenced` are warnings' codes."""
    values = {
        "name": _yaml(name),
        "unlisted": _unused("no_such_tool", catalog.tools),
        "silenced": "".join(f"# policyengine: ignore-file[{code}]\n" for code in sorted(silenced)),
    }
    scopes = []
    for kind in "read", "write":
        tools = [tool for tool in catalog.tools.values() if only_reads(tool) == (kind == "read")]
        if tools:
            scopes.append(f"tools:{kind}")
            values[f"{kind}s"] = _unused(f"{kind}s", catalog.tools)
            values[f"{kind}_tools"] = "".join(f"\n      - {_yaml(glob.escape(tool.name))}" for tool in tools)
        if call := sample_call(tools):
            values[kind], values[f"{kind}_args"] = _yaml(call[0].name), _yaml(call[1])
    values["scopes"] = f"[{', '.join(scopes)}]"
    wanted = {*values, "example"} if example else set(values)
    return {file: _fill(read(f"{file}.in"), values, wanted) for file in ("policy.yaml", "policy_test.yaml")}


def _fill(template: str, values: dict[str, str], wanted: set[str]) -> str:
    """A line `#if NAME` begins a part that is kept only if NAME is wanted. It ends at the next `#if` or at `#end`."""
    first, *rest = re.split(r"(?m)^#(?:if (\w+)|end)\n", template)
    kept = [part for name, part in zip(rest[::2], rest[1::2], strict=True) if name is None or name in wanted]
    return _Template("".join([first, *kept])).substitute(values)


def _unused(name: str, taken: Collection[str]) -> str:
    while name in taken:
        name += "_"
    return name


class _Dumper(yaml.SafeDumper):
    def represent_text(self, text: str) -> yaml.ScalarNode:
        """PyYAML quotes by YAML 1.1, which takes `1e3` for text, so all but plain names are quoted here."""
        plain = re.fullmatch(r"[A-Za-z_][\w./-]*", text, re.ASCII)
        return self.represent_scalar("tag:yaml.org,2002:str", text, None if plain else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


def _yaml(value: Any) -> str:
    """A value on one line."""
    listed = yaml.dump(
        [value], Dumper=_Dumper, default_flow_style=True, width=sys.maxsize, allow_unicode=True, sort_keys=False
    )
    return listed.strip()[1:-1]
