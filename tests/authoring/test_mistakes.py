"""A mistake in a test file is a finding on its own place, never a test that quietly passes."""

import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from policyengine import PolicyError
from policyengine.testing import load_cases, run_cases
from policyengine.testing.format import VERBS

SOUND = "{call: balance, expect: ok}"


def only_finding(bank, marked):
    """`^` in the text marks where the finding must point."""
    with pytest.raises(PolicyError) as caught:
        load_cases(bank(marked.replace("^", "")))
    [finding] = caught.value.findings
    before = marked[: marked.index("^")].split("\n")
    assert (finding.line, finding.column) == (len(before), len(before[-1]) + 1)
    return finding.code, f"{finding.message}; {finding.hint}"


@pytest.mark.parametrize(
    ("step", "code", "words"),
    [
        ("{call: balance, ^expct: ok}", "unknown-key", "did you mean `expect`?"),
        ("{^cal: balance, expect: ok}", "unknown-key", "did you mean `call`?"),
        ("{expect: ok, ^cal: balance}", "unknown-key", "did you mean `call`?"),
        ("{call: balance, expect: ok, ^wait: 1m}", "unknown-key", "begin a new step"),
        ("session: {^scope: pay}", "unknown-key", "did you mean `scopes`?"),
        ("^{call: balance}", "no-expectation", "add `expect`"),
        ("^{search: bills}", "no-expectation", "add `finds`"),
        ("^{loaded: []}", "no-expectation", "name a tool"),
        ("{call: ^balanse, expect: ok}", "unknown-tool", "did you mean `balance`?"),
        ("deferred: [pay, ^statment]", "unknown-tool", "did you mean `statement`?"),
        ("restrict: ^get_*", "unknown-tool", "`get_*`"),
        ("{call: pay, expect: denied, rule: ^deny.frozn}", "unknown-rule", "did you mean `deny.frozen`?"),
        ("{call: pay, expect: denied, rule: ^daily}", "unknown-rule", "did you mean `limits.daily`?"),
        ("{call: pay, expect: ok, observed: [^deny.trail]}", "unknown-rule", "did you mean `deny.trial`?"),
        ("{call: pay, expect: ^denied}", "missing-key", "needs `rule`"),
        ("{call: pay, expect: ^allowed}", "bad-value", "'ok'"),
        ("{call: pay, expect: ok, ran: ^no}", "bad-value", "boolean"),
        ("{call: pay, expect: ok, message: ^500}", "bad-value", "quotes"),
        ("{call: pay, expect: ok, message: ^''}", "bad-value", "empty"),
        ("{call: pay, expect: ok, times: ^0}", "bad-value", "1"),
        ("{call: pay, expect: ok, args: ^[1]}", "bad-value", "a mapping"),
        ("{call: pay, expect: ok, returns: 1, ^fails: x}", "conflict", "keep one"),
        ("session: {scopes: [read, ^pya]}", "unknown-scope", "did you mean `pay`?"),
        ("facts: {^frozn: true}", "unknown-fact", "did you mean `frozen`?"),
        ("facts: {frozen: ^yes}", "bad-value", "does not fit its schema"),
        ("now: ^2026-01-05 12:00", "bad-value", "with its zone"),
        ("wait: ^15", "bad-value", "such as 30s"),
        ("new_request: ^false", "bad-value", "write `true`"),
        ("^new_request", "bad-value", "expected a step"),
        ("^{approve: ben}", "unknown-call", "`expect: pending`"),
        ("{repeat: ^first, expect: ok}", "unknown-call", "the name `first`"),
    ],
)
def test_a_wrong_step_is_reported_where_it_stands(bank, step, code, words):
    found, text = only_finding(bank, f"tests:\n  it:\n    - {SOUND}\n    - {step}\n")
    assert (found, words in text) == (code, True), text


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("^", "empty-file"),
        ("^- call: balance", "bad-value"),
        ("^session: {user: ana}", "no-tests"),
        ("tests: ^{}", "no-tests"),
        (f"^test: {{it: [{SOUND}]}}", "unknown-key"),
        (f"tests: ^[{SOUND}]", "bad-value"),
        (f"tests: {{it: ^{SOUND}}}", "bad-value"),
        (f"setup: [{SOUND}]\ntests: {{^it: [{{wait: 1m}}]}}", "no-expectation"),
        (f"tests:\n  it: [{SOUND}]\n  ^it: [{SOUND}]", "duplicate-key"),
        (f"results: {{^balanse: 1}}\ntests: {{it: [{SOUND}]}}", "unknown-tool"),
        (f"session: {{facts: {{^frozn: true}}}}\ntests: {{it: [{SOUND}]}}", "unknown-fact"),
        (f"setup: [{{call: ^balanse, expect: ok}}]\ntests: {{a: [{SOUND}], b: [{SOUND}]}}", "unknown-tool"),
    ],
)
def test_a_wrong_file_is_reported_once(bank, text, code):
    assert only_finding(bank, text)[0] == code


def test_every_mistake_in_every_file_comes_in_one_run(bank):
    bank("now: soon\ntests: {it: [{call: x}]}")
    with pytest.raises(PolicyError) as caught:
        load_cases(bank("tests: {it: [{loaded: y}]}", "more/deep_test.yml"))
    assert [(Path(it.file).name, it.code) for it in caught.value.findings] == [
        ("deep_test.yml", "unknown-tool"),
        ("policy_test.yaml", "bad-value"),
        ("policy_test.yaml", "no-expectation"),
        ("policy_test.yaml", "unknown-tool"),
    ]


def test_a_file_saved_on_windows_reads_the_same(bank):
    folder = bank("")
    (folder / "policy_test.yaml").write_bytes(f"\ufefftests:\r\n  残高を読む:\r\n    - {SOUND}\r\n".encode())
    [case] = load_cases(folder)
    assert (case.name, case.line, case.run().failure) == ("残高を読む", 2, None)


KEYS = sorted({key for model in VERBS.values() for key in model.model_fields} | {"user", "id", "amount", "frozen"})
WORDS = ["pay", "balance", "ok", "pending", "denied", "last", "scopes", "*", "1h", "", "0001-01-01T00:00:00Z", "\0"]
VALUES = st.recursive(
    st.sampled_from([*WORDS, None, True, False, 1, 100, -1.5]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYS), inner, max_size=2),
    max_leaves=3,
)
STEPS = st.sampled_from(list(VERBS.items())).flatmap(
    lambda verb: st.fixed_dictionaries({verb[0]: VALUES}, optional=dict.fromkeys(["expect"], st.sampled_from(WORDS)))
)


@settings(max_examples=150, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(STEPS, st.dictionaries(st.sampled_from(KEYS), VALUES, max_size=1))
def test_any_step_gives_findings_or_a_result(bank, step, extra):
    pending = {"call": "pay", "args": {"amount": 100}, "expect": "pending"}
    file = {"session": {"scopes": "pay"}, "tests": {"it": [pending, step | extra, pending]}}
    with suppress(PolicyError):
        assert len(run_cases(load_cases(bank(json.dumps(file)))).results) == 1
