"""Quorum, remembered approvals and facts in `by`, in policy tests."""

import pytest

from policyengine.testing import load_cases
from tests.replay.shop import write_policy

RULES = """facts: {owner: {type: string}}
approve:
  large: {tools: refund, quorum: 2, remember: {key: args.order, for: 1h}}
  owner: {tools: get_order, by: approver.id == facts.owner}
"""
ASK = "{call: refund, args: {order: A, amount: 1}, expect: pending, rule: approve.large}"
REMEMBERED = [ASK, "{approve: ben, remember: true, expect: pending}", "{approve: cy, remember: true}"]
READ = ["facts: {owner: ben}", "{call: get_order, args: {order: A}, expect: pending}"]


def later(expect, order="A", more=""):
    return f"{{call: refund, args: {{order: {order}, amount: 2}}, expect: {expect}, {more}}}"


@pytest.fixture
def failure(tmp_path):
    def run(steps):
        (tmp_path / "policy_test.yaml").write_text("tests:\n  one:\n" + "".join(f"    - {step}\n" for step in steps))
        [case] = load_cases(write_policy(tmp_path, RULES))
        return case.run().failure

    return run


@pytest.mark.parametrize(
    "steps",
    [
        [ASK, "{approve: ben, expect: pending}", "{approve: ben, expect: refused}", "{resume: last, expect: pending}"],
        [ASK, "{approve: ben, expect: pending}", "approve: cy", "{resume: last, expect: ok}", later("pending")],
        [ASK, "{approve: ben, expect: pending}", "reject: cy", "{resume: last, expect: denied, rule: approve.large}"],
        [*REMEMBERED, later("ok", more="remembered: approve.large"), later("pending", "B", "remembered: []")],
        [*REMEMBERED, "{resume: last, expect: ok}", "wait: 61m", later("pending")],
        [*READ, "facts: {owner: cy}", "{approve: cy, expect: refused}", "approve: ben"],
        [*READ, "{approve: ben, remember: true, expect: refused}"],
    ],
)
def test_a_true_expectation_passes(failure, steps):
    assert failure(steps) is None


@pytest.mark.parametrize(
    ("steps", "actual"),
    [
        ([ASK, "approve: ben"], "pending on `approve.large`"),
        ([*REMEMBERED, later("ok", more="remembered: []")], "remembered `approve.large`"),
    ],
)
def test_a_false_expectation_says_what_happened(failure, steps, actual):
    assert failure(steps).actual == actual
