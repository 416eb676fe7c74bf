"""Rules and keys see the arguments as the tool will: in one spelling, and with their defaults."""

from decimal import Decimal

import pytest
from pydantic import BaseModel

from tests.engine.host import NUMBER, TEXT, raising, tool

LOWER = "6f1c0a52-9d3b-4e7a-8c21-abcdef012345"
UPPER = LOWER.upper()
TYPED = [
    tool("cancel", ["order"], order={**TEXT, "format": "uuid"}),
    tool("send", ["to"], to={**TEXT, "format": "email"}),
    tool("get_order"),
]
spellings = pytest.mark.parametrize("sent", [LOWER, UPPER, UPPER.replace("-", "")])


@spellings
@pytest.mark.parametrize("known", [LOWER, UPPER])
def test_facts_and_state_match_an_argument_however_either_is_spelled(local, sent, known):
    rules = """
        facts: {frozen: {type: array, items: {type: string}}}
        state:
          held: {tools: get_order, key: result, value: true}
          last: {tools: get_order, value: result}
        deny:
          by-fact: {tools: cancel, when: args.order in facts.frozen}
          by-key: {tools: cancel, when: args.order in state.held}
          by-value: {tools: cancel, when: has(state.last) && args.order == state.last}
    """
    session = local.session(rules, facts={"frozen": [known]}, tools=TYPED)
    session.call("get_order", handler=lambda: known)
    results = {verdict.rule: verdict.result for verdict in session.explain("cancel", {"order": sent}).verdicts}
    assert set(results.values()) == {"matches"} and len(results) == 4
    assert session.decide("cancel", {"order": LOWER.replace("6", "7")}).effect == "allow"


@pytest.mark.parametrize(
    ("format", "sent", "known"),
    [
        ("uuid", LOWER, f"{{{UPPER}}}"),
        ("uuid", UPPER, f"urn:uuid:{LOWER}"),
        ("ipv6", "2001:db8::1", "2001:0DB8:0:0:0:0:0:0001"),
        ("hostname", "db.acme.com", "DB.Acme.com"),
    ],
)
@pytest.mark.parametrize(
    "when",
    [
        "args.id in facts.frozen",
        "args.id == args.note",
        "args.either in facts.frozen",
        "type(args.either) == string && args.either in facts.frozen",
        "args.row.id in facts.frozen",
    ],
)
def test_every_spelling_in_a_fact_or_another_argument_matches(local, when, format, sent, known):
    rules = f"facts: {{frozen: {{type: array}}}}\ndeny: {{frozen: {{tools: act, when: {when}}}}}"
    typed = {**TEXT, "format": format}
    either = {"anyOf": [typed, {"const": "mine"}, {"type": "null"}]}
    row = {"type": "object", "properties": {"id": typed}, "required": ["id"]}
    args = {"id": sent, "note": known, "either": sent, "row": {"id": sent}}
    act = tool("act", list(args), id=typed, note=TEXT, either=either, row=row)
    verdicts = local.session(rules, facts={"frozen": [known]}, tools=[act]).explain("act", args).verdicts
    assert {verdict.result for verdict in verdicts} == {"matches"}


def test_a_host_name_that_looks_like_a_uuid_does_not_hide_it(local):
    rules = "facts: {frozen: {type: array}}\ndeny: {frozen: {tools: act, when: args.id in facts.frozen}}"
    act = tool("act", ["host", "id"], host={**TEXT, "format": "hostname"}, id={**TEXT, "format": "uuid"})
    bare = UPPER.replace("-", "")
    session = local.session(rules, facts={"frozen": [bare]}, tools=[act])
    for args in ({"host": bare, "id": LOWER}, {"id": LOWER, "host": bare}):
        assert session.decide("act", args).rule == "deny.frozen"


def test_a_user_or_an_approver_matches_an_address_however_its_domain_is_spelled(local):
    rules = "deny: {self: {tools: send, when: args.to == session.user}}\n"
    engine = local.load(rules + "approve: {other: {tools: send, by: approver.id != args.to}}", tools=TYPED)
    session = engine.session(user="ana@Acme.com")
    assert session.call("send", {"to": "ana@ACME.com"}).rule == "deny.self"
    id = session.call("send", {"to": "ben@acme.com"}).approval
    assert [engine.approvals.may_answer(id, by) for by in ("ben@Acme.com", "cy@Acme.com")] == [False, True]


@pytest.mark.parametrize(
    "when",
    [
        "facts.env == 'PROD'",
        "facts.env == 'PROD' && args.host != 'other'",
        "session.user.startsWith('PR')",
        "facts.envs[args.host] == 'PROD'",
        "[facts.env].exists(env, env != args.host + '.' && env == 'PROD')",
        "facts.env == args.name",
        "args.name.startsWith(facts.env)",
        "args.name != facts.env.lowerAscii()",
        "[args.name].all(name, !(name in [facts.env.lowerAscii()]))",
        "facts.envs[args.host] != facts.env.lowerAscii()",
    ],
)
def test_an_argument_cannot_change_how_other_data_compares(local, when):
    rules = f"""
        facts: {{env: {{type: string}}, envs: {{type: object, additionalProperties: {{type: string}}}}}}
        deny: {{production: {{tools: ping, when: "{when}"}}}}
    """
    ping = tool("ping", ["host", "name"], host={**TEXT, "format": "hostname"}, name=TEXT)
    session = local.load(rules, tools=[ping]).session(user="PROD", facts={"env": "PROD", "envs": {"Prod": "PROD"}})
    verdicts = session.explain("ping", {"host": "prod", "name": "PROD"}).verdicts
    assert {verdict.result for verdict in verdicts} == {"matches"}


