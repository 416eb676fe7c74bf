"""`quorum`, one role for each person, `facts` in `by`, and `remember`, through `engine.approvals`."""

import itertools
import json

import pytest

from policyengine import Answer, ApprovalError, ToolError
from tests.engine.host import in_threads, raising

TEN = {"amount": 10}
PAIR = "approve: {pair: {tools: pay, quorum: 2, by: approver.id != session.user}}"
ROLES = """
approve:
  finance: {tools: pay, by: "'finance' in approver.groups"%s}
  legal: {tools: pay, by: "'legal' in approver.groups"}
"""
REMEMBER = "approve: {order: {tools: pay, remember: {key: args.order, for: 1h}%s}%s}"
BOTH = ["finance", "legal"]


def pay(session, amount=10, order="A"):
    return session.call("pay", {"amount": amount, "order": order})


def remembering(host, by="", other=""):
    session = host.session(REMEMBER % (by, other))
    id = pay(session).approval
    host.engine.approvals.approve(id, by="ben", remember=True)
    return session, id


def test_a_quorum_needs_different_people(host):
    session = host.session(PAIR)
    id = session.call("pay", TEN).approval
    queue = host.load(tools=None).approvals
    assert queue.approve(id, by="ben").status == session.resume(id).status == "pending"
    for name, cause in [("ben", "already approved"), (" Ben", "already approved"), ("ana", "made this call")]:
        with pytest.raises(ApprovalError, match=cause):
            queue.approve(id, by=name)
    assert queue.approve(id, by="cho").requirements[0].approved_by == ["ben", "cho"]
    assert session.resume(id).status == "ok"
    refused = [(event["by"], event["reason"]) for event in host.events("answer_refused")]
    assert refused == [("ben", "already_answered"), (" Ben", "already_answered"), ("ana", "not_eligible")]


def test_another_spelling_of_a_name_is_the_same_person(host):
    id = host.session(PAIR).call("pay", TEN).approval
    host.engine.approvals.approve(id, by="jos\u00e9")
    for name, cause in [("jose\u0301", "already approved"), ("Ana", "made this call"), ("ana ", "made this call")]:
        with pytest.raises(ApprovalError, match=cause):
            host.engine.approvals.approve(id, by=name)


def test_the_user_cannot_approve_under_another_spelling_however_narrow_by_is(host):
    session = host.session("approve: {a: {tools: pay, by: approver.id != session.user && approver.id.endsWith('a')}}")
    id = session.call("pay", TEN).approval
    with pytest.raises(ApprovalError):
        host.engine.approvals.approve(id, by="Ana")
    assert host.engine.approvals.approve(id, by="eva").status == "approved"


def test_a_by_that_errs_for_someone_lets_them_answer_for_another_rule(host):
    session = host.session("""
constants: {caps: {ben: 50}}
approve:
  signer: {tools: pay, by: 'args.amount <= caps[approver.id]'}
  legal: {tools: pay, by: "'legal' in approver.groups"}
""")
    id = session.call("pay", TEN).approval
    queue = host.engine.approvals
    with pytest.raises(ApprovalError, match="could not be evaluated"):
        queue.approve(id, by="cho")
    assert queue.approve(id, by="cho", groups=["legal"]).waiting_on == ["approve.signer"]
    queue.approve(id, by="ben")
    assert session.resume(id).status == "ok"


def test_one_person_answering_from_many_threads_counts_once(host):
    id = host.session(PAIR).call("pay", TEN).approval

    def answer():
        try:
            return host.engine.approvals.approve(id, by="ben").status
        except ApprovalError:
            return "refused"

    assert sorted(in_threads(6, answer)) == ["pending"] + ["refused"] * 5


def test_the_first_approver_can_still_reject(host):
    session = host.session(PAIR)
    id = session.call("pay", TEN).approval
    host.engine.approvals.approve(id, by="ben")
    host.engine.approvals.reject(id, by="ben")
    assert session.resume(id).status == "denied"


@pytest.mark.parametrize("people", list(itertools.permutations([("ben", BOTH), ("cho", ["finance"])])))
def test_one_person_in_two_groups_fills_one_role_in_any_order(host, people):
    session = host.session(ROLES % "")
    id = session.call("pay", TEN).approval
    assert [host.engine.approvals.approve(id, *person).status for person in people] == ["pending", "approved"]
    assert session.resume(id).status == "ok"


