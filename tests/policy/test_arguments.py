"""What rules may assume of the arguments that they read."""

import pytest

from policyengine import Engine
from policyengine.errors import PolicyError
from policyengine.policy import load

OPTIONS = {"type": "object", "properties": {"forceDelete": {"type": "boolean"}}}
FORCED = "has(args.options) && has(args.options.forceDelete) && args.options.forceDelete"
ID = "6f1c0a52-9d3b-4e7a-8c21-abcdef012345"


def tool(name, **properties):
    return {"name": name, "inputSchema": {"type": "object", "properties": properties, "required": list(properties)}}


@pytest.fixture
def call(write):
    """Make one call under some rules, and give its outcome and the arguments that reached the handler."""

    def run(rules, definition, args):
        received = []
        path = write(f"scopes:\n  all: {{tools: '*', granted: true}}\n{rules}")
        handlers = {definition["name"]: lambda **given: received.append(given)}
        with Engine.load(path, tools=[definition], handlers=handlers, store="memory", audit="off") as engine:
            return engine.session(user="ana").call(definition["name"], args), received

    return run


@pytest.mark.parametrize(
    "rules",
    [
        f"deny:\n  a: {{tools: delete, when: {FORCED}}}",
        f"variables:\n  forced: {FORCED}\napprove:\n  a: {{tools: delete, when: forced}}",
        f"limits:\n  a: {{tools: delete, max: 1, amount: '{FORCED} ? 5 : 1'}}",
    ],
)
def test_a_second_name_for_a_nested_field_cannot_get_past_a_rule(rules, call):
    delete = tool("delete", options=OPTIONS, note=OPTIONS)

    outcome, received = call(rules, delete, {"options": {"force_delete": True}, "note": {}})
    assert (outcome.status, received) == ("denied", [])
    assert "force_delete" in outcome.text

    unread = {"options": {"forceDelete": False}, "note": {"anything": 1}}
    assert call(rules, delete, unread)[1] == [unread]


def test_the_items_of_a_list_that_a_rule_reads_take_no_undeclared_keys(call):
    delete = tool("delete", rows={"type": "array", "items": OPTIONS})
    rules = "deny:\n  a: {tools: delete, when: 'args.rows.exists(row, has(row.forceDelete))'}"

    assert call(rules, delete, {"rows": [{}, {"force_delete": True}]})[0].status == "denied"
    assert call(rules, delete, {"rows": [{}]})[0].status == "ok"


@pytest.mark.parametrize(
    ("extra", "options"), [("", {**OPTIONS, "additionalProperties": True}), (", observe: true", OPTIONS)]
)
def test_an_object_stays_open_if_its_schema_says_so_or_the_rule_only_observes(extra, options, call):
    rules = f"deny:\n  a: {{tools: delete, when: {FORCED}{extra}}}"
    assert call(rules, tool("delete", options=options), {"options": {"other": 1}})[0].status == "ok"


def test_rules_for_a_tool_outside_the_catalog_close_its_objects_too(write):
    policy = load(write(f"deny:\n  a: {{tools: delete, when: {FORCED}}}"), [tool("delete", options=OPTIONS)])
    assert not policy.rules_for(policy.tools["delete"]).tool.is_valid({"options": {"force_delete": True}})


EMAIL = {"type": "string", "format": "email"}
SEND = tool("send", id={"type": "string", "format": "uuid"}, to=EMAIL, cc={"type": "array", "items": EMAIL})


@pytest.mark.parametrize(
    ("when", "wrong", "right"),
    [
        ("args.id == '%s'", ID.upper(), ID),
        ("'%s' != args.id", ID.replace("-", ""), ID),
        ("args.to in ['a@b.org', '%s']", "Ana@Example.com", "Ana@example.com"),
        ("args.to.endsWith('%s')", "@Example.com", "@example.com"),
        ("args.to.endsWith('%s')", ".Example.com", ".example.com"),
        ("args.id.startsWith('%s')", "A1B2", "a1b2"),
        ("args.id.endsWith('%s')", "A1B2", "a1b2"),
        ("args.to.contains('%s')", "@Example.", "@example."),
        ("args.to.split('@')[1] == '%s'", "Example.com", "example.com"),
        ("{'%s': true}[args.id]", ID.upper(), ID),
        ("args.cc == ['%s']", "ana@Example.com", "ana@example.com"),
        ("'%s' in args.cc", "ana@Example.com", "ana@example.com"),
        ("args.cc.exists(address, address == '%s')", "ana@Example.com", "ana@example.com"),
    ],
)
def test_a_constant_in_a_spelling_that_rules_never_see_is_an_error(when, wrong, right, write):
    def policy(condition):
        return load(write(f'deny:\n  a: {{tools: send, when: "{condition}"}}'), [SEND])

    with pytest.raises(PolicyError) as caught:
        policy(when % wrong)
    assert [(finding.code, finding.hint) for finding in caught.value.findings] == [("never-equal", f"write `{right}`")]
    assert policy(when % right).tools
    assert policy(f"{when % wrong} || {when % right}").tools


def test_the_name_in_a_mail_address_keeps_its_case(write):
    when = "args.to.startsWith('Ana@') || args.to.contains('Ana') || args.to.split('@')[0] == 'Ana'"
    assert load(write(f'deny:\n  a: {{tools: send, when: "{when}"}}'), [SEND]).tools


def test_a_new_format_that_would_switch_a_rule_off_quarantines_the_tool(write):
    path = write("deny:\n  a: {tools: send, when: \"args.to == 'ana@Example.com'\"}")
    policy = load(path, [tool("send", to={"type": "string"})])
    assert list(policy.with_tools([SEND]).quarantined) == ["send"]
