"""Loading, reloading and linting policies that extend bases."""

import json
import os
import textwrap
from pathlib import Path

import pytest

from policyengine import Engine
from policyengine.authoring.lint import lint
from policyengine.catalog import Catalog
from policyengine.cli import main
from policyengine.errors import PolicyError
from policyengine.policy import files_under, input_paths, load
from policyengine.policy.sections import Deny

EXTENDS = "extends: {security: {policy: ../security}}\n"
SCOPES = "scopes: {all: {tools: '*', granted: true}}\n"
CAP = """
    parameters:
      cap: {type: integer, default: 5, maximum: 10}
    deny:
      large: {tools: '*', when: has(args.delta) && args.delta > cap}
"""


def tool(name, **properties):
    schemas = {key: {"type": kind} if isinstance(kind, str) else kind for key, kind in properties.items()}
    return {"name": name, "inputSchema": {"type": "object", "properties": schemas, "required": list(properties)}}


@pytest.fixture
def layers(tmp_path, monkeypatch, tools):
    """Write a base, whose catalog is the usual tools, and a team. Returns the team's folder."""
    monkeypatch.chdir(tmp_path)

    def save(base, team=EXTENDS, name="shop"):
        for folder in "security", name:
            Path(folder).mkdir(exist_ok=True)
        Path("security/tools.json").write_text(json.dumps(tools))
        head = "version: 1\nname: security\nbase: true\ncatalog: tools.json\n"
        Path("security/policy.yaml").write_text(head + textwrap.dedent(base))
        Path(name, "policy.yaml").write_text(f"version: 1\nname: {name}\n{SCOPES}{textwrap.dedent(team)}")
        return name

    return save


def extending(fields):
    return f"extends: {{security: {{policy: ../security, {fields}}}}}\n"


def denied_by(policy, name, args):
    return [rule.name for rule in policy.rules[name].of(Deny) if rule.when({"args": args})]


def exception(rule):
    return f"exceptions: {{X: {{rule: {rule}, until: 2099-01-01, reason: r}}}}\n"


OPEN = "categories: {out: {tools: shell, open: true}, shut: {tools: shell}}\ndeny: {a: {tools: [out, shut]}}\n"
MISTAKES = {
    "a missing base": (CAP, "extends: {security: {policy: ../nowhere}}", "shop", "../nowhere", "bad-base", "relative"),
    "not a base": (CAP, "extends: {shop: {policy: policy.yaml}}", "shop", "policy.yaml", "bad-base", "base: true"),
    "another name": (CAP, "extends: {sec: {policy: ../security}}", "shop", "sec:", "bad-base", "write `security:`"),
    "no path": (CAP, "extends: {security: {}}", "shop", "security", "missing-key", "add `policy`"),
    **{
        f"{key} in a base": (f"{key}: {value}", EXTENDS, "security", key, "bad-base", "polic")
        for key, value in [
            ("scopes", "{a: {tools: shell}}"),
            ("idempotency", "{a: {tools: shell, key: call.digest}}"),
            ("defer", "{a: {tools: shell, mode: never}}"),
            ("budgets", "{steps: 1}"),
            ("visibility", "scoped"),
            ("extends", "{security: {policy: .}}"),
        ]
    },
    "out of bounds": (CAP, extending("parameters: {cap: 11}"), "shop", "11", "bad-parameter", "stay within"),
    "text for a number": (CAP, extending("parameters: {cap: '7'}"), "shop", "'7'", "bad-parameter", "stay within"),
    "an unknown parameter": (CAP, extending("parameters: {cpa: 1}"), "shop", "cpa", "bad-parameter", "`cap`"),
    "no value": (CAP.replace("default: 5, ", ""), EXTENDS, "shop", "security", "missing-parameter", "{cap: VALUE}"),
    "a closed category": (OPEN, extending("categories: {shut: read_file}"), "shop", "shut", "bad-category", "open"),
    "an unknown category": (OPEN, extending("categories: {outs: shell}"), "shop", "outs", "bad-category", "`out`"),
    "an unknown added tool": (OPEN, extending("categories: {out: shel}"), "shop", "shel", "unknown-tool", "`shell`"),
    "an open exception": (OPEN + exception("deny.a, tools: out"), EXTENDS, "security", "out", "bad-category", "list"),
    "an unknown rule": (OPEN + exception("deny.b"), EXTENDS, "security", "deny.b", "unknown-rule", "`deny.a`"),
    "the base's rule": (CAP, EXTENDS + exception("security/deny.large"), "shop", "security/", "unknown-rule", "owners"),
    "its bare name": (CAP, EXTENDS + exception("deny.large"), "shop", "deny.large", "unknown-rule", "owners"),
    "the base's constant": (
        CAP,
        EXTENDS + "deny: {a: {tools: shell, when: cap > 1}}",
        "shop",
        "cap",
        "unknown-name",
        "",
    ),
    "the base's state": (
        CAP,
        EXTENDS + "state: {a: {tools: shell, into: security/seen, value: null}}",
        "shop",
        "security/seen",
        "bad-name",
        "rename",
    ),
    "the base's limit": (
        CAP,
        EXTENDS + "limits: {security/a: {tools: shell, max: 1}}",
        "shop",
        "security/a",
        "bad-name",
        "rename",
    ),
    "a misspelling in the base": (
        CAP.replace("delta", "detla"),
        EXTENDS,
        "security",
        "detla",
        "unknown-argument",
        "`delta`",
    ),
    **{
        f"injecting what {when} reads": (
            f"deny: {{a: {{tools: '*', when: \"{when}\"}}}}",
            EXTENDS + "idempotency: {a: {tools: adjust_stock, key: call.digest, inject: reason}}",
            "shop",
            "reason",
            "conflict",
            "another argument",
        )
        for when in ("has(args.reason)", "['reason'].exists(name, name in args)")
    },
}


