import pytest

from policyengine.authoring.lint import lint

BOTH, WRITE = {"no-approval", "no-idempotency"}, {"no-idempotency"}
NAMES = {
    **dict.fromkeys(["deleteList", "bulk_update", "slack_post_message", "create_payment", "transfer_to_bank"], BOTH),
    **dict.fromkeys(["create_issue", "update_payment_method", "create_account", "API-post-page", "move_file"], WRITE),
    **dict.fromkeys(["get_refund", "list_commits", "draft_email", "transfer_to_human_agents", "think"], frozenset()),
    "API-post-search": frozenset(),
}


@pytest.mark.parametrize("name", NAMES)
def test_a_tools_name_decides_which_safeguards_are_asked_for(name, write):
    findings = lint(write("scopes:\n  all: {tools: '*'}"), [{"name": name}])
    assert {finding.code for finding in findings} == NAMES[name]
