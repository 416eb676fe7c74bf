import json
import shutil

import pytest

from policyengine.authoring.diff import diff
from policyengine.authoring.diff.rules import KNOWN_FIELDS
from policyengine.cel.functions import FUNCTIONS
from policyengine.cel.functions.registry import define
from policyengine.policy import load
from tests.diff.mutants import POLICIES


def denying(condition):
    return f"deny: {{rule: {{tools: pay, when: {json.dumps(condition)}}}}}"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("args.x > 100", "args.x >= 101"),
        ("args.x > 0", "args.x + 1.0 > 1.0"),  # doubles are not reals
        ("args.i + 1 > args.i + 2", "args.i < args.i"),  # overflow is an error
        ("args.i > 5", "args.i > 5 && args.i <= 9223372036854775807"),  # JSON's integers are unbounded
        ("args.x / 2 > 1", "int(args.x) / 2 > 1"),
        ("args.note == 'a'", "has(args.note) && args.note == 'a'"),
        (r"!args.s.matches('^a$')", r"!args.s.matches(r'^a\n?$')"),
        (r"!args.s.matches('^.*$')", r"!args.s.matches('(?s)^.*$')"),
        (r"args.s.matches(r'\pN')", r"args.s.matches(r'\d')"),
        ("args.s.matches('(?i)^kiss$')", "args.s.lowerAscii() == 'kiss'"),
        ("args.s.lowerAscii() == 'main'", "args.s == 'main'"),
        ("args.s.matches('secret|token')", "args.s.matches('secret')"),
        ("pathWithin(args.s, '/etc')", "pathWithin(args.s, '/etc/ssl')"),
        ("urlHost(args.s) != 'a.com'", "!urlHost(args.s).endsWith('a.com')"),
        ("!isCommand(args.s, 'git status')", "!isCommand(args.s, 'git')"),
        ("size(args.s) > 200", "size(args.s) > 300"),
        ("args.xs.exists(v, v > 9)", "args.xs.all(v, v > 9)"),
        ("args.xs.sum() > 500", "args.xs.exists(v, v > 500)"),
        ("size(args.xs.filter(v, v > 1)) > 5", "size(args.xs.filter(v, v > 1)) > 6"),
        ("now.getHours() > 17", "now.getHours() > 18"),
        ("call.seq > 3", "call.seq > 4"),
    ],
)
def test_a_narrower_denial_is_looser_with_an_example(compare, old, new):
    verdict = compare(denying(old), denying(new))
    assert (verdict.verdict, verdict.old.effect, verdict.new.effect) == ("looser", "deny", "allow")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("args.i > 100", "args.i >= 101"),
        ("args.x * 2.0 > 100", "args.x * 2.0 > 50"),
        ("args.s == 'main'", "args.s.lowerAscii() == 'main'"),
        ("args.s.matches('secret')", "args.s.matches('(?i)secret|token')"),
        (r"args.s.matches(r'\bdrop\b')", "args.s.contains('drop')"),
        ("pathWithin(args.s, '/etc/ssl')", "pathWithin(args.s, '/etc')"),
        ("args.xs.exists(v, v > 9)", "!args.xs.all(v, v < 5)"),
        ("size(args.xs.filter(v, v > 9)) > 2", "size(args.xs.filter(v, v > 5)) > 2"),
        ("args.xs.sum() > 500", "args.xs.sum() > 400"),
    ],
)
def test_a_wider_denial_is_proved(compare, old, new):
    assert compare(denying(old), denying(new)).verdict == "proved"


@pytest.mark.parametrize(
    ("condition", "narrow", "wide"),
    [
        ("%s.exists(glob, pathMatches(args.s, glob))", "['**/.git/**']", "['**/.git/**', '**/.hooks/**']"),
        ("commands(args.s).exists(c, c.program != '' && c.words[0] in %s)", "['rm']", "['rm', 'dd']"),
    ],
)
def test_a_wider_approval_is_proved_where_it_can_hide_no_error(compare, condition, narrow, wide):
    old, new = (f"approve: {{ask: {{tools: pay, when: {json.dumps(condition % each)}}}}}" for each in (narrow, wide))
    assert (compare(old, new).verdict, compare(new, old).verdict) == ("proved", "looser")