def test_one_person_satisfies_rules_that_name_the_same_people_or_nobody(host):
    session = host.session("""
        approve:
          anyone: {tools: pay}
          peer: {tools: pay, by: approver.id != session.user}
          first: {tools: pay, by: "'finance' in approver.groups"}
          second: {tools: pay, by: '"finance"  in approver.groups'}
    """)
    id = session.call("pay", TEN).approval
    host.engine.approvals.approve(id, "ben", ["finance"])
    assert session.resume(id).status == "ok"


def test_a_raised_quorum_asks_again(host):
    session = host.session(PAIR.replace("2", "1"))
    id = session.call("pay", TEN).approval
    host.engine.approvals.approve(id, by="ben")
    host.write(PAIR)
    host.engine.reload()
    assert (session.resume(id).status, host.engine.approvals.get(id).status, host.ran) == ("pending", "withdrawn", [])


def as_the_first_release_stored(database, id, status, answers):
    [(text,)] = database("SELECT body FROM pe_approvals WHERE id = ?", id)
    later = ("terms", "defaults", "remembered", "roles_taken", "outcome", "resolved_by", "source")
    body = {name: value for name, value in json.loads(text).items() if name not in later} | {"answers": answers}
    unindexed = "created = NULL, tool = NULL, owner = NULL, search = NULL"
    with database.transaction() as sql:
        sql(f"UPDATE pe_approvals SET {unindexed}, status = ?, body = ? WHERE id = ?", status, json.dumps(body), id)


def test_a_record_of_the_first_release_is_found_and_answered_by_the_current_rules(host, database):
    session = host.session(ROLES % "")
    id = pay(session, order="B-42").approval
    as_the_first_release_stored(database, id, "pending", [])
    queue = host.engine.approvals
    assert [record.id for record in queue.search("b-42", tool="pay", user="ana").records] == [id]
    assert [queue.approve(id, name, BOTH).status for name in ("ben", "cho")] == ["pending", "approved"]
    assert session.resume(id).status == "ok"


def test_a_record_whose_topic_another_release_hashed_differently_resumes(host, database):
    session = host.session("approve: {all: {tools: pay}}")
    id = pay(session).approval
    with database.transaction() as sql:
        sql("UPDATE pe_approvals SET topic = 'other' WHERE id = ?", id)
    assert session.resume(id).approval == id
    host.engine.approvals.approve(id, by="ben")
    assert [session.resume(id).status for _ in range(2)] == ["ok", "duplicate"]


def test_one_answer_that_the_first_release_took_for_two_roles_runs_nothing(host, database):
    session = host.session(ROLES % "")
    id = session.call("pay", TEN).approval
    answer = {
        "approved": True,
        "by": "ben",
        "groups": BOTH,
        "comment": "",
        "rules": ["approve.finance", "approve.legal"],
    }
    as_the_first_release_stored(database, id, "approved", [answer])
    assert (session.resume(id).status, host.ran) == ("pending", [])


@pytest.mark.parametrize("rules", [PAIR, ROLES % ""])
def test_the_first_release_cannot_answer_a_request_for_several_people(host, database, rules):
    host.session(rules).call("pay", TEN)
    assert not database("SELECT id FROM pe_approvals WHERE status IN ('pending', 'approved')")
    assert host.engine.approvals.count() == 1


MANAGER = """
facts: {manager: {type: string}, secret: {type: string}}
deny: {never: {tools: pay, when: facts.secret == 'no'}}
approve: {boss: {tools: pay, by: approver.id == facts.manager}}
"""


def test_by_sees_facts_as_they_were_when_the_call_was_made(host, database):
    directory = {"ana": "ben"}
    facts = {"manager": lambda context: directory[context.session.user], "secret": "hunter2"}
    session = host.session(MANAGER, facts=facts)
    id = session.call("pay", TEN).approval
    directory["ana"] = "cho"
    queue = host.load(tools=None).approvals
    assert queue.who_may_approve(id, {"ben": [], "cho": []}) == ["ben"]
    queue.approve(id, by="ben")
    assert session.resume(id).status == "ok"
    assert "hunter2" not in str(database("SELECT body FROM pe_approvals"))


