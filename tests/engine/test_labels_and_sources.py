"""Labels, sources, the user's text, `cameFrom` and `links`."""

import pytest

from policyengine import PolicyError, SessionError, ToolError, cel
from tests.engine.host import TEXT, TOOLS, raising, tool

LABELLED = """
labels: {untrusted: {tools: get_order}}
deny: {tainted: {tools: send, when: "'untrusted' in session.labels"}}
"""
SOURCED = """
sources: {contact: {tools: get_order, values: result.contacts}}
deny: {stranger: {tools: send, when: "has(args.to) && !cameFrom(args.to, ['user', 'contact'])"}}
"""
ORDER = {"order": "A"}


def may_send(session, to="x"):
    decision = session.decide("send", {"to": to})
    assert "could not be evaluated" not in decision.message
    return decision.effect == "allow"


def read(session, result):
    return session.call(
        "get_order", ORDER, handler=raising(result) if isinstance(result, Exception) else lambda **_: result
    )


@pytest.mark.parametrize("result", ["text", ToolError("text"), RuntimeError("text"), {"isError": True}])
def test_a_label_is_set_however_the_call_ends_and_every_worker_sees_it(host, result):
    session = host.session(LABELLED)
    assert may_send(session)
    read(session, result)
    assert not may_send(host.session()) and not may_send(session.child("helper"))
    assert may_send(host.engine.session("other", user="ana"))
    assert host.events("decision")[0]["labels"] == ["labels.untrusted"]


def test_a_label_is_set_before_the_handler_runs(local):
    session = local.session(LABELLED)
    assert session.call("get_order", ORDER, handler=lambda **_: may_send(session)).result is False


def test_a_call_that_does_not_run_sets_no_label(local):
    session = local.session(LABELLED + "approve: {ask: {tools: get_order}}")
    session.decide("get_order", ORDER)
    session.call("get_order", {})
    paused = session.call("get_order", ORDER)
    assert may_send(session)
    local.engine.approvals.approve(paused.approval, by="ben")
    assert session.resume(paused.approval).status == "ok" and not may_send(session)


def test_a_duplicate_labels_the_session_that_reads_it(local):
    local.session(LABELLED + "idempotency: {once: {tools: get_order, key: args.order}}").call("get_order", ORDER)
    other = local.engine.session("other", user="ana")
    assert other.call("get_order", ORDER).status == "duplicate" and not may_send(other)


def test_a_label_whose_condition_errs_is_set(local):
    session = local.session(LABELLED.replace("get_order}", "get_order, when: int(args.order) > 5}"))
    assert session.call("get_order", {"order": "1"}).status == "ok" and may_send(session)
    assert session.call("get_order", ORDER).status == "ok" and not may_send(session)


def test_a_call_whose_label_cannot_be_written_is_denied_and_holds_nothing(host, database):
    session = host.session(
        LABELLED + "idempotency: {once: {tools: get_order, key: args.order}}\nlimits: {one: {tools: get_order, max: 1}}"
    )
    with database.transaction() as sql:
        sql("ALTER TABLE pe_labels RENAME TO gone")
    assert (session.call("get_order", ORDER).status, host.ran) == ("denied", [])
    with database.transaction() as sql:
        sql("ALTER TABLE gone RENAME TO pe_labels")
    assert session.call("get_order", ORDER).status == "ok"


def test_a_batch_is_judged_in_order(local):
    outcomes = local.session(LABELLED).call_all([("send", {}), ("get_order", ORDER), ("send", {})])
    assert [outcome.status for outcome in outcomes] == ["ok", "ok", "denied"]


def test_a_rule_on_results_sees_its_own_calls_label(local):
    rules = """results: {hide: {tools: get_order, when: "'untrusted' in session.labels", withhold: true}}
approve: {again: {tools: get_order, when: "'untrusted' in session.labels"}}"""
    assert "withheld" in local.session(LABELLED + rules).call("get_order", ORDER).text


def test_retention_keeps_labels_and_forgets_sources_and_text(host):
    rules = SOURCED.replace(
        "deny: {", "labels: {read: {tools: get_order}}\ndeny: {no: {tools: pay, when: \"'read' in session.labels\"}, "
    )
    session = host.session(rules)
    session.new_request(text="Write to ben.")
    read(session, {"contacts": ["cy"]})
    host.wait(days=400)
    host.engine.prune()
    session = host.session()
    assert session.decide("pay", {"amount": 1}).rule == "deny.no"
    assert not may_send(session, "ben") and not may_send(session, "cy")