def test_a_constant_that_is_only_named_changes_nothing(compare):
    assert compare(denying("args.x > 5"), f"constants: {{cap: 5}}\n{denying('args.x > cap')}").verdict == "unchanged"


def test_an_approval_whose_message_no_longer_errs_is_looser(compare):
    verdict = compare("approve: {ask: {tools: pay, message: 'Pay ${args.note}?'}}", "approve: {ask: {tools: pay}}")
    assert (verdict.verdict, verdict.old.effect, verdict.new.effect) == ("looser", "deny", "approve")


def test_a_changed_default_is_looser_with_no_rule_changed(compare, write):
    old, new = (write(denying("args.note == 'a'"), {"note": {"type": "string", "default": it}}) for it in "ab")
    assert "note" not in compare(old, new).example.args
    old, new = (f"facts: {{env: {{default: {it}}}}}\n{denying('facts.env == 1')}" for it in (1, 2))
    assert compare(old, new).example.facts == {}


def test_an_object_that_no_rule_reads_any_longer_accepts_more(compare):
    verdict = compare(denying("args.options.force && args.i > args.i"), "")
    assert verdict.verdict == "looser"
    assert "undeclared" in verdict.example.args["options"]


def test_a_schema_is_proved_only_if_it_is_narrowed(compare, write):
    wide, narrow = (write("", {"i": {"type": "integer", "maximum": most}}) for most in (50, 5))
    assert compare(wide, narrow).verdict == "proved"
    assert 5 < compare(narrow, wide).example.args["i"] <= 50


LEAD = "lead: {tools: pay, by: \"'leads' in approver.groups\"}"
FINANCE = "finance: {tools: pay, by: \"'finance' in approver.groups\"}"
BOTH = "both: {tools: pay, by: \"'leads' in approver.groups && 'finance' in approver.groups\"}"


@pytest.mark.parametrize("remaining", [LEAD, BOTH])
def test_dropping_a_second_approver_is_looser(compare, remaining):
    verdict = compare(f"approve: {{{LEAD}, {FINANCE}}}", f"approve: {{{remaining}}}")
    assert (verdict.verdict, len(verdict.old.rules), len(verdict.new.rules)) == ("looser", 2, 1)


REMEMBERING = "approve: {rule: {tools: pay, when: args.x > %d, remember: {key: args.s, for: 1h}}}"
WRITING = "state: {paid: {tools: pay, value: true}}\n"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (REMEMBERING % 100, REMEMBERING % 0),
        (WRITING, WRITING + "idempotency: {rule: {tools: pay, key: args.s}}"),
        ("", "idempotency: {rule: {tools: pay, key: args.s, shared: true}}"),
    ],
)
def test_a_rule_that_lets_one_call_answer_for_another_is_no_tightening(compare, old, new):
    assert compare(old, new).verdict == "not_compared"


def test_renaming_an_approval_is_proved(compare):
    assert compare(f"approve: {{{LEAD}}}", f"approve: {{re{LEAD}}}").verdict == "proved"


@pytest.mark.parametrize(
    ("section", "strict", "loose"),
    [
        ("limits", "max: 5", "max: 50"),
        ("limits", "max: 5", "max: 5, window: 1h"),
        ("limits", "max: 5", "max: 5, when: args.x > 1"),
        ("limits", "max: 5", "max: 5, observe: true"),
        ("approve", "by: approver.id == 'a'", "by: \"approver.id in ['a', 'b']\""),
        ("approve", "quorum: 2", "quorum: 1"),
        ("approve", "quorum: 1", "remember: {key: args.s, for: 1h}"),
        ("idempotency", "key: args.s, ttl: 2h", "key: args.s, ttl: 1h"),
        ("labels", "when: args.x > 1", "when: args.x > 2"),
    ],
)
def test_what_is_not_modelled_is_proved_only_as_a_plain_tightening(compare, section, strict, loose):
    strict, loose = (f"{section}: {{rule: {{tools: pay, {fields}}}}}" for fields in (strict, loose))
    assert compare(loose, strict).verdict == "proved"
    verdict = compare(strict, loose)
    assert (verdict.verdict, f"{section}.rule" in verdict.reason) == ("not_compared", True)