def test_a_fact_that_fails_denies_the_call_before_anyone_is_asked(host):
    outcome = host.session(MANAGER, facts={"manager": lambda _: 1 / 0, "secret": ""}).call("pay", TEN)
    assert (outcome.status, outcome.rule, host.engine.approvals.count()) == ("denied", "approve.boss", 0)


@pytest.mark.parametrize(
    ("by", "status"),
    [
        ("approver.id == facts.manager", "denied"),
        ("'leads' in approver.groups && approver.id != manager", "denied"),
        ("!has(facts.manager) || approver.id == facts.manager", "pending"),
    ],
)
def test_a_call_is_denied_if_by_needs_a_fact_that_the_host_did_not_supply(local, by, status):
    outcome = local.session(f"""
        facts: {{manager: {{type: string}}}}
        variables: {{manager: facts.manager}}
        approve: {{boss: {{tools: pay, by: "{by}"}}}}
    """).call("pay", TEN)
    assert outcome.status == status
    if status == "denied":
        assert "did not supply the fact `manager`" in outcome.text and local.engine.approvals.count() == 0
    else:
        assert local.engine.approvals.approve(outcome.approval, by="ben").status == "approved"


def test_a_delegated_approval_shows_no_approver_until_it_is_confirmed(host):
    session = host.session(REMEMBER % ("", ""))
    queue = host.engine.approvals
    id = pay(session).approval
    record = queue.delegate(id, "ana", to="the editor's prompt")
    assert (record.delegated_to, record.answers, record.requirements[0].approved_by) == ("the editor's prompt", [], [])
    assert session.resume(id).status == "ok"
    queue.confirm(id)
    queue.confirm(id)
    assert (queue.get(id).delegated_to, [answer.by for answer in queue.get(id).answers]) == (None, ["ana"])
    assert [event["status"] for event in host.events("approval")] == ["pending", "delegated", "approved"]


def test_an_approval_that_needs_several_people_cannot_be_delegated(host):
    id = pay(host.session(PAIR)).approval
    with pytest.raises(ApprovalError, match="more people"):
        host.engine.approvals.delegate(id, "ben", to="a prompt")
    assert host.engine.approvals.get(id).answers == []


@pytest.mark.parametrize("rejecter", ["ben", "dee"])
def test_a_rejection_ends_a_choice_to_remember_that_still_waits_for_its_quorum(host, rejecter):
    session, id = remembering(host, ", quorum: 2")
    queue = host.engine.approvals
    queue.reject(pay(session, 20).approval, by=rejecter)
    queue.approve(id, by="cho", remember=True)
    assert session.resume(id).status == "ok"
    later = pay(session, 30)
    assert later.status == "pending"
    for name in ("ben", "cho"):
        queue.approve(later.approval, by=name, remember=True)
    assert pay(session, 40).status == "ok"


def test_a_remembered_answer_covers_equal_keys_in_its_session_until_it_ends(host):
    session, id = remembering(host)
    assert [session.resume(id).status, pay(session, 20).status, pay(session, 20, "B").status] == ["ok", "ok", "pending"]
    allowed = [event for event in host.events("decision") if event["effect"] == "allow"]
    assert [event.get("remembered") for event in allowed] == [None, {"approve.order": id}]
    assert session.resume(id).status == "duplicate"
    assert pay(host.engine.session("other", user="ana")).status == "pending"
    host.wait(hours=1)
    assert pay(session, 30).status == "pending"


def test_an_answer_is_remembered_only_by_choice_and_only_where_the_rule_allows(host):
    session = host.session(REMEMBER % ("", ""))
    queue = host.engine.approvals
    queue.approve(pay(session).approval, by="ben")
    assert pay(session, 20).status == "pending"
    with pytest.raises(ApprovalError, match="cannot be remembered"):
        queue.approve(pay(session, order=None).approval, by="ben", remember=True)
    with pytest.raises(ApprovalError, match="only an approval"):
        queue.answer(pay(session, 20).approval, Answer(False, "ben", remember=True))


@pytest.mark.parametrize(("second", "later"), [(True, "ok"), (False, "pending")])
def test_every_member_of_a_quorum_must_choose_to_remember(host, second, later):
    session, id = remembering(host, ", quorum: 2")
    assert pay(session, 20).status == "pending"
    host.engine.approvals.approve(id, by="cho", remember=second)
    assert pay(session, 30).status == later