def test_a_state_key_is_found_in_any_spelling_while_another_entry_is_in_doubt(host):
    rules = """
        state: {banned: {tools: ban, key: args.name, value: result}}
        deny: {banned: {tools: ping, when: args.host in state.banned}}
    """
    tools = [tool("ban", ["name"], name=TEXT), tool("ping", ["host"], host={**TEXT, "format": "hostname"})]
    session = host.session(rules, tools=tools)
    session.call("ban", {"name": "DB.Corp.com"}, handler=lambda name: True)
    session.call("ban", {"name": "other"}, handler=raising(TimeoutError()))
    names = ["db.corp.com", "Db.corp.COM", "web.corp.com"]
    outcomes = [session.call("ping", {"host": name}, handler=lambda host: "Up.") for name in names]
    assert [(outcome.status, outcome.errored) for outcome in outcomes] == [("denied", False)] * 2 + [("ok", False)]


def test_what_a_result_spells_another_way_is_found_by_a_later_argument(local):
    rules = """
        state: {seen: {tools: look_up, key: result, value: "{'owner': 'PROD'}"}}
        sources: {hosts: {tools: look_up, values: "[result]"}}
        deny:
          unseen: {tools: ping, when: "!(args.host in state.seen) || state.seen[args.host].owner != 'PROD'"}
          unknown: {tools: ping, when: "!cameFrom(args.host, ['hosts'])"}
    """
    tools = [tool(name, ["host"], host={**TEXT, "format": "hostname"}) for name in ("look_up", "ping")]
    session = local.session(rules, tools=tools)
    session.call("look_up", {"host": "prod"}, handler=lambda host: "Prod")
    assert [session.decide("ping", {"host": host}).effect for host in ("pROD", "dev")] == ["allow", "deny"]


def test_an_argument_comes_from_a_source_that_spelled_it_in_upper_case(local):
    rules = """
        sources: {orders: {tools: get_order, values: "[result]"}}
        deny: {unknown: {tools: cancel, when: "!cameFrom(args.order, ['orders'])"}}
    """
    session = local.session(rules, tools=TYPED)
    session.call("get_order", handler=lambda: UPPER)
    assert [session.decide("cancel", {"order": it}).effect for it in (LOWER, "7" + LOWER[1:])] == ["allow", "deny"]


@spellings
def test_a_limit_counts_every_spelling_together(host, sent):
    session = host.session("limits: {once: {tools: cancel, per: args.order, max: 1}}", tools=TYPED)
    assert [session.call("cancel", {"order": order}).status for order in (UPPER, sent)] == ["ok", "denied"]


def test_a_sum_that_was_stored_under_the_spelling_sent_still_counts(host):
    host.session("limits: {once: {tools: cancel, per: args.order, max: 1}}").call("cancel", {"order": UPPER})
    assert host.session(tools=TYPED).call("cancel", {"order": UPPER}).rule == "limits.once"


class Options(BaseModel):
    currency: str = "EUR"
    notify: bool = True


def pay(options: Options | None = None, each: list[Options] = ()) -> str:
    """Pay."""
    return "Paid."


ONCE = "idempotency: {once: {tools: pay, key: call.digest}}"


def test_a_rule_sees_the_defaults_of_nested_objects(local):
    rules = """
        deny:
          one: {tools: pay, when: args.options != null && has(args.options.notify) && args.options.notify}
          each: {tools: pay, when: 'args.each.exists(o, has(o.notify) && o.notify)'}
    """
    session = local.session(rules, tools=[pay], handlers={})
    calls = [{"options": {}}, {"each": [{"notify": False}, {}]}, {"options": {"notify": False}}, {"options": None}]
    assert [session.decide("pay", args).rule for args in calls] == ["deny.one", "deny.each", None, None]


def test_a_nested_default_makes_the_same_key_whether_or_not_it_is_sent(host):
    session = host.session(ONCE, tools=[pay], handlers={})
    assert [session.call("pay", {"options": sent}).status for sent in ({}, {"currency": "EUR"})] == ["ok", "duplicate"]


def test_a_key_that_was_stored_without_nested_defaults_still_answers_its_repeat(host):
    def tools(amount):
        return [tool("pay", meta={"type": "object", "properties": {"amount": amount}})]

    host.session(ONCE, tools=tools(NUMBER)).call("pay", {"meta": {}})
    assert host.session(tools=tools({**NUMBER, "default": 1})).call("pay", {"meta": {}}).status == "duplicate"


class Account(BaseModel):
    balance: Decimal


def test_a_decimal_is_text_where_the_output_schema_says_so(local):
    tools = [tool("get_order") | {"outputSchema": Account.model_json_schema(mode="serialization")}, tool("send")]
    rules = "state: {a: {tools: get_order, value: result}}\ndeny: {b: {tools: send, when: double(state.a.balance) < 1}}"
    session = local.session(rules, tools=tools)
    session.call("get_order", handler=lambda: Account(balance="2.50"))
    assert session.decide("send").effect == "allow"