def test_raising_a_limit_that_one_call_can_exceed_has_an_example(compare):
    old, new = (f"limits: {{day: {{tools: pay, amount: args.x, max: {most}}}}}" for most in (500, 5000))
    assert 500 < compare(old, new).example.args["x"] <= 5000


@pytest.mark.parametrize(
    ("section", "fields", "condition"),
    [
        ("state", "value: 'true', ", "has(state.seen)"),
        ("labels", "", "'seen' in session.labels"),
        ("sources", "values: result, ", "cameFrom(args.s, ['seen'])"),
    ],
)
def test_narrowing_what_a_deny_rule_reads_names_that_rule(compare, section, fields, condition):
    old, new = (
        f"{section}: {{seen: {{tools: read, {fields}when: args.x > {it}}}}}\n{denying(condition)}" for it in (1, 2)
    )
    for tool in ("pay", "read"):
        verdict = compare(old, new, tool)
        assert verdict.verdict == "not_compared"
        assert f"{section}.seen" in verdict.reason and "deny.rule" in verdict.reason


def test_an_example_states_the_labels_and_sources_that_it_assumes(compare):
    rules = "labels: {seen: {tools: read}}\nsources: {known: {tools: read, values: result}}\n"
    old = rules + denying("'seen' in session.labels && !cameFrom(args.s, ['user'])")
    new = rules + denying("'seen' in session.labels && !cameFrom(args.s, ['user', 'known'])")
    example = compare(old, new).example
    assert example.assumes == {"session.labels": ["seen"], "sources.known": [example.args["s"]]}
    assert compare(new, old).verdict == "proved"


@pytest.mark.parametrize("rule", ["deny: {rule: {tools: pay}}", "approve: {rule: {tools: pay}}"])
def test_exceptions_are_compared_at_every_future_time(compare, rule):
    def until(day):
        return f"{rule}\nexceptions: {{e: {{rule: {rule.partition(':')[0]}.rule, until: {day}, reason: Tests.}}}}"

    assert str(compare(until("2040-01-01"), until("2040-01-02")).example.now.date()) == "2040-01-01"
    assert compare(until("2040-01-02"), until("2040-01-01")).verdict == "proved"
    assert compare(rule, until("2020-01-01")).verdict == "proved"


def test_a_bases_parameters_and_its_removal_are_compared(compare, write):
    rules = f"parameters: {{cap: {{type: number, default: 5, maximum: 99}}}}\n{denying('args.x > cap')}"
    base = write(rules, head="name: security\nbase: true")
    low, high = (f"extends: {{security: {{policy: {base}, parameters: {{cap: {cap}}}}}}}" for cap in (10, 20))
    assert compare(high, low).verdict == "proved"
    assert compare(low, high).old.rules == ("security/deny.rule",)
    assert compare(low, "").verdict == "looser"
    assert compare(low, "", "read").reason == "the policy no longer extends `security`"


def test_a_function_with_no_model_is_never_assumed_to_be_anything(compare, request):
    define("isMagic", {"string -> bool": lambda text: text[::-1] == "cigam"})
    request.addfinalizer(lambda: FUNCTIONS.pop("isMagic"))
    assert compare(denying("isMagic(args.s)"), "").verdict == "unknown"
    assert compare(denying("isMagic(args.s)"), denying("isMagic(args.s) || args.x > 1")).verdict == "proved"