def test_a_source_holds_whole_and_exact_values_from_nested_lists(host):
    session = host.session(SOURCED)
    many = [f"person{n}" for n in range(1200)]
    read(session, {"contacts": ["ben@example.com", [None, ["Cy\0"]], many]})
    assert all(may_send(host.session(), to) for to in ("ben@example.com", "Cy\0", "person1199", ""))
    assert not any(may_send(session, to) for to in ("en@example.com", "Ben@example.com", "ben@example.com ", "Cy"))
    assert not may_send(host.engine.session("other", user="ana"), "ben@example.com")
    assert host.events("outcome")[0]["sources"] == ["sources.contact"]


@pytest.mark.parametrize(
    "result",
    [
        ToolError("ben"),
        {"contacts": ["ben"], "isError": True},
        {"contacts": ["ben"], "no": 1},
        {"contacts": ["ben", 5]},
    ],
)
def test_a_failure_or_an_error_adds_nothing_and_leaves_no_doubt(local, result):
    session = local.session(SOURCED + "failures: {refused: {tools: get_order, when: has(result.no)}}")
    read(session, {"contacts": "cy"})
    read(session, result)
    assert may_send(session, "cy") and not may_send(session, "ben")


def test_layers_share_no_label_or_source(local):
    (local.folder / "base").mkdir()
    (local.folder / "base/policy.yaml").write_text("""
version: 1
name: security
base: true
labels: {untrusted: {tools: cancel}}
sources: {contact: {tools: cancel, values: args.order}}
deny:
  leak:
    tools: send
    when: "'untrusted' in session.labels && has(args.to) && !cameFrom(args.to, ['user', 'contact'])"
""")
    session = local.session(SOURCED + "labels: {untrusted: {tools: get_order}}\nextends: {security: {policy: base}}")
    session.new_request(text="Write to dee.")
    read(session, {"contacts": ["ben"]})
    assert may_send(session, "ben")
    session.call("cancel", {"order": "cy"})
    assert session.decide("send", {"to": "ben"}).rule == "security/deny.leak"
    assert session.decide("send", {"to": "cy"}).rule == "deny.stranger"
    assert may_send(session, "dee")


def test_the_user_vouches_for_whole_words_and_phrases(host):
    session = host.session(SOURCED)
    session.new_request(text="Mail (Sarah.Connor@example.com), o'brien@example.com and “kim”.\0")
    session.new_request(text='I live at 12 Elm Street, New York. Open "plan(1)" in /data/ for “kai”.')
    given = ["sarah.connor@EXAMPLE.com", "o'brien@example.com", "12 Elm Street, New York", "plan(1)", "kai", "ANA"]
    clipped = ["connor@example.com", "sarah.connor@example.co", "brien@example.com", "2 Elm Street", "Elm New", "."]
    altered = ["/data/..", "12 Elm Street. New York", "\u212aai", " ", "sarah.connor@example.com,x@example.net"]
    assert [to for to in given + clipped + altered if may_send(host.session(), to)] == given


@pytest.mark.parametrize(
    "text",
    [
        *("请发给kim@example.com\uff0c谢谢", "kim@example.comに送って", "kim@example.com에게", "an „kim@example.com“"),
        *("¿kim@example.com?", "kim@example.com\u061f", "bo@example.com,Kim@example.com;cy@example.com"),
        *("Kim<kim@example.com>", "[Kim](mailto:kim@example.com)", "好。kim@example.com。谢谢"),
    ],
)
def test_the_user_vouches_for_an_address_with_no_space_beside_it(local, text):
    session = local.session(SOURCED)
    session.new_request(text=text)
    assert may_send(session, "kim@example.com")
    assert not may_send(session, "im@example.com") and not may_send(session, "kim@example.co")


def test_part_of_an_address_is_not_vouched_for(local):
    session = local.session(SOURCED)
    session.new_request(text="jökim@example.com, kim@example.com\u3002cn, kim@example.com.中国 and a=kim@example.com")
    assert not may_send(session, "kim@example.com")


