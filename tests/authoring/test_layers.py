"""Bases, parameters and exceptions in `test`, `explain`, `plan` and `replay`."""

import json
from pathlib import Path

import pytest

from policyengine import Engine
from policyengine.testing import Sandbox, load_cases, run_cases
from tests.replay.shop import LOG_ALL, TOOLS, get_order, refund, write_policy, write_trace

BASE = """version: 1
name: security
base: true
catalog: ../tools.json
parameters: {cap: {type: number, default: 100, maximum: 1000}}
facts: {region: {type: string, default: eu}}
state: {read: {tools: get_order, value: true}}
deny:
  cap: {tools: refund, when: args.amount > cap, description: Finance sets the cap.}
  region: {tools: refund, when: facts.region != 'eu'}
  after-read: {tools: ping, when: has(state.read)}
exceptions:
  SEC-1: {rule: deny.cap, policies: [shop], when: session.user == 'batch', until: 2026-02-01, reason: Month-end run.}
"""
TEAM = """extends: {security: {policy: security}}
facts: {region: {type: string, default: us}}
deny: {odd: {tools: refund, when: args.amount == 13}}
"""


def call(amount, expect, more=""):
    return f"{{call: refund, args: {{order: A, amount: {amount}}}, expect: {expect}, {more}}}"


