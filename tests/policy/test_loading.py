import copy
import json
import shutil
from datetime import timedelta
from pathlib import Path

import pytest

from policyengine.authoring.lint import lint
from policyengine.catalog import Tool
from policyengine.errors import PolicyError
from policyengine.policy import catalog_files, load
from policyengine.policy.sections import Approve, Audit, Capture, Deny, Failure, Idempotency, Limit, Scope

EXAMPLE = Path(__file__).parent / "example.yaml"
FORCE = "deny:\n  a: {tools: '*', when: has(args.delta) && args.delta > 5}\n"


def without(tools, name):
    return {server: [tool for tool in listed if tool["name"] != name] for server, listed in tools.items()}


def renamed(tools, old, new):
    return json.loads(json.dumps(tools).replace(f'"{old}"', f'"{new}"'))


def codes(call, *args):
    with pytest.raises(PolicyError) as caught:
        call(*args)
    return [finding.code for finding in caught.value.findings if finding.severity == "error"]


def test_every_section_compiles_to_rules_that_run(tools):
    policy = load(EXAMPLE, tools)
    rules = policy.rules["adjust_stock"]
    names = {"args": {"sku": "A", "delta": -20}, "state": {"stock": {}}, "session": {"user": "ana"}}

    assert rules.of(Deny)[0].when(names) is True
    assert rules.of(Deny)[0].message(names) == "Call get_stock for A first."
    assert rules.of(Approve)[0].when(names) is True
    assert rules.of(Approve)[0].by({**names, "approver": {"id": "ana"}}) is False
    [limit] = rules.of(Limit)
    assert (limit.amount(names), limit.max(names), limit.per(names)) == (20, 500, "ana")
    assert (rules.of(Idempotency)[0].ignore, rules.of(Idempotency)[0].ttl) == ({"reason"}, timedelta(hours=24))
    assert rules.tool.hidden == {"idempotency_key"} and "idempotency_key" not in rules.tool.arguments
    assert rules.of(Audit)[0].args == {"sku", "delta", "reason"}
    assert {"state", "session.request", "call.digest"} <= rules.reads
    assert policy.rules["get_stock"].of(Failure)[0].when({"result": "Error: down"}) is True
    assert policy.rules["get_stock"].of(Failure)[0].when({"result": {"units": 1}}) is False
    assert policy.budgets.schema_tokens({"facts": {"channel": "web"}}) == 8000
    assert policy.facts["channel"].default == "cli" and "string" in policy.facts["channel"].problem(5)
    assert list(policy.defer) == ["get_stock", "github__delete_repo", "read_file"]
    assert policy.select(["writes", "read_*", "gone"]) == {"adjust_stock", "delete_product", "read_file"}
    assert (policy.state, policy.untimed_keys) == ({"stock": True}, ("idempotency.stock-change",))


def test_a_rule_is_specialised_to_each_tool(write, tools):
    rule = "deny:\n  a: {tools: '*', when: has(args.sku) && args.sku == 'X', message: '${tool.name}: ${args.sku}'}"
    policy = load(write(rule), tools)

    assert [name for name in policy.tools if policy.rules[name].of(Deny)] == [
        "adjust_stock",
        "delete_product",
        "get_stock",
    ]
    for name in ("get_stock", "delete_product"):
        assert policy.rules[name].of(Deny)[0].message({"args": {"sku": "X"}}) == f"{name}: X"


def test_tools_that_a_rule_cannot_tell_apart_share_one_program(write, tools):
    policy = load(write("defer:\n  a: {tools: '*', when: session.user == 'ana'}"), tools)
    assert len({rules[0].when for rules in policy.defer.values()}) == 1


def test_state_rules_say_which_expressions_need_the_result(write, tools):
    rules = """
    state:
      a: {tools: get_stock, when: '!call.errored', key: args.sku, value: result.units}
      b: {tools: get_stock, key: string(result.units), value: 'null'}
    """
    captures = load(write(rules), tools).rules["get_stock"].of(Capture)
    late = [(rule.late_when, rule.late_key, rule.late_value) for rule in captures]
    assert late == [(True, False, True), (False, True, False)]


def test_queries_are_logged_only_when_a_rule_names_the_search(write, tools):
    assert load(write("audit:\n  a: {tools: tool_search, args: query}"), tools).logs_queries
    assert not load(write("audit:\n  a: {tools: '*', args: '*'}"), tools).logs_queries


def test_with_no_tools_expressions_are_still_checked(write):
    assert load(EXAMPLE).tools == {}
    assert "no-catalog" in [finding.code for finding in lint(EXAMPLE)]
    assert codes(load, write("deny:\n  a: {tools: x, when: args.any == session.usr}")) == ["unknown-field"]


