import json
import subprocess
import sys
from pathlib import Path

import jsonschema_rs
import pytest

from policyengine import Engine, Settings
from policyengine.policy import read_yaml
from policyengine.policy.files import is_test, yaml_files

ROOT = Path(__file__).parents[2]
SCHEMAS = ROOT / "schemas"


def problems(schema, value):
    validator = jsonschema_rs.validator_for(json.loads(Path(schema).read_text()), validate_formats=True)
    return [f"{error.instance_path}: {error.message}" for error in validator.iter_errors(value)]


def test_the_schemas_are_current(tmp_path):
    subprocess.run([sys.executable, "-m", "policyengine.schemas", tmp_path], check=True)
    made, shipped = ({file.name: file.read_text() for file in folder.iterdir()} for folder in (tmp_path, SCHEMAS))
    assert made == shipped, "run: python -m policyengine.schemas schemas"


def kind(file):
    return "test" if is_test(file) else "deployment" if Path(file).stem == "policyengine" else "policy"


SHIPPED = yaml_files(str(ROOT / "policies"), lambda name: True) + [
    str(file) for file in sorted(ROOT.glob("examples/**/*.yaml")) if kind(file) != "policy" or "policy" in file.stem
]


@pytest.mark.parametrize("file", SHIPPED, ids=lambda file: str(Path(file).relative_to(ROOT)))
def test_every_shipped_file_validates(file):
    assert problems(SCHEMAS / f"{kind(file)}.schema.json", read_yaml(file).plain()) == []


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ("policy", {"version": 1, "deny": {"x": {"tools": "a", "whne": "true"}}}),
        ("test", {"tests": {"it": [{"call": "a"}]}}),
        ("test", {"tests": {"it": [{"call": "a", "expect": "allowed"}]}}),
        ("test", {"tests": {"it": [{"wait": 15}]}}),
        ("deployment", {"stor": "memory"}),
        ("deployment", {"retention": "a month"}),
        ("audit", {"event": "decision"}),
    ],
)
def test_an_editor_would_flag_a_mistake(schema, value):
    assert problems(SCHEMAS / f"{schema}.schema.json", value)


def test_the_defaults_that_an_editor_inserts_are_the_real_ones():
    schema = json.loads((SCHEMAS / "deployment.schema.json").read_text())

    def defaults(part):
        return {name: it["default"] for name, it in part["properties"].items() if "default" in it}

    written = defaults(schema) | {"proxy": defaults(schema["$defs"]["ProxySettings"])}
    assert written["retention"] == "30d"
    assert Settings.load(**written).model_dump() == Settings.load().model_dump()


def test_the_events_that_the_engine_writes_validate(bank, tmp_path):
    folder = bank(
        """
        version: 1
        budgets: {schema_tokens: "session.user == 'ben' ? 1 : 8000"}
        defer: {erring: {tools: pay, when: facts.risk > 1, mode: always}}
        state: {failing: {tools: balance, value: result.missing}}
        """,
        "more.yaml",
    )
    log, handlers = tmp_path / "audit.jsonl", {"balance": lambda: 5, "pay": lambda amount: 1 / (amount - 2)}
    with Engine.load(folder, handlers=handlers, store="memory", audit=log) as engine:
        engine.session(user="ben").tools()
        session = engine.session(user="ana", scopes=["pay"], facts={"risk": 9})
        session.call("tool_search", {"query": "statement"})
        session.call("balance")
        session.call("nothing")
        *_, yes, no, never = [session.call("pay", {"amount": n}) for n in (9, 9, 13, 14, 2, 100, 101, 102)]
        engine.approvals.approve(yes.approval, "ben")
        engine.approvals.reject(no.approval, "ben")
        engine.approvals.withdraw(never.approval)
        assert [session.resume(it.approval).status for it in (yes, no, never)] == ["ok", "denied", "denied"]
        engine.keys.resolve(engine.keys.unknown()[0].key, happened=True, by="ben")
        engine.set_tools([{"name": "pay"}])
    events = [json.loads(line) for line in log.read_text().splitlines()]
    assert [problem for event in events for problem in problems(SCHEMAS / "audit.schema.json", event)] == []