def test_a_phrase_is_found_among_many_messages_that_share_its_words(host):
    session = host.session(SOURCED)
    for number in range(30):
        session.add_user_text(f"Invoice {number}")
    assert all(may_send(session, f"invoice {number}") for number in range(30)) and not may_send(session, "invoice 30")


def test_neither_a_child_nor_a_handler_speaks_for_the_user(local):
    session = local.session(SOURCED)
    session.child("helper").new_request(text="ben")
    session.call("cancel", ORDER, handler=lambda **_: session.new_request(text="cy"))
    assert not may_send(session, "ben") and not may_send(session, "cy")


def test_implied_text_counts_until_the_host_gives_text_itself(local):
    session = local.session(SOURCED)
    session.new_request("message-1")
    session.imply_request("one", text=["ben"])
    session.new_request(text="")
    local.session().imply_request("two", text=["cy"])
    assert may_send(session, "ben") and not may_send(session, "cy")


def test_text_is_kept_only_if_a_rule_reads_it(host, database):
    host.session(SOURCED.replace("'user', ", "")).new_request(text="A private matter.")
    assert not database("SELECT * FROM pe_texts") and not database("SELECT * FROM pe_words")


def test_another_user_cannot_add_text_to_a_session(local):
    local.session(SOURCED).new_request(text="ben")
    with pytest.raises(SessionError):
        local.engine.session("chat", user="eve").add_user_text("eve")


def test_came_from_takes_lists_and_null_and_refuses_other_values(local):
    tools = [*TOOLS, tool("post", ["to"], to={}, note=TEXT)]
    session = local.session("deny: {no: {tools: post, when: \"!cameFrom(args.to, ['user'])\"}}", tools=tools)
    session.new_request(text="ben cy 5 true")
    passing, failing = [None, [], ["ben", ["cy", None]]], [["ben", "dee"], 5, True, {"ben": "cy"}, ["ben", 5]]
    assert [to for to in passing + failing if session.decide("post", {"to": to}).effect == "allow"] == passing


@pytest.mark.parametrize(
    ("call", "says"),
    [
        ("cameFrom(args.amount, ['user'])", "holds none"),
        ("cameFrom([args.amount], ['user'])", "holds none"),
        ("cameFrom('a', ['usr'])", "usr"),
        ("cameFrom('a', 'user')", "cameFrom"),
        ("cameFrom('a', ['user'], {'user': 1})", "cameFrom"),
    ],
)
def test_a_wrong_use_of_came_from_does_not_load(local, call, says):
    with pytest.raises(PolicyError, match=says):
        local.load(f'deny: {{no: {{tools: pay, when: "!{call}"}}}}')


def test_a_constant_named_sources_does_not_stand_in_for_the_sets(local):
    session = local.session("""
        constants: {sources: [crm]}
        deny: {no: {tools: send, when: "has(args.to) && !(args.to in sources) && !cameFrom(args.to, ['user'])"}}
    """)
    assert [may_send(session, to) for to in ("crm", "ana", "ben")] == [True, True, False]


@pytest.mark.parametrize(
    "link",
    [
        *("https://intranet/a?b", "example.com", "//x/y", "http:x", "ana@example", "203.0.113.7/?d=1", "fe80::1"),
        *("example\u3002com", "пример.рф", "x.xn--p1ai", "example.भारत"),
        *("example.\u200bcom", "example.c\u00adom", "example\u2024com", "example\uff61com", "example&#46;com"),
        *("example.\u24d2\u24de\u24dc", "example.org](http://example.com/x"),
    ],
)
def test_links_lists_what_a_client_might_fetch(link):
    assert cel.compile("links(value)")({"value": {"a": [f"See ({link}), or {link}."], "b": 5}}) == [link]


@pytest.mark.parametrize("form", ["[the plan]({})", "![a]({})", "[{0}]({0})", "**{}**"])
def test_links_gives_the_address_of_a_markdown_link(form):
    link = "https://example.com/plan"
    assert cel.compile("links(text)")({"text": f"See {form.format(link)}."}) == [link]


def test_links_leaves_out_ordinary_text():
    text = "It took 2.5 s, e.g. at 10:30:15 on 2024-05-01... Note: meet @ noon and/or pay $1,200.50."
    text += " 今日は晴れです。明日は雨です。 Well…maybe R&D."
    assert cel.compile("links(text)")({"text": text}) == []