def test_any_change_to_a_section_that_is_not_known_is_not_compared(compare, monkeypatch):
    monkeypatch.delitem(KNOWN_FIELDS, "labels")
    rule = "labels: {seen: {tools: pay}}"
    assert [compare(*sides).verdict for sides in [("", rule), (rule, ""), (rule, rule)]] == [
        "not_compared",
        "not_compared",
        "unchanged",
    ]


def test_a_rule_with_a_field_that_is_not_known_is_not_relied_on(compare, monkeypatch):
    monkeypatch.setitem(KNOWN_FIELDS, "deny", {"observe"})
    odd = "odd: {tools: pay, message: No.}"
    assert compare(f"deny: {{{odd}}}", "deny: {odd: {tools: pay, message: Never.}}").verdict == "not_compared"
    assert compare(f"deny: {{{odd}, plain: {{tools: pay}}}}", f"deny: {{{odd}}}").verdict == "unknown"


def test_a_changed_result_filter_is_not_compared(compare):
    old, new = (f"results: {{r: {{tools: pay, mask: [{{pattern: '{pattern}'}}]}}}}" for pattern in ("a+", "b+"))
    assert compare(old, old).verdict == "unchanged"
    assert compare(old, new).reason == "results.r changed in `mask`"


def test_a_changed_nested_default_is_never_proved(compare, write):
    schemas = [{"type": "object", "properties": {"force": {"type": "boolean", "default": it}}} for it in (True, False)]
    old, new = (write(denying("args.options.force"), {"options": schema}) for schema in schemas)
    assert not compare(old, new).passes
    assert compare(old, old).verdict == "unchanged"


def test_nothing_is_proved_of_a_comparison_that_ignores_spelling(compare, write):
    host = {"s": {"type": "string", "format": "hostname"}}
    facts = "facts: {env: {type: string, enum: [PROD, DEV]}}\n"
    whens = "facts.env == args.s", "facts.env == args.s && (facts.env != 'PROD' || args.s != 'prod')"
    old, new = (write(facts + denying(when), host) for when in whens)
    assert not compare(old, new).passes


def test_a_change_that_does_not_touch_a_respelled_comparison_is_proved(compare, write):
    host = {"s": {"type": "string", "format": "hostname"}}
    facts = "facts: {env: {type: string}, hosts: {type: array, items: {type: string}}}\n"
    for comparison in ("facts.env == args.s", "args.s in facts.hosts"):
        loose, strict = (write(facts + denying(f"{comparison} || args.x > {most}"), host) for most in (9, 5))
        assert compare(loose, strict).verdict == "proved"
        assert compare(strict, loose).verdict == "looser"


def test_a_tool_with_a_nested_default_can_be_proved(compare, write):
    options = {"options": {"type": "object", "properties": {"force": {"type": "boolean", "default": True}}}}
    loose, strict = (write(denying(f"args.options.force && args.x > {most}"), options) for most in (9, 5))
    assert compare(loose, strict).verdict == "proved"
    assert compare(strict, loose).verdict == "looser"


def with_default(most=50, **fields):
    items = {"type": "object", "properties": {"q": {"type": "integer", "default": 9, **fields}}}
    return {"xs": {"type": "array", "maxItems": most, "items": items}}


def beside_uuid(most=50, **fields):
    return {"s": {"type": "string", "format": "uuid", **fields}, "note": {"type": "string", "maxLength": most}}


@pytest.mark.parametrize(
    ("schema", "edit", "passes"),
    [
        (with_default, {"most": 5}, True),
        (with_default, {"description": "How many."}, True),
        (with_default, {"maximum": 9}, True),
        (with_default, {"maximum": 8}, False),  # the default is no longer valid, so it is not filled in
        (beside_uuid, {"most": 5}, True),
        (beside_uuid, {"maxLength": 32}, False),  # it no longer fits the canonical form, so it is left as it is
    ],
)
def test_a_narrower_schema_passes_if_rules_see_the_same_values(compare, write, schema, edit, passes):
    assert compare(write("", schema()), write("", schema(**edit))).passes == passes