def test_never_deferring_too_much_fails_lint_and_not_a_host(write, tools):
    path = write("budgets: {schema_tokens: 10}\ndefer:\n  a: {tools: '*', mode: never}")
    assert "over-budget" in [finding.code for finding in lint(path, tools)]
    assert load(path, tools).tools


def test_a_host_may_offer_fewer_tools_than_the_catalog(write, tools, tmp_path):
    (tmp_path / "own.json").write_text(json.dumps(tools[""]))
    (tmp_path / "hub.json").write_text(json.dumps({"tools": tools["github"]}))
    path = write("catalog: {'': own.json, github: hub.json}\n" + FORCE + "  b: {tools: github__delete_repo}")

    assert len(load(path).tools) == 6
    assert list(load(path, tools[""][:1]).tools) == ["get_stock"]


def test_the_digest_follows_content_and_not_layout(tmp_path, tools):
    head, *sections = EXAMPLE.read_text().split("\n\n")
    for number, text in enumerate(reversed(sections)):
        (tmp_path / f"{number}.yaml").write_text(f"# part\nversion: 1\n{text}")
    (tmp_path / "z.yml").write_text(head)
    assert load(tmp_path, tools).digest == load(EXAMPLE, tools).digest

    (tmp_path / "z.yml").write_text(head + "\ndeny: {more: {tools: shell}}")
    assert load(tmp_path, tools).digest != load(EXAMPLE, tools).digest


def test_a_config_map_loads_each_file_once(tmp_path, tools):
    (tmp_path / "..2027_01").mkdir()
    shutil.copy(EXAMPLE, tmp_path / "..2027_01/policy.yaml")
    (tmp_path / "..data").symlink_to("..2027_01")
    (tmp_path / "policy.yaml").symlink_to("..data/policy.yaml")
    (tmp_path / "again.yaml").symlink_to("policy.yaml")
    (tmp_path / "loop").symlink_to(".")
    for name in ("a_test.yaml", "policyengine.yaml", ".hidden.yaml", "notes.txt"):
        (tmp_path / name).write_text("not: [a policy")

    assert load(tmp_path, tools).name == "inventory"


def test_a_missing_or_empty_policy_is_an_error(tmp_path, write):
    assert codes(load, tmp_path) == codes(load, tmp_path / "nowhere") == ["no-policy"]
    write("")
    (tmp_path / "deny.yaml").touch()
    assert codes(load, tmp_path) == ["empty-file"]
    (tmp_path / "deny.yaml").unlink()
    (tmp_path / "deny.yaml").symlink_to("gone.yaml")
    assert codes(load, tmp_path) == ["unreadable"]


def test_a_broken_link_to_a_folder_of_rules_is_refused(write, tmp_path):
    write("")
    (tmp_path / "shared").symlink_to("../not-checked-out")
    assert codes(load, tmp_path) == ["unreadable"]


def test_a_changed_tool_is_quarantined_alone_until_it_fits_again(tools):
    policy = load(EXAMPLE, tools).with_tools(renamed(tools, "delta", "change"))

    assert list(policy.quarantined) == ["adjust_stock"] and "delta" in policy.quarantined["adjust_stock"]
    assert "get_stock" in policy.tools and policy.select("writes") == {"delete_product"}
    with pytest.raises(KeyError):
        policy.rules["adjust_stock"]
    assert policy.with_tools(tools).rules["adjust_stock"].of(Approve)


def test_renaming_a_guarded_argument_cannot_switch_a_rule_off(write, tools):
    policy = load(write(FORCE), tools)
    changed = renamed(tools, "delta", "change")

    assert list(policy.with_tools(changed).quarantined) == ["adjust_stock"]
    assert list(policy.with_tools(changed).with_tools(changed).quarantined) == ["adjust_stock"]
    assert list(policy.reloaded(changed).quarantined) == ["adjust_stock"]
    assert policy.with_tools(without(tools, "adjust_stock")).quarantined == {}


def test_new_tools_come_under_the_rules(write, tools):
    policy = load(write(FORCE)).with_tools(tools)
    assert policy.rules["adjust_stock"].of(Deny)[0].when({"args": {"delta": 6}}) is True


def test_a_reload_passes_over_gone_and_changed_tools_but_not_mistakes(tmp_path, tools, monkeypatch):
    monkeypatch.chdir(tmp_path)
    path = Path(shutil.copy(EXAMPLE, tmp_path))
    policy = load(path.name, tools)
    monkeypatch.chdir("/")
    now = renamed(without(tools, "read_file"), "delta", "change")

    assert list(policy.reloaded(now).reloaded(now).quarantined) == ["adjust_stock"]
    path.write_text(EXAMPLE.read_text().replace("approver.id", "approver.name"))
    assert codes(policy.reloaded, now) == ["unknown-field"]
    path.write_text(EXAMPLE.read_text().replace("args.sku in", "args.skew in"))
    assert codes(policy.reloaded, tools) == ["unknown-argument"]


