import json
import subprocess
import sys
from pathlib import Path

import jsonschema_rs
import pytest

from policyengine.cli import main
from policyengine.policy import json_schema, read_yaml

HERE = Path(__file__).parent
TOOLS = str(HERE / "tools.json")
TYPO = "scopes:\n  a: {tools: '*'}\ndeny:\n  a:\n    tools: adjust_stock\n    when: args.detla > 10\n"


@pytest.fixture
def run(capsys):
    return lambda *words: (main(["lint", *map(str, words)]), capsys.readouterr().out)


def test_a_finding_reads_like_a_compilers(run, write):
    code, out = run(path := write(TYPO), "--tools", TOOLS)
    assert code == 1
    assert out.endswith(
        f"{path}:8:16 error[unknown-argument]: `adjust_stock` has no argument `detla`\n"
        "    8 |     when: args.detla > 10\n"
        "      |                ^^^^^ did you mean `delta`?\n\n1 error, 2 warnings\n"
    )


def test_warnings_fail_only_when_strict(run, write):
    assert [run(write(""), *flags)[0] for flags in ([], ["--strict"])] == [0, 1]


def test_each_format_carries_the_place_and_the_fix(run, write):
    path = write(TYPO, "a,b%.yaml")
    out = {name: run(path, "--tools", TOOLS, "--format", name)[1] for name in ("json", "github", "sarif")}
    message = "`adjust_stock` has no argument `detla`; did you mean `delta`?"

    place = {"file": str(path), "line": 8, "column": 16}
    assert json.loads(out["json"])[-1] == {**place, "severity": "error", "code": "unknown-argument", "message": message}
    assert f"a%2Cb%25.yaml,line=8,col=16,endColumn=21,title=unknown-argument::{message}\n" in out["github"]
    result = json.loads(out["sarif"])["runs"][0]["results"][-1]
    assert (result["ruleId"], result["level"], result["message"]["text"]) == ("unknown-argument", "error", message)
    assert result["locations"][0]["physicalLocation"]["region"] == {"startLine": 8, "startColumn": 16, "endColumn": 21}


def test_sarif_describes_each_rule_as_code_scanning_requires(run, write):
    [log] = json.loads(run(write(TYPO), "--tools", TOOLS, "--format", "sarif")[1])["runs"]
    rules = {rule["id"]: rule for rule in log["tool"]["driver"]["rules"]}

    assert rules.keys() == {result["ruleId"] for result in log["results"]}
    for rule in rules.values():
        assert all(0 < len(rule[key]["text"]) <= 1000 for key in ("shortDescription", "fullDescription", "help"))
    assert "guard the read with `has()`" in rules["unknown-argument"]["help"]["markdown"]
    assert rules["no-approval"]["defaultConfiguration"] == {"level": "warning"}


def test_a_policy_cannot_start_a_workflow_command(run, write):
    out = run(write('"x\\n::add-mask::y": 1'), "--format", "github")[1]
    assert "unknown-key" in out and "\n::add-mask" not in out


def test_tools_can_be_given_by_server(run, write, tools, tmp_path):
    (tmp_path / "hub.json").write_text(json.dumps(tools["github"]))
    path = write("deny:\n  a: {tools: [hub__delete_repo, get_stock]}")
    assert run(path, "--tools", TOOLS, "--tools", f"hub={tmp_path}/hub.json")[0] == 0
    assert run(path, "--tools", "hub=")[0] == 2
    code, out = run(path, "--tools", tmp_path / "none.json", "--format", "json")
    assert (code, json.loads(out)[0]["code"]) == (1, "bad-catalog")


def test_lint_imports_nothing_heavy():
    script = "import sys; from policyengine.cli import main; main(sys.argv[1:]); print(*sys.modules)"
    words = [sys.executable, "-c", script, "lint", HERE / "example.yaml", "--tools", TOOLS]
    modules = set(subprocess.run(words, capture_output=True, text=True, check=True).stdout.splitlines()[-1].split())
    assert "policyengine.policy" in modules
    assert not modules & {"pydantic", "structlog", "anthropic", "mcp", "policyengine.assembly"}


def test_the_editors_schema_is_current_and_agrees_with_the_loader():
    assert json.loads((HERE.parent.parent / "schemas/policy.schema.json").read_text()) == json_schema()
    validator, example = (
        jsonschema_rs.validator_for(json_schema()),
        read_yaml(HERE / "example.yaml").plain(),
    )
    assert validator.is_valid(example)
    assert not validator.is_valid({**example, "deny": {"a": {"tools": "x", "whne": "true"}}})
