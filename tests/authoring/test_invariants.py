"""`invariants` in test files. What the solver can prove is tested in tests/diff."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import jsonschema_rs
import pytest

from policyengine.policy import read_yaml
from tests.conftest import ROOT
from tests.replay.shop import write_policy

TEST = "tests: {small: [{call: refund, args: {order: A, amount: 1}, expect: ok}]}\n"


def invariant(when="args.amount > 100", expect="[pending, denied]", tools="refund"):
    return f"invariants:\n  large refunds wait: {{tools: {tools}, when: '{when}', expect: {expect}}}\n"


@pytest.fixture
def shop(tmp_path):
    def write(text):
        (tmp_path / "policy_test.yaml").write_text(text)
        return write_policy(tmp_path, "approve: {large: {tools: refund, when: args.amount > 100}}\n")

    return write


@pytest.mark.parametrize("text", [invariant(), invariant(expect="pending"), TEST + invariant()])
def test_a_proved_invariant_passes_and_fits_the_editor_schema(cli, shop, tmp_path, text):
    assert cli("test", shop(text)).code == 0
    schema = json.loads((ROOT / "schemas/test.schema.json").read_text())
    assert jsonschema_rs.is_valid(schema, read_yaml(tmp_path / "policy_test.yaml").plain())
    assert not jsonschema_rs.is_valid(schema, {"version": 1})


@pytest.mark.parametrize(
    ("when", "actual", "detail"),
    [
        ("args.amount >= 100", "refuted", "100"),
        ("args.amount > 100 && args.amount < 50", "vacuous", "when"),
        ("args.amont > 100", "not checked", "policy_test.yaml:3:"),
    ],
)
def test_any_other_result_fails_in_every_format(cli, shop, tmp_path, when, actual, detail):
    policy = shop(TEST + invariant(when))
    code, out, _ = cli("test", policy, "--junit", tmp_path / "junit.xml")
    assert (code, "1 passed, 1 failed" in out) == (1, True)
    assert f":3:3 (invariant)\n  expected: every matching call is pending or denied\n  actual:   {actual}\n    " in out
    [failure] = ElementTree.parse(tmp_path / "junit.xml").iter("failure")
    assert actual in failure.get("message") and detail in failure.text
    failure = json.loads(cli("test", policy, "--format", "json").out)["tests"][1]["failure"]
    assert failure["actual"] == actual and detail in failure["detail"]


@pytest.mark.parametrize(
    ("text", "code"),
    [
        (invariant(tools="refnd"), "unknown-tool"),
        (invariant(tools="[]"), "no-expectation"),
        (invariant(expect="[ok, pending, denied]"), "no-expectation"),
        (invariant(expect="[]"), "no-expectation"),
        (invariant(expect="allowed"), "bad-value"),
        (invariant(when="args.amount >"), "cel-syntax"),
        ("invariants: {one: {tools: refund}}", "missing-key"),
        ("invariants: {one: {tools: refund, expect: ok, whn: x}}", "unknown-key"),
        ("invariants: {one: [refund]}", "bad-value"),
        ("invariants: {}", "no-tests"),
        ("invariant: {one: {tools: refund, expect: ok}}", "unknown-key"),
    ],
)
def test_a_malformed_invariant_is_a_finding(cli, shop, text, code):
    assert [finding["code"] for finding in json.loads(cli("test", shop(text), "--format", "json").out)["findings"]] == [
        code
    ]


def test_only_invariants_need_the_solver(shop):
    program = "import sys; sys.modules['z3'] = None; from policyengine.cli import main; sys.exit(main())"

    def run(text):
        return subprocess.run([sys.executable, "-c", program, "test", shop(text)], capture_output=True, text=True)

    assert run(TEST).returncode == 0
    done = run(TEST + invariant())
    assert (done.returncode, "1 passed, 1 failed" in done.stdout, "[diff]" in done.stdout) == (1, True, True)


@pytest.mark.parametrize(("now", "code"), [("2026-01-31T00:00:00Z", 1), ("2026-02-01T00:00:00Z", 0)])
def test_an_invariant_holds_from_the_files_time_with_the_files_parameters(cli, tmp_path, now, code):
    rules = """parameters: {cap: {type: number, default: 500}}
deny: {large: {tools: refund, when: args.amount > cap}}
exceptions: {trial: {rule: deny.large, until: 2026-02-01, reason: A trial.}}
"""
    (tmp_path / "policy_test.yaml").write_text(f"now: {now}\nparameters: {{cap: 100}}\n{invariant(tools='re*')}")
    assert cli("test", write_policy(tmp_path, rules)).code == code


@pytest.mark.parametrize("amount", [{"type": "number"}, {"$ref": "other.json"}], ids=["left out", "quarantined"])
def test_an_invariant_fails_if_it_covers_a_tool_that_cannot_be_checked(cli, tmp_path, amount):
    def tool(name, amount):
        return {"name": name, "inputSchema": {"properties": {"amount": amount}, "required": ["amount"]}}

    refund = tool("refund", {"type": "number"})
    folder = tmp_path / "policy"
    folder.mkdir()
    (tmp_path / "live.json").write_text(json.dumps([refund]))
    (folder / "tools.json").write_text(json.dumps([refund, tool("refund_all", amount)]))
    (folder / "policy.yaml").write_text("version: 1\nname: shop\ncatalog: tools.json\n")
    (folder / "policy_test.yaml").write_text(invariant(tools="'refund*'"))
    result = cli("test", folder, "--tools", tmp_path / "live.json")
    assert (result.code, "it covers `refund_all`" in result.out) == (1, True)