@pytest.mark.parametrize(("base", "team", "folder", "text", "code", "fix"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_has_its_place_and_fix_and_the_engine_keeps_its_policy(
    base, team, folder, text, code, fix, layers, tools
):
    with Engine.load(layers(CAP), tools=tools, store="memory", audit="off") as engine:
        layers(base, team)
        with pytest.raises(PolicyError) as raised:
            engine.reload()
        decision = engine.session(user="ana").decide("adjust_stock", {"sku": "a", "delta": 6})

    finding = next(finding for finding in raised.value.findings if finding.severity == "error")
    assert (finding.code, Path(finding.file).parent.name) == (code, folder)
    assert finding.excerpt[finding.column - 1 :].startswith(text)
    assert finding.hint and fix in finding.hint
    assert decision.rule == "security/deny.large"


def test_a_base_loads_only_alone_and_then_has_every_tool_in_scope(layers):
    layers(CAP)
    with pytest.raises(PolicyError, match="cannot run on its own"):
        load("security")
    policy = load("security", alone=True)
    assert (policy.is_base, policy.rule_names, policy.scope_names) == (True, ("deny.large",), frozenset())


@pytest.mark.parametrize(
    ("team", "setting", "cap"),
    [
        (EXTENDS, {}, 5),
        (extending("parameters: {cap: 7}"), {}, 7),
        (extending("parameters: {cap: 7}"), {"cap": "2"}, 2),
    ],
)
def test_the_setting_beats_extends_which_beats_the_default(team, setting, cap, layers, tools):
    policy = load(layers(CAP, team), tools, parameters=setting).reloaded(tools).with_tools(tools)
    assert denied_by(policy, "adjust_stock", {"delta": cap}) == []
    assert denied_by(policy, "adjust_stock", {"delta": cap + 1}) == ["security/deny.large"]


def test_the_setting_reaches_every_layer_that_declares_the_name(layers, tools):
    team = layers(CAP, EXTENDS + "parameters: {cap: {type: string}, regions: {type: array}}")
    policy = load(team, tools, parameters={"cap": "3", "regions": '["eu"]'})
    assert policy.parameters == {"security": {"cap": 3}, "": {"cap": "3", "regions": ["eu"]}}


@pytest.mark.parametrize("setting", [{"cap": 11}, {"cap": "many"}, {"cap": float("nan")}, {"cap": None}, {"other": 1}])
def test_a_setting_that_fits_no_parameter_is_refused(setting, layers, tools):
    with pytest.raises(PolicyError, match=r"bad-parameter.*`parameters` setting"):
        load(layers(CAP), tools, parameters=setting)


def test_the_hash_covers_the_base_and_the_values(layers, tools):
    digests = [load(layers(CAP), tools, parameters=values).digest for values in ({}, {"cap": 5}, {"cap": 6})]
    changed = load(layers(CAP.replace("> cap", ">= cap")), tools).digest
    assert digests[0] == digests[1]
    assert len({*digests, changed}) == 3


def test_what_a_teams_tools_lack_is_no_finding(layers):
    base = """
        categories:
          ping: {tools: [shell, 'github__*']}
        deny:
          named: {tools: ping}
          region: {tools: '*', when: "has(args.region) && args.region == 'eu'"}
          path: {tools: '*', when: "has(args.path) && args.path.endsWith('.pem')"}
    """
    assert lint(layers(base), [tool("ping", region={"enum": ["asia"]})]) == []


@pytest.mark.parametrize("test", ["args.delta > 5", "args.delta == 5"])
def test_a_rule_that_does_not_fit_a_tool_names_the_tool_and_the_team(test, layers, tools):
    team = layers(f"deny:\n  large: {{tools: '*', when: has(args.delta) && {test}}}")
    theirs = [tool("count", delta="integer"), tool("shift", delta="string")]
    with pytest.raises(PolicyError) as raised:
        load(team, theirs)
    [finding] = raised.value.findings
    assert (Path(finding.file), finding.line) == (Path("security/policy.yaml"), 6)
    assert "`shift` of `shop`" in finding.message

    policy = load(team, tools)
    assert list(policy.with_tools(theirs).quarantined) == ["shift"]
    with pytest.raises(PolicyError, match="`shift` of `shop`"):
        policy.rules_for(Catalog.parse(theirs).tools["shift"])
    assert [rule.name for rule in policy.rules_for(Catalog.parse(theirs).tools["count"]).of(Deny)] == [
        "security/deny.large"
    ]


@pytest.mark.parametrize("test", ["args.delta > 5", "args.delta == 5"])
def test_a_base_can_guard_by_type_where_tools_disagree(test, layers):
    team = layers(f"deny:\n  large: {{tools: '*', when: has(args.delta) && type(args.delta) == int && {test}}}")
    assert lint(team, [tool("count", delta="integer"), tool("shift", delta="string")]) == []


def test_renaming_an_argument_that_only_the_base_reads_quarantines_the_tool(layers):
    policy = load(layers(CAP), [tool("shift", delta="integer")])
    changed = policy.with_tools([tool("shift", change="integer")])
    assert "`security/deny.large` reads `delta`" in changed.quarantined["shift"]
    assert list(changed.reloaded([tool("shift", change="integer")]).quarantined) == ["shift"]


def test_renaming_a_field_that_the_base_drops_quarantines_the_tool(layers, tools):
    policy = load(layers("results: {hidden: {tools: get_stock, drop: units}}"), tools)
    renamed = json.loads(json.dumps(tools).replace('"units"', '"count"'))
    assert "drops `units`" in policy.with_tools(renamed).quarantined["get_stock"]


@pytest.mark.parametrize(
    ("argument", "warns"),
    [
        ("file_path", True),
        ("filePaths", True),
        ("filepath", True),
        ("path_name", True),
        ("path_filter", False),
        ("patch", False),
    ],
)
def test_lint_warns_where_a_rule_skips_a_similar_argument(argument, warns, layers):
    team = layers("deny: {keys: {tools: '*', when: \"has(args.path) && args.path.endsWith('.pem')\"}}")
    findings = lint(team, [tool("view", **{argument: "string"})])
    assert [(finding.code, "`view` of `shop`" in finding.message) for finding in findings] == [
        ("similar-argument", True)
    ] * warns


@pytest.mark.parametrize(
    ("server", "name", "warns"),
    [
        ("disk", "read_file", True),
        ("", "readFile", True),
        ("", "Read-File", True),
        ("", "read_file", False),
        ("disk", "thread_file", False),
    ],
)
def test_lint_warns_where_a_glob_skips_a_similar_tool(server, name, warns, layers):
    team = layers("categories: {reads: {tools: 'read_*', open: true}}\ndeny: {reads: {tools: reads}}")
    tools = {server: [tool(name)]} if server else [tool(name)]
    found = [finding for finding in lint(team, tools) if finding.code == "similar-tool"]
    assert [f"{name}` of `shop`" in finding.message for finding in found] == [True] * warns


def test_a_similar_tool_that_the_team_adds_to_the_category_is_no_finding(layers):
    base = "categories: {reads: {tools: 'read_*', open: true}}\ndeny: {reads: {tools: reads}}"
    team = layers(base, "extends: {security: {policy: ../security, categories: {reads: [readFile]}}}")
    assert "similar-tool" not in {finding.code for finding in lint(team, [tool("readFile")])}


@pytest.mark.parametrize(
    ("schema", "warns"),
    [
        ("maximum: 5", True),
        ("type: [number, string], maximum: 5", True),
        ("type: number, pattern: a", True),
        ("type: [number, 'null'], maximum: 5", False),
        ("type: number, anyOf: [{maximum: 5}, {const: 9}]", False),
    ],
)
def test_a_bound_counts_only_for_its_own_type(schema, warns, layers):
    layers(f"parameters: {{cap: {{default: 2, {schema}}}}}")
    assert ("unbounded-parameter" in {finding.code for finding in lint("security")}) == warns


def test_an_exception_is_compiled_only_for_its_policies_and_tools(layers, tools):
    base = "deny: {a: {tools: [shell, read_file]}}\n" + exception("deny.a, policies: shop, tools: shell")

    def exceptions(policy):
        return {
            name: [each.name for each in policy.rules[name].of(Deny)[0].exceptions] for name in ("shell", "read_file")
        }

    assert exceptions(load(layers(base), tools)) == {"shell": ["security/exceptions.X"], "read_file": []}
    assert exceptions(load(layers(base, name="other"), tools)) == {"shell": [], "read_file": []}
    assert exceptions(load("security", alone=True))["shell"] == []
    assert exceptions(load("security", alone=True, extender="shop"))["shell"] == ["exceptions.X"]


def test_another_teams_exception_need_not_fit_this_teams_tools(layers):
    base = "deny: {a: {tools: shell}}\n" + exception("deny.a, policies: other, when: args.command == 'ls'")
    assert load(layers(base), [tool("shell", line="string")]).exception_names == ()


def test_a_policy_extends_several_bases_and_may_hold_one_in_its_folder(layers, tools):
    team = layers(
        CAP, "extends: {security: {policy: ../security}, legal: {policy: legal.yaml}}\ndeny: {a: {tools: '*'}}"
    )
    Path("shop/legal.yaml").write_text("version: 1\nname: legal\nbase: true\ndeny: {a: {tools: '*'}}")
    assert denied_by(load(team, tools), "adjust_stock", {"delta": 6}) == [
        "legal/deny.a",
        "security/deny.large",
        "deny.a",
    ]


def test_files_that_name_each_other_as_bases_cannot_hide_the_one_with_extends(layers, tools):
    team = layers(CAP, "")
    Path("shop/extends.yaml").write_text(f"version: 1\n{EXTENDS}")
    Path("shop/a.yaml").write_text("version: 1\nextends: {b: {policy: b.yaml}, c: {policy: extends.yaml}}")
    Path("shop/b.yaml").write_text("version: 1\nextends: {a: {policy: a.yaml}}")
    with pytest.raises(PolicyError, match="is not a base"):
        load(team, tools)


def test_one_run_reports_a_bases_finding_once_and_gives_each_policy_its_own_values(layers, capsys):
    layers(CAP + "    constants: {spare: 1}")
    layers(
        CAP + "    constants: {spare: 1}",
        EXTENDS + "parameters: {n: {type: integer}}\nlimits: {a: {tools: '*', max: n}}",
        "bank",
    )
    command = ["lint", "security", "shop", "bank", "--tools", "security/tools.json", "--format", "json"]
    assert main([*command, "--set", "n=1"]) == 0
    findings = json.loads(capsys.readouterr().out)
    assert [each["code"] for each in findings if each["file"].startswith("security")] == ["unused"]
    assert main([*command, "--set", "n=1", "--set", "m=1"]) == 1


def test_a_policys_inputs_include_its_base_even_while_that_is_missing(layers):
    team = layers(CAP)
    files = {os.path.relpath(file) for file in files_under(input_paths(team))}
    assert files == {"shop/policy.yaml", "security/policy.yaml", "security/tools.json"}
    layers(CAP, "extends: {security: {policy: ../later}}")
    assert os.path.abspath("later") in input_paths(team)