@pytest.fixture(autouse=True)
def company(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("security").mkdir()
    Path("security/policy.yaml").write_text(BASE)
    write_policy(Path(), TEAM + LOG_ALL, "shop.yaml")
    Path("staging.yaml").write_text("policy: shop.yaml\nstore: ${UNSET_IN_CI}\nparameters: {cap: 500}\n")


def write_tests(file, *steps, head=""):
    Path(file).write_text(f"{head}\ntests:\n  one:\n" + "".join(f"    - {step}\n" for step in steps))


def test_a_base_is_tested_alone_and_its_exceptions_count_as_rules(cli):
    write_tests(
        "security/policy_test.yaml",
        call(101, "denied", "rule: deny.cap"),
        "session: {user: batch}",
        call(101, "ok", "excepted: exceptions.SEC-1"),
        "wait: 30d",
        call(101, "denied", "rule: deny.cap, excepted: []"),
        head="extender: shop",
    )
    report = run_cases(load_cases("security"))
    assert report.failed == []
    assert set(report.rules) - set(report.unexercised) == {"deny.cap", "exceptions.SEC-1"}
    Path("security/policy_test.yaml").write_text(Path("security/policy_test.yaml").read_text().replace("shop", "other"))
    assert "there is no exception `exceptions.SEC-1`" in cli("test", "security").out


def test_an_extender_names_its_bases_rules_and_is_measured_by_its_own():
    write_tests(
        "shop_test.yaml",
        call(13, "denied", "rule: deny.odd"),
        call(101, "denied", "rule: security/deny.cap"),
        "{call: get_order, args: {order: A}, expect: ok}",
        "{call: ping, expect: denied, rule: security/deny.after-read}",
        "session: {user: batch}",
        call(101, "ok", "excepted: security/exceptions.SEC-1"),
    )
    report = run_cases(load_cases("shop.yaml"))
    report.check(min_coverage=100)
    assert sorted(report.rules) == ["audit.all", "deny.odd", "scopes.all"]
    assert "security/state.read" in report.results[0].exercised


def test_a_fact_that_only_a_base_declares_can_be_given(cli):
    write_policy(Path(), "extends: {security: {policy: security}}\n", "shop.yaml")
    write_tests("shop_test.yaml", "facts: {region: us}", call(1, "denied", "rule: security/deny.region"))
    assert cli("test", "shop.yaml").code == 0
    out = cli("explain", "shop.yaml", "refund", '{"order": "A", "amount": 1}', "--fact", "region=us").out
    assert out.startswith("deny (security/deny.region)")


def test_parameters_come_from_the_test_file_then_set_then_config(cli):
    write_tests("shop_test.yaml", call(500, "ok"), call(501, "denied", "rule: security/deny.cap"))
    assert cli("test", "shop.yaml").code == 1
    assert cli("test", "--config", "staging.yaml").code == 0
    assert cli("test", "--config", "staging.yaml", "--set", "cap=200").code == 1
    Path("shop_test.yaml").write_text("parameters: {cap: 500}\n" + Path("shop_test.yaml").read_text())
    assert cli("test", "shop.yaml", "--set", "cap=200").code == 0


def test_a_value_needs_only_one_of_several_policies_to_declare_it(cli):
    write_policy(Path(), "", "plain.yaml", "plain")
    write_tests("plain_test.yaml", call(500, "ok"))
    write_tests("shop_test.yaml", call(500, "ok"))
    assert cli("test", "plain.yaml", "shop.yaml", "--set", "cap=500").code == 0
    assert "error[bad-parameter]" in cli("test", "plain.yaml", "shop.yaml", "--set", "cpa=500").out


@pytest.mark.parametrize(
    ("head", "step", "message"),
    [
        ("parameters: {cap: 5000}", call(1, "ok"), "`cap`"),
        ("parameters: {cpa: 5}", call(1, "ok"), "`cpa`"),
        ("extender: shop", call(1, "ok"), "only for the tests of a base"),
        ("", call(101, "denied", "rule: deny.cap"), "did you mean `security/deny.cap`?"),
        ("", call(1, "ok", "excepted: SEC-1"), "did you mean `security/exceptions.SEC-1`?"),
    ],
)
def test_a_mistake_is_reported_in_the_test_file(cli, head, step, message):
    write_tests("shop_test.yaml", step, head=head)
    [finding] = json.loads(cli("test", "shop.yaml", "--format", "json").out)["findings"]
    assert finding["file"] == "shop_test.yaml" and message in finding["message"]


@pytest.mark.parametrize("words", [[], ["shop.yaml", "--set", "cap"]])
def test_no_policy_or_a_malformed_value_is_a_usage_error(cli, words):
    assert cli("test", *words).code == 2


def test_a_sandbox_takes_parameters_and_keeps_them_when_it_reloads():
    with Sandbox("security", parameters={"cap": 5}) as engine:
        engine.reload()
        assert engine.session(user="ana").decide("refund", {"order": "A", "amount": 6}).rule == "deny.cap"


def test_explain_shows_descriptions_and_exceptions_with_a_base_or_of_a_base_alone(cli):
    words = "refund", '{"order": "A", "amount": 300}', "--user", "batch", "--now", "2026-01-31T00:00:00Z"
    out = " ".join(cli("explain", "shop.yaml", *words).out.split())
    assert out.startswith("allow")
    assert "security/deny.cap excepted by security/exceptions.SEC-1 (Finance sets the cap.)" in out
    assert cli("explain", "security", *words).out.startswith("deny (deny.cap)")
    assert cli("explain", "security", *words, "--extender", "shop").out.startswith("allow")
    assert cli("explain", "security", *words, "--config", "staging.yaml").out.startswith("allow")
    assert cli("explain", "shop.yaml", *words, "--extender", "shop").code == 2
    assert cli("explain", "shop.yaml", "ping", "--state", "security/read=true").out.startswith("deny")


def test_plan_takes_parameters_and_refuses_a_base(cli):
    rules = "parameters: {budget: {type: integer}}\nbudgets: {schema_tokens: budget}\n"
    policy = write_policy(Path(), rules, "sized.yaml")
    report = json.loads(cli("plan", policy, "--set", "budget=4321", "--against", "shop.yaml", "--format", "json").out)
    assert (report["budget"], len(report["tools"])) == (4321, len(TOOLS))
    assert [cli("plan", "security").code, cli("replay", "security", "tools.json").code] == [1, 1]


def listed(cli, *words):
    report = json.loads(cli("replay", "shop.yaml", *words, "--list", "--format", "json").out)
    return [call["rule"] or f"lacks {call['lacks']}" for call in report["listed"]]


def test_replay_needs_the_time_only_where_an_exception_could_apply(cli):
    calls = [refund(13), refund(300), get_order(), {"name": "ping", "arguments": {}}]
    trace = write_trace(Path(), {"user_id": "batch", "calls": calls}, [refund(300)])
    assert listed(cli, trace) == ["deny.odd", "lacks now", "security/deny.after-read", "security/deny.cap"]
    assert listed(cli, trace, "--now", "2026-01-31T00:00:00Z")[1:] == ["security/deny.after-read", "security/deny.cap"]
    assert listed(cli, trace, "--now", "2026-02-01T00:00:00Z").count("security/deny.cap") == 2
    assert listed(cli, trace, "--config", "staging.yaml") == ["deny.odd", "security/deny.after-read"]


def test_replay_of_a_log_gives_each_layer_its_own_default_for_a_fact(cli):
    for audit, expected in (LOG_ALL, ["lacks facts.region"]), (LOG_ALL.replace("args:", "facts: '*', args:"), []):
        write_policy(Path(), TEAM + audit, "shop.yaml")
        log = Path(f"audit-{len(expected)}.jsonl")
        with Engine.load("shop.yaml", store="memory", audit=log) as engine:
            outcome = engine.session(user="ana").call("refund", {"order": "A", "amount": 1}, handler=lambda **_: "done")
        assert outcome.status == "ok"
        assert listed(cli, log) == expected


@pytest.mark.parametrize(("owner", "rule"), [("shop.yaml", "security/deny.after-read"), ("security/policy.yaml", None)])
def test_replay_does_not_take_one_layers_failure_for_anothers(cli, owner, rule):
    Path(owner).write_text(Path(owner).read_text() + "failures: {gone: {tools: get_order, when: result == 'gone'}}\n")
    with Engine.load("shop.yaml", store="memory", audit="audit.jsonl") as engine:
        session = engine.session(user="ana")
        session.call("get_order", {"order": "A"}, handler=lambda order: "gone")
        assert session.call("ping", handler=lambda: "pong").rule == rule
    assert listed(cli, "audit.jsonl") == ["lacks state.security/read"]
