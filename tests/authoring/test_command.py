import json
import os
from pathlib import Path
from shutil import copytree
from xml.etree import ElementTree

import pytest

GOOD = "tests:\n  reading: [{call: balance, expect: ok}]\n"
MIXED = GOOD + "  paying:\n    - call: pay\n      args: {amount: 1}\n      expect: ok\n"


def test_a_failure_shows_its_place_and_both_sides_and_the_rules_left_over(cli, bank):
    code, out, _ = cli("test", bank(MIXED))
    assert code == 1
    assert out.startswith("Not exercised:\n  defer.in-trouble\n  defer.rare\n  scopes.pay\n  deny.frozen\n")
    assert "FAIL paying\nbank/policy_test.yaml:6:7 (step 1)\n  expected: ok\n  actual:   denied by scopes: " in out
    assert out.endswith("1 passed, 1 failed. Rules exercised: 1 of 17 (5%).\n")


def test_a_policy_with_no_tests_fails(cli, bank):
    folder = bank(GOOD, ".hidden/old_test.yaml")
    assert [cli("test", path)[0] for path in (folder, folder / "policy.yaml")] == [1, 1]
    assert "error[no-tests]" in cli("test", folder).out
    assert "write bank/policy_test.yaml" in cli("test", folder / "policy.yaml").out


def test_coverage_under_the_threshold_fails(cli, bank):
    folder = bank(GOOD)
    assert cli("test", folder, "--min-coverage", "5%").code == 0
    code, out, _ = cli("test", folder, "--min-coverage", "6")
    assert (code, out.endswith("Coverage is under 6%.\n")) == (1, True)


@pytest.mark.parametrize("threshold", ["0.9", "1", "101", "nan", "all"])
def test_a_threshold_that_is_not_a_percentage_is_misuse(cli, bank, threshold):
    with pytest.raises(SystemExit, match="2"):
        cli("test", bank(GOOD), "--min-coverage", threshold)


def test_tests_are_chosen_by_file_and_by_name(cli, bank):
    bank(MIXED)
    folder = bank(GOOD, "more/other_test.yaml")
    assert "2 passed, 1 failed" in cli("test", folder).out
    assert "1 passed, 1 failed" in cli("test", folder / "policy.yaml").out
    assert "1 passed." in cli("test", folder, folder / "more", folder / "more/other_test.yaml").out
    assert cli("test", folder, "-vk", "READ").out.startswith("ok   reading\nok   reading\n")
    assert cli("test", folder, "-k", "nothing").code == 2
    assert cli("test", folder, "missing_test.yaml").code == 1
    assert "name the policy first" in cli("test", folder / "policy_test.yaml").err


def test_json_holds_results_and_coverage_or_the_findings(cli, bank):
    report = json.loads(cli("test", bank(MIXED), "--format", "json").out)
    reading, paying = report["tests"]
    assert (report["passed"], reading["exercised"], paying["line"]) == (False, ["scopes.read"], 3)
    assert (paying["failure"]["line"], paying["failure"]["expected"]) == (6, "ok")
    assert (report["coverage"]["rules"], len(report["coverage"]["unexercised"])) == (17, 16)
    report = json.loads(cli("test", bank("version: 2", "broken.yaml"), "--format", "json").out)
    assert (report["passed"], report["findings"][0]["file"]) == (False, "bank/broken.yaml")


def test_junit_holds_everything_that_fails_the_command(cli, bank):
    def suite(text, *options):
        assert cli("test", bank(text), "--junit", "out/junit.xml", *options).code == 1
        [it] = ElementTree.parse("out/junit.xml").getroot()
        return [it.get(name) for name in ("tests", "failures", "errors")]

    assert suite(MIXED.replace("paying", r'"<paying> \e[2J\0"')) == ["2", "1", "0"]
    assert suite(GOOD, "--min-coverage", "100") == ["2", "1", "0"]
    assert suite(GOOD.replace("balance", r'"bal\0nce"')) == ["1", "0", "1"]
    assert cli("test", bank(GOOD), "--junit", "out").code == 2


def test_controls_in_names_and_results_do_not_reach_the_terminal(cli, bank):
    out = cli("test", bank(r'tests: {"a\e[2J": [{call: balance, fails: "b\e[2J", expect: ok}]}')).out
    assert ("\x1b" in out, out.count(r"\u001b[2J")) == (False, 2)


def test_the_deployment_is_neither_read_nor_touched(cli, bank, monkeypatch):
    settings = {"STORE": "sqlite:///real.db", "AUDIT": "real.jsonl", "SEARCH": "hybrid", "CONFIG": "none", "STOER": "x"}
    for name, value in settings.items():
        monkeypatch.setenv(f"POLICYENGINE_{name}", value)
    assert cli("test", bank(GOOD))[::2] == (0, "")
    assert (os.listdir(), os.listdir(os.environ["XDG_STATE_HOME"])) == (["bank"], [])


def test_other_tools_replace_the_catalog(cli, bank):
    folder = bank(GOOD)
    tools = json.loads((folder / "tools.json").read_text())
    tools[0]["input_schema"]["required"] = ["account"]
    Path("live.json").write_text(json.dumps(tools))
    assert "denied by schema" in cli("test", folder, "--tools", "live.json").out


def test_each_of_several_policies_has_its_own_tests_and_coverage(cli, bank):
    copytree(bank(GOOD), "second")
    copytree("bank", "broken")
    Path("broken/more.yaml").write_text("version: 2")
    folder = bank("tests: {paying: [{session: {scopes: pay}}, {call: pay, args: {amount: 1}, expect: ok}]}")
    code, out, _ = cli("test", folder, "second")
    assert (code, out.count("1 passed."), out.endswith("\n2 of 2 policies passed.\n")) == (0, 2, True)
    assert cli("test", folder, "second", "-k", "reading").out.count("1 passed.") == 1

    code, out, _ = cli("test", "broken", folder, "second", "--junit", "junit.xml")
    assert (code, out.endswith("2 of 3 policies passed. Failed: broken\n")) == (1, True)
    suites = ElementTree.parse("junit.xml").getroot()
    assert {suite.get("name"): suite.get("errors") for suite in suites} == {"broken": "1", "bank": "0", "second": "0"}

    report = json.loads(cli("test", folder, "second", "--format", "json").out)
    assert [(test["policy"], test["name"]) for test in report["tests"]] == [("bank", "paying"), ("second", "reading")]
    assert [policy["coverage"]["rules"] for policy in report["policies"]] == [17, 17]
    assert {"bank: scopes.read", "second: scopes.pay"} <= set(report["coverage"]["unexercised"])


def test_a_path_that_holds_tests_belongs_to_the_policy_before_it(cli, bank):
    folder = bank(GOOD)
    copytree(folder, "second")
    Path("cases.yaml").write_text(MIXED)
    report = json.loads(cli("test", folder / "policy.yaml", folder, "second", "cases.yaml", "--format", "json").out)
    assert [(test["policy"], test["file"]) for test in report["tests"]] == [
        ("bank/policy.yaml", "bank/policy_test.yaml"),
        ("second", "cases.yaml"),
        ("second", "cases.yaml"),
    ]