def test_rules_can_be_built_for_a_tool_outside_the_catalog(tools):
    policy, definition = load(EXAMPLE), copy.deepcopy(tools[""][1])
    rules = policy.rules_for(Tool.parse(definition))

    assert [rule.name for rule in rules.of(Scope) + rules.of(Approve)] == ["scopes.stock:write", "approve.large-change"]
    assert codes(policy.rules_for, Tool.parse(renamed(definition, "delta", "change"))) == ["unknown-argument"]


def test_rules_about_a_server_that_is_down_wait_for_its_tools(write, tools):
    rules = """
    categories:
      all: {tools: '*'}
    deny:
      a: {tools: github__delete_repo}
      b: {tools: all, when: has(args.repo) && args.repo == 'main'}
    """
    path, own = write(rules), tools[""]
    policy = load(path, own, unavailable=["github"]).reloaded(own)

    assert len(policy.with_tools(tools).rules["github__delete_repo"].of(Deny)) == 2
    assert codes(lambda: load(path, own, unavailable=["git"])) == ["unknown-tool"]


def test_the_catalogs_files_are_known_before_they_exist(write, tmp_path):
    assert catalog_files(write("catalog: {git: saved/git.json}")) == {"git": str(tmp_path / "saved/git.json")}
    assert catalog_files(write("")) == {}


def test_a_warning_for_one_rule_does_not_hide_an_error_for_another(write, tools):
    anything = {"name": "any", "inputSchema": {"properties": {"delta": {}}, "additionalProperties": True}}
    rules = """
    variables: {big: args.detla > 1}
    deny: {a: {tools: any, when: big}, b: {tools: adjust_stock, when: big}}
    """
    assert codes(load, write(rules), [anything, *tools[""]]) == ["unknown-argument"]


def test_a_tool_named_like_a_glob_cannot_take_a_rule_from_the_others(write):
    served = {"srv": [{"name": name} for name in ("*", "delete_*", "delete_all", "a[0]")]}
    policy = load(write("deny: {a: {tools: srv__delete_*}}"), served)

    assert policy.rules["srv__delete_all"].of(Deny)
    assert policy.select("srv__*") == policy.tools.keys()
    assert policy.select(["srv__[*]", "srv__a[0]"]) == {"srv__*", "srv__a[0]"}


def test_a_facts_problem_does_not_quote_its_value(write):
    schema = "{type: object, additionalProperties: false, properties: {pin: {type: integer}}}"
    problem = load(write(f"facts:\n  card: {schema}")).facts["card"].problem

    assert problem("secret") == 'it breaks `type: "object"`'
    assert problem({"pin": "secret"}) == "it breaks `properties/pin/type`"
    assert problem({"secret": 1}) == "it breaks `additionalProperties: false`"


def tool(name, *arguments, **more):
    return {"name": name, "inputSchema": {"properties": {each: {"type": "string"} for each in arguments}}, **more}


OWNER = "deny:\n  a: {tools: '*', when: has(args.owner) && args.owner != 'acme'}\n"


def test_a_renamed_argument_is_caught_while_other_tools_keep_it(write):
    policy = load(write(OWNER), [tool("a", "owner"), tool("b", "owner")])
    changed = [tool("a", "org"), tool("b", "owner")]

    assert "`owner`" in policy.with_tools(changed).quarantined["a"]
    assert list(policy.with_tools(changed).reloaded(changed).with_tools(changed).tools) == ["b"]
    assert policy.with_tools([tool("a"), tool("b", "owner", "page")]).quarantined == {}

    write(OWNER.replace("}", " || has(args.org) && args.org != 'acme'}"))
    assert policy.with_tools(changed).reloaded(changed).quarantined == {}


@pytest.mark.parametrize(
    ("test", "old", "new"),
    [
        ("args.x == 5", {"type": "integer"}, {"type": "string"}),
        ("args.x == 'delete'", {"enum": ["get", "delete"]}, {"enum": ["get", "DELETE"]}),
        ("has(args.x.force)", *({"properties": {key: {}}, "additionalProperties": False} for key in ("force", "hard"))),
    ],
)
def test_a_test_cannot_lose_its_meaning_for_one_tool_of_several(test, old, new, write):
    def pair(first):
        return [{"name": name, "inputSchema": {"properties": {"x": x}}} for name, x in {"a": first, "b": old}.items()]

    policy = load(write(f"deny:\n  a:\n    tools: '*'\n    when: has(args.x) && {test}"), pair(old))

    assert list(policy.with_tools(pair(new)).quarantined) == ["a"]
    assert policy.with_tools(pair({**old, "description": "Reworded."})).quarantined == {}


