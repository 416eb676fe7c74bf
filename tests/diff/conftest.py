import json
from datetime import UTC, datetime
from itertools import count

import pytest

from policyengine.authoring.diff import diff
from policyengine.cli import main
from policyengine.policy import load

NOW = datetime(2026, 1, 5, 12, tzinfo=UTC)
ARGUMENTS = {
    "x": {"type": "number"},
    "i": {"type": "integer"},
    "s": {"type": "string"},
    "xs": {"type": "array", "items": {"type": "number"}},
    "options": {"type": "object", "properties": {"force": {"type": "boolean"}}, "required": ["force"]},
    "note": {"type": "string"},
}


@pytest.fixture
def cli(capsys):
    def run(*words):
        return main([str(word) for word in words]), *capsys.readouterr()

    return run


@pytest.fixture
def write(tmp_path):
    """Writes a policy for the tools `pay` and `read`, and gives its path. `arguments` replaces parts of the schema."""
    numbers = count()

    def write(rules, arguments=None, head="name: p\nscopes: {all: {tools: '*', granted: true}}"):
        folder = tmp_path / f"policy-{next(numbers)}"
        folder.mkdir()
        schema = {"type": "object", "properties": ARGUMENTS | (arguments or {}), "required": list(ARGUMENTS)[:-1]}
        tools = [{"name": name, "inputSchema": schema} for name in ("pay", "read")]
        (folder / "tools.json").write_text(json.dumps(tools))
        (folder / "policy.yaml").write_text(f"version: 1\ncatalog: tools.json\n{head}\n{rules}\n", encoding="utf-8")
        return folder

    return write


@pytest.fixture
def compare(write):
    """Gives the verdict on one tool, for two policies given as rules or as paths."""

    def compare(old, new, tool="pay"):
        policies = [load(write(side) if isinstance(side, str) else side) for side in (old, new)]
        return {verdict.name: verdict for verdict in diff(*policies, now=NOW)}[tool]

    return compare