def test_a_remembered_approver_must_pass_by_for_the_later_call(host):
    session, _ = remembering(host, ", by: approver.id == 'cho' || args.amount < 100")
    assert [pay(session, amount).status for amount in (99, 100)] == ["ok", "pending"]


def test_another_rule_still_asks_and_a_rejection_ends_what_was_remembered(host):
    session, _ = remembering(host, other=", large: {tools: pay, when: args.amount > 100}")
    large = host.engine.approvals.get(pay(session, 500).approval)
    assert large.rules == ["approve.large"]
    host.engine.approvals.reject(large.id, by="cho")
    assert pay(session, 20).status == "pending"


def test_a_changed_rule_ends_what_was_remembered_and_another_rule_does_not(host):
    session, _ = remembering(host)
    for change, status in [(("", ", mail: {tools: send}"), "ok"), ((", when: args.amount > 1", ""), "pending")]:
        host.write(REMEMBER % change)
        host.engine.reload()
        assert pay(session, 20).status == status


def test_withdrawing_an_approval_ends_what_was_remembered(host):
    session, id = remembering(host)
    session.resume(id)
    host.engine.approvals.withdraw(id)
    assert pay(session, 20).status == "pending"


def test_a_remembered_answer_fills_its_approvers_one_role(host):
    session = host.session(ROLES % ", remember: {key: args.order, for: 1h}")
    queue = host.engine.approvals
    id = pay(session).approval
    queue.approve(id, "ben", BOTH, remember=True)
    queue.approve(id, "cho", ["legal"])
    later = pay(session, 20).approval
    with pytest.raises(ApprovalError, match="different person"):
        queue.approve(later, "ben", BOTH)
    queue.approve(later, "cho", ["legal"])
    assert session.resume(later).status == "ok"


@pytest.mark.parametrize(
    ("handler", "outcome"), [(None, "ok"), (raising(ToolError()), "failed"), (raising(OSError()), "unknown")]
)
def test_a_record_says_how_its_call_ended(host, handler, outcome):
    session = host.session("approve: {all: {tools: pay}}")
    id = session.call("pay", TEN).approval
    assert host.engine.approvals.approve(id, by="ben").outcome is None
    session.resume(id, handler=handler)
    assert host.engine.approvals.get(id).outcome == outcome


def test_a_search_takes_wildcards_literally_and_pages_without_gaps(local):
    host = local
    session = host.session("approve: {all: {tools: pay, by: args.amount > 300}}")
    ids = []
    for amount in range(304):
        ids.append(pay(session, amount, "100%_É" if amount == 7 else "1000xé").approval)
        host.wait(seconds=1)
    queue = host.engine.approvals
    assert [record.id for record in queue.search("0%_é PAY\0").records] == [ids[7]]
    first = queue.search(by="ben", limit=2)
    second = queue.search(by="ben", limit=2, after=first.after)
    third = queue.search(by="ben", limit=2, after=second.after)
    assert [record.id for page in (first, second, third) for record in page.records] == ids[301:]
    assert third.after is None


BASE = """
version: 1
name: security
base: true
facts: {officer: {type: string}}
approve:
  spend: {tools: pay, by: approver.id == facts.officer, remember: {key: args.order, for: 1h}}
exceptions:
  petty: {rule: approve.spend, when: args.amount < 5, until: 2031-01-01, reason: Petty cash.}
"""


def test_a_bases_rule_has_its_own_facts_role_memory_and_exceptions(local):
    (local.folder / "security.yaml").write_text(BASE)
    team = """
        extends: {security: {policy: security.yaml}}
        approve: {team: {tools: pay, when: args.amount > 100, by: "'finance' in approver.groups"}}
    """
    session = local.session(team, facts={"officer": "ben"})
    assert pay(session, 1).status == "ok"
    id = pay(session, 500).approval
    queue = local.load(tools=None).approvals
    assert queue.approve(id, "ben", ["finance"], remember=True).waiting_on == ["approve.team"]
    queue.approve(id, "cho", ["finance"])
    assert [session.resume(id).status, pay(session, 20).status, pay(session, 20, "B").status] == ["ok", "ok", "pending"]