def test_a_first_output_schema_or_a_roll_back_is_no_loosening(write):
    rules = """
    failures: {a: {tools: '*', when: has(result.error)}}
    approve: {a: {tools: '*', when: '!tool.annotations.readOnlyHint'}}
    """
    first = [tool("a", annotations={"readOnlyHint": True}), tool("b")]
    second = [tool("a", outputSchema={"properties": {"id": {}}, "additionalProperties": False}), tool("b")]
    upgraded = load(write(rules), first).with_tools(second)

    assert upgraded.quarantined == upgraded.with_tools(first).quarantined == {}


def test_a_tool_that_a_rule_never_applied_to_does_not_pay_for_another(write):
    policy = load(write(OWNER), [tool("a", "owner"), tool("b", "page")])
    assert list(policy.with_tools([tool("a", "org"), tool("b", "cursor"), tool("c")]).quarantined) == ["a"]


@pytest.mark.parametrize(
    "rules",
    [
        "approve: {a: {tools: '*', when: '!tool.annotations.readOnlyHint'}}",
        "categories: {w: {tools: '*', when: '!tool.annotations.readOnlyHint'}}\ndeny: {a: {tools: w}}",
        "scopes: {a: {tools: '*', granted: tool.annotations.readOnlyHint}}",
        "sources: {a: {tools: '*', when: tool.annotations.readOnlyHint, values: result}}",
        "categories: {r: {tools: '*', when: tool.annotations.readOnlyHint}}\nsources: {a: {tools: r, values: result}}",
    ],
)
def test_a_server_cannot_talk_its_way_out_of_a_rule(rules, write, tmp_path):
    writes, reads = [tool("wipe")], [tool("wipe", annotations={"readOnlyHint": True})]
    path = write(f"catalog: tools.json\n{rules}")
    (tmp_path / "tools.json").write_text(json.dumps(writes))
    policy = load(path, writes).with_tools(reads)

    assert "loosen" in policy.quarantined["wipe"] and policy.reloaded(reads).tools == {}
    assert load(path, reads).with_tools(writes).quarantined == {}
    (tmp_path / "tools.json").write_text(json.dumps(reads))
    assert policy.reloaded(reads).with_tools(reads).quarantined == {}


def test_a_misspelled_guard_is_caught_when_its_tools_arrive(write):
    policy = load(write("deny: {a: {tools: pay_*, when: has(args.ammount)}}"), [tool("get")])
    assert list(policy.with_tools([tool("get"), tool("pay_out", "amount")]).quarantined) == ["pay_out"]


def test_new_tools_do_not_pay_for_a_server_that_is_still_down(write):
    policy = load(write(OWNER), [tool("a")], unavailable=["github"])
    assert policy.with_tools([tool("a"), tool("b")]).quarantined == {}


def test_a_link_with_a_tests_name_does_not_hide_its_target(write, tmp_path):
    write("")
    (tmp_path / "deny.yaml").write_text("version: 1\ndeny: {a: {tools: '*'}}")
    (tmp_path / "a_test.yaml").symlink_to("deny.yaml")
    assert load(tmp_path).rule_names == ("deny.a",)


def test_a_rule_keeps_its_description(write, tools):
    policy = load(write("deny:\n  no-shell: {tools: shell, description: Too broad to review.}"), tools)
    assert policy.descriptions == {"deny.no-shell": "Too broad to review."}
    assert policy.rules["shell"].of(Deny)[0].description == "Too broad to review."


def test_an_approve_rules_digest_follows_the_rule_and_what_it_reads(write, tools):
    def digest(limit=5, other=1, timeout="15m"):
        path = write(f"""
            constants: {{limit: {limit}, other: {other}}}
            variables: {{large: args.delta > limit}}
            approve:
              big: {{tools: adjust_stock, when: large, timeout: {timeout}}}
        """)
        return load(path, tools).rules["adjust_stock"].of(Approve)[0].digest

    assert digest() == digest(other=2)
    assert len({digest(), digest(limit=6), digest(timeout="1h")}) == 3


def test_tools_with_equal_schemas_keep_their_own_names_in_findings_and_conditions(write):
    twins = [{"name": name, "inputSchema": {"type": "object", "properties": {"n": {}}}} for name in ("one", "two")]
    rules = (
        "variables: {second: tool.name == 'two'}\ndeny:\n  a: {tools: one, when: second}\n  b: {tools: two, when: %s}"
    )
    policy = load(write(rules % "second"), twins)
    assert [len(policy.rules[name].of(Deny)) for name in ("one", "two")] == [0, 1]
    with pytest.raises(PolicyError, match="`two` has no argument `m`"):
        load(write(rules % "has(args.m)"), twins)
