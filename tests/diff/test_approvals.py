"""A proof allows for what stored answers skip, and for what differs between layers."""

import pytest

from tests.diff.test_verdicts import denying

ASKING = "approve: {ask: {tools: pay, message: 'Pay ${args.note}?'%s}}\n"
REMEMBER = ", remember: {key: args.s, for: 1h}"


def proves(cli, policy, when, expect):
    (policy / "p_test.yaml").write_text(f"invariants: {{claim: {{tools: pay, when: '{when}', expect: {expect}}}}}")
    return cli("test", policy)[0] == 0


@pytest.mark.parametrize("more", ["", REMEMBER])
def test_a_failing_message_does_not_replace_a_deny_rule(cli, write, compare, more):
    assert not compare(ASKING % more + denying("!has(args.note)"), ASKING % more).passes
    assert compare(ASKING % more, ASKING % more + denying("args.x > 1")).passes
    assert not proves(cli, write(ASKING % more), "!has(args.note)", "[denied]")


def test_a_by_that_errs_on_a_remembered_answer_may_deny(cli, write):
    rule = "approve: {ask: {tools: pay, by: approver.id == args.note%s}}"
    assert [proves(cli, write(rule % more), "true", "[ok, pending]") for more in ("", REMEMBER)] == [True, False]


@pytest.mark.parametrize(
    ("declared", "condition", "passes"),
    [
        ("", "approver.id != session.user", True),
        ("labels: {seen: {tools: read}}", "!('seen' in session.labels)", False),
        ("state: {seen: {tools: read, value: args.s}}", "!has(state.seen)", False),
        ("sources: {known: {tools: read, values: result}}", "cameFrom(args.s, ['known'])", False),
    ],
)
def test_an_approval_moves_between_layers_only_if_by_means_the_same(write, compare, declared, condition, passes):
    rule = f"\napprove: {{ask: {{tools: pay, by: \"'boss' in approver.groups || {condition}\"}}}}"

    def team(in_base, own):
        base = write(declared + in_base, head="name: security\nbase: true")
        return write(f"extends: {{security: {{policy: ../{base.name}}}}}\n{declared}{own}")

    assert compare(team(rule, ""), team("", rule)).passes == passes