def test_a_nested_default_may_break_another_part_of_the_schema(compare, write):
    parts = [{"properties": {"depth": {"type": "integer", "default": 9}}}, {"properties": {"depth": {"maximum": 5}}}]
    options = {"options": {"type": "object", "allOf": parts}}
    rules = [denying(f"has(args.options.depth) && args.options.depth > {most}") for most in (7, 10)]
    assert not compare(*(write(each, options) for each in rules)).passes


@pytest.fixture
def compare_bases(write):
    def compare_bases(*sides):
        cap = "parameters: {cap: {type: integer, default: 5, minimum: 0, maximum: 99}}\n"
        bases = [load(write(cap + rules, head="name: security\nbase: true"), alone=True) for rules in sides]
        return diff(*bases)[0].verdict

    return compare_bases


@pytest.mark.parametrize(
    ("old", "new", "verdict"),
    [
        ("args.x > cap", "args.x >= cap", "proved"),
        ("args.x > 99", "args.x > cap", "proved"),
        ("args.x > cap", "args.x > cap + 1", "looser"),
        ("args.x > cap", "args.x > 5", "not_compared"),  # looser only where the cap is below its default
        ("args.x > 50", "args.x > cap", "not_compared"),
    ],
)
def test_a_bases_rule_is_compared_at_every_value_of_its_parameters(compare_bases, old, new, verdict):
    assert compare_bases(denying(old), denying(new)) == verdict


def test_a_bases_proof_does_not_rely_on_the_default_of_a_parameter(compare_bases):
    capped = "capped: {tools: pay, when: args.x > cap}"
    both = f"deny: {{{capped}, large: {{tools: pay, when: args.x > 50}}}}"
    assert compare_bases(both, f"deny: {{{capped}}}") == "not_compared"
    off = "deny: {off: {tools: pay, when: cap < 9}}\n"
    assert compare_bases(*(f"{off}limits: {{day: {{tools: pay, max: {most}}}}}" for most in (5, 50))) == "not_compared"


def test_a_rule_that_only_a_narrower_schema_makes_needless_is_not_proved(compare, write):
    wide = write(denying("args.i > 5"), {"i": {"type": "integer", "maximum": 50}})
    narrow = write("", {"i": {"type": "integer", "maximum": 5}})
    verdict = compare(wide, narrow)
    assert (verdict.verdict, "a host that still supplies the old" in verdict.reason) == ("not_compared", True)


def test_a_rule_that_only_the_new_definition_would_have_met_is_not_proved(compare, write):
    old = write(denying("tool.description == 'a'"))
    new = write("")
    catalog = new / "tools.json"
    catalog.write_text(json.dumps([each | {"description": "a"} for each in json.loads(catalog.read_text())]))
    verdict = compare(old, new)
    assert (verdict.verdict, "a host that already supplies the new" in verdict.reason) == ("not_compared", True)


def test_nothing_else_matters_of_a_tool_that_leaves_every_scope(compare, write):
    old = write("idempotency: {once: {tools: pay, key: args.s}}")
    assert compare(old, write("", head="name: p\nscopes: {all: {tools: read, granted: true}}")).verdict == "proved"
    assert not compare(old, "").passes


def test_a_tightening_is_proved_although_the_rules_beside_it_are_too_hard(tmp_path):
    folder = shutil.copytree(POLICIES / "airline", tmp_path / "airline")
    file = folder / "changes.yaml"
    file.write_text(file.read_text().replace("!(leg in booked_legs) && ", "!(leg in booked_legs) || "))
    tools = diff(load(POLICIES / "airline"), load(folder))
    assert {tool.name: tool.verdict for tool in tools if tool.verdict != "unchanged"} == {
        "update_reservation_flights": "proved"
    }
