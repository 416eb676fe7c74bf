"""The comparison of a base by itself, which must hold for every policy that extends it."""

import json
from itertools import count
from random import Random

import pytest

from policyengine.authoring.diff import diff
from policyengine.errors import PolicyError
from policyengine.policy import load
from policyengine.policy.sections import SECTIONS
from tests.diff.conftest import NOW

# Each `<name>` is a slot. The first of its choices is the usual one.
TEMPLATE = """
version: 1
name: security
base: true
catalog: tools.json
parameters:
  cap: {type: <cap_type>, default: <cap>, minimum: 0, maximum: <most>}
  freeze: {type: boolean, default: <freeze>}
  banned: {type: array, items: {type: string}, default: <banned>}
constants: {countries: <countries>}
variables: {is_large: "<is_large>"}
categories:
  money: {tools: <money>, open: <open>}
  risky: {tools: <risky>}
  urgent: {tools: <urgent>}
  banned: {tools: '*', when: tool.name in banned}
labels:
  secret: {tools: 'vault_*', when: "<secret>"}
deny:
  <large_name>: {tools: <large_tools>, when: "<large>", message: "<refusal>", observe: <observe>}
  orders: {tools: refund_order, when: args.amount > 100}
  never: {tools: vault_export}
  banned: {tools: banned}
  freeze: {tools: risky, when: freeze}
  abroad: {tools: '*', when: "has(args.country) && args.country in countries"}
  forced: {tools: 'deploy*', when: "<forced>"}
  <more>
approve:
  ask: {tools: money, when: "<ask>", by: "<by>", quorum: <quorum>, message: "<question>", description: <why>}
  leak: {tools: '*', when: "'secret' in session.labels"}
limits:
  exports: {tools: 'vault_*', max: <max>, window: <window>}
exceptions:
  E-1: {rule: deny.freeze, tools: urgent, policies: <policies>, when: "<excepted>", until: <until>, reason: <reason>}
"""
SLOTS = {
    "cap_type": ["number", "integer"],
    "cap": [200, 150, 900],
    "most": [1000, 950, 5000],
    "freeze": ["false", "true"],
    "banned": ["[wipe]", "[wipe, deploy]", "[other]"],
    "countries": ["[KP, IR]", "[KP, IR, SY]", "[KP]"],
    "is_large": [
        "args.amount > cap",
        "args.amount >= cap",
        "args.amount > 200",
        "args.amount > cap / 2",
        "cap < args.amount",
    ],
    "money": ["'refund_*'", "'*refund*'", "refund_order"],
    "open": ["true", "false"],
    "risky": ["[deploy, wipe]", "[deploy, wipe, 'vault_*']", "[wipe]"],
    "urgent": ["[wipe]", "[wipe, deploy]"],
    "secret": ["true", "session.user == 'ana'"],
    "large_name": ["large", "big"],
    "large_tools": ["money", "[money, deploy]", "'refund_*'"],
    "large": [
        "!has(args.amount) || is_large",
        "has(args.amount) && is_large",
        "!has(args.amount) || is_large || freeze",
    ],
    "refusal": ["Too much.", "At most ${cap}."],
    "observe": ["false", "true"],
    "forced": [
        "has(args.options) && args.options.level > 5",
        "has(args.options) && args.options.level > 3",
        "has(args.options) && args.options.level > 5 || freeze",
    ],
    "more": ["", "more: {tools: '*', when: cap > 500}"],
    "ask": ["args.amount > 50", "args.amount > 20", "args.amount > 70", "args.amount > 50 || session.user == 'ana'"],
    "by": ["'finance' in approver.groups || 'legal' in approver.groups", "'finance' in approver.groups"],
    "quorum": [1, 2],
    "question": ["Refund ${args.note}?", "${tool.name}: pay back ${args.note}?", "Refund?"],
    "why": ["Money.", "Finance asks for it."],
    "max": [5, 2, 50, "cap"],
    "window": ["1h", "2h"],
    "policies": ["[payments, support]", "[payments]", "[payments, support, ops]"],
    "excepted": ["session.user == 'ana'", "session.user == 'ana' && cap < 300", "true"],
    "until": ["2090-01-01", "2080-01-01", "2099-01-01"],
    "reason": ["Incidents.", "Outages."],
}
NUMBER, TEXT = {"type": "number"}, {"type": "string"}
OPTIONS = {"type": "object", "properties": {"level": NUMBER}, "required": ["level"]}


def tool(name, required=True, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties) if required else []}
    return {"name": name, "inputSchema": schema}


SAMPLE = [
    tool("refund_order", amount=NUMBER, note=TEXT, country=TEXT),
    tool("deploy", options=OPTIONS),
    tool("wipe"),
    tool("vault_export"),
]
TOOLS = [
    tool("refund_invoice", required=False, amount=NUMBER, note=TEXT, country=TEXT),
    tool("credit", amount={"type": "integer"}, note=TEXT),
    tool("deploy", options=OPTIONS),
    tool("deploy_canary", options=OPTIONS),
    tool("vault_get"),
    tool("wipe"),
]
EXTENDERS = {
    "payments": "{parameters: {cap: 950, freeze: true, banned: []}, categories: {money: [credit]}}",
    "support": "{parameters: {cap: 5}}",
    "ops": "{parameters: {freeze: true}}",
    "research": "{}",
}
OWN_RULES = """
scopes: {all: {tools: '*', granted: true}}
approve: {own: {tools: refund_invoice, when: has(args.note), by: "'finance' in approver.groups"}}
"""


@pytest.fixture
def write_base(tmp_path):
    """Writes a base, given the number of the choice for each slot that is not the usual."""
    numbers = count()

    def write_base(choices, more="", sample=SAMPLE):
        text = TEMPLATE + more
        for slot, options in SLOTS.items():
            text = text.replace(f"<{slot}>", str(options[choices.get(slot, 0)]))
        folder = tmp_path / f"base-{next(numbers)}"
        folder.mkdir()
        (folder / "tools.json").write_text(json.dumps(sample))
        (folder / "policy.yaml").write_text(text)
        return folder

    return write_base


def failures(old, new):
    return [each for each in diff(load(old, alone=True), load(new, alone=True), now=NOW) if not each.passes]


def extender(base, name):
    entry = EXTENDERS[name].replace("{", f"{{policy: {base.name}, ", 1)
    file = base.with_name(f"{base.name}-{name}.yaml")
    file.write_text(f"version: 1\nname: {name}\nextends: {{security: {entry}}}\n{OWN_RULES}")
    return load(file, TOOLS)


@pytest.mark.parametrize("seed", range(40))
def test_no_extender_is_looser_when_the_base_passes(write_base, seed):
    random = Random(seed)
    choices = {slot: random.randrange(len(SLOTS[slot])) for slot in random.sample(sorted(SLOTS), 8)}
    slot = random.choice(sorted(SLOTS))
    bases = [write_base(choices | {slot: choice}) for choice in random.sample(range(len(SLOTS[slot])), 2)]
    for old, new in (bases, bases[::-1]):
        for name in EXTENDERS if not failures(old, new) else ():
            try:
                sides = extender(old, name), extender(new, name)
            except PolicyError:  # it adds to a category that is not open
                assert name == "payments"
                continue
            assert [each for each in diff(*sides, now=NOW) if each.verdict == "looser"] == []


@pytest.mark.parametrize(
    "edit",
    [
        *[{slot: 1} for slot in ("reason", "until", "policies", "excepted", "refusal", "question", "why", "quorum")],
        *[{slot: 1} for slot in ("more", "cap", "most", "cap_type", "freeze", "banned", "countries", "is_large")],
        *[{slot: 1} for slot in ("money", "risky", "large_name", "large_tools", "forced", "ask", "max", "window")],
        {"is_large": 4},
        {"large": 2},
    ],
    ids=str,
)
def test_an_everyday_edit_passes(write_base, edit):
    assert failures(write_base({}), write_base(edit)) == []


@pytest.mark.parametrize(
    ("edit", "reason"),
    [
        ({"cap": 2}, "deny.large is not proved to stop"),  # `deny.orders` hides it from the sample
        ({"is_large": 2}, "deny.large is not proved to stop"),
        ({"large": 1}, "deny.large is not proved to stop"),  # the sample requires `amount`
        ({"large_tools": 2}, "deny.large is not proved to stop"),
        ({"open": 1}, "deny.large is not proved to stop"),
        ({"observe": 1}, "deny.large is no longer enforced"),
        ({"risky": 2}, "deny.freeze is not proved to stop"),  # it is off at the default
        ({"urgent": 1}, "deny.freeze is not proved to stop"),
        ({"until": 2}, "deny.freeze is not proved to stop"),
        ({"policies": 2}, "deny.freeze is not proved to stop"),
        ({"secret": 1}, "labels.secret is not proved to label"),  # its only sample tool is denied
        ({"max": 2}, "limits.exports changed in `max`"),
        ({"by": 1}, "approve.ask changed in `by`"),  # it becomes the team's own role
        ({"question": 2}, "approve.ask changed in `message`"),  # a call with no note was denied
        ({"ask": 3}, "approve.ask may stop denying"),
        ({"forced": 2}, "deny.forced may no longer read a nested argument"),
        ({"most": 2}, "`parameters.cap` is not proved to refuse"),
    ],
    ids=str,
)
def test_an_edit_that_only_an_extender_would_notice_fails(write_base, edit, reason):
    assert reason in failures(write_base({}), write_base(edit))[0].reason


@pytest.mark.parametrize(
    ("weaker", "stronger"),
    [
        ("args.note.matches('secret')", "args.note.matches('secret|token')"),
        ("args.note.split(' ').exists(w, w.matches('^key'))", "args.note.split(' ').exists(w, w.matches('^key|pin'))"),
        ("args.note.split(' ').all(w, size(w) > 5)", "args.note.split(' ').all(w, size(w) > 3)"),
        ("has(args.amount) && args.amount > cap", "args.amount > cap"),
    ],
)
def test_a_wider_pattern_or_test_of_each_item_passes_in_one_direction(write_base, monkeypatch, weaker, stronger):
    monkeypatch.setitem(SLOTS, "large", [weaker, stronger])
    old, new = write_base({}), write_base({"large": 1})
    assert failures(old, new) == []
    assert failures(new, old)


def test_an_absent_argument_is_denied_with_or_without_a_guard(write_base, monkeypatch):
    monkeypatch.setitem(SLOTS, "large", ["!has(args.amount) || is_large", "is_large"])
    assert failures(write_base({}), write_base({"large": 1})) == []


def test_a_parameters_type_matters_where_it_is_divided(write_base):
    assert failures(write_base({"is_large": 3}), write_base({"is_large": 3, "cap_type": 1}))


def test_a_loosening_that_the_sample_shows_has_an_example(write_base):
    [looser] = [each for each in failures(write_base({}), write_base({"ask": 2})) if each.verdict == "looser"]
    assert 50 < looser.example.args["amount"] <= 70


@pytest.mark.parametrize(
    "rule",
    [
        "results: {hide: {tools: '*', mask: [email]}}",  # it could hide what a team's own rule looks for
        "sources: {known: {tools: wipe, when: freeze, values: result}}",
        "failures: {free: {tools: wipe, when: freeze}}",
    ],
)
def test_a_rule_on_results_may_be_neither_added_nor_removed(write_base, rule):
    without, with_rule = write_base({}), write_base({}, rule)
    assert failures(without, with_rule) and failures(with_rule, without)
    assert failures(with_rule, write_base({"reason": 1}, rule)) == []


def test_the_sample_catalog_may_change_freely(write_base):
    assert failures(write_base({}), write_base({}, sample=[*SAMPLE, tool("read")])) == []


def test_the_comparison_knows_every_field_of_categories_and_exceptions():
    common = {"tools", "when", "description"}
    assert SECTIONS["categories"].fields.keys() - common == {"open"}
    assert SECTIONS["exceptions"].fields.keys() - common == {"rule", "policies", "until", "reason"}


ENTRY = "{properties: {status: {type: [string, 'null']%s}}}"


@pytest.mark.parametrize(
    "schema",
    [
        f"additionalProperties: {ENTRY}",
        f"allOf: [{{additionalProperties: {ENTRY}}}]",
        f"additionalProperties: {{$ref: '#/$defs/entry'}}, $defs: {{entry: {ENTRY}}}",
    ],
)
def test_a_null_default_anywhere_in_a_parameter_fails(write, schema):
    rules = f"parameters: {{table: {{type: object, default: {{a: {{status: b}}}}, {schema}}}}}\n"
    rules += "deny: {rule: {tools: pay, when: \"table[args.s].status == 'frozen'\"}}"
    old, new = (write(rules % more, head="name: b\nbase: true") for more in ("", ", default: null"))
    assert failures(old, new)


LISTED = "parameters: {names: {type: array, items: {type: string}, default: %s}}\n"


@pytest.mark.parametrize(
    ("rules", "lenient", "strict"),
    [
        (LISTED + "deny: {rule: {tools: pay, when: args.s in names}}", "[]", "[a]"),
        (LISTED + "deny: {rule: {tools: pay, when: 'names.exists(n, args.s.endsWith(n))'}}", "[a]", "[a, b]"),
        (LISTED + "deny: {rule: {tools: pay, when: 'names.all(n, !args.s.endsWith(n))'}}", "[a, b]", "[a]"),
        ("parameters: {cap: {type: number, default: 20%s}}", "", ", multipleOf: 10"),
    ],
)
def test_a_tightening_passes_and_its_reverse_does_not(write, rules, lenient, strict):
    old, new = (write(rules % each, head="name: b\nbase: true") for each in (lenient, strict))
    assert (bool(failures(old, new)), bool(failures(new, old))) == (False, True)


def test_a_default_may_be_written_out(write):
    rule = "state: {s: {tools: pay, value: args.s%s}}"
    old, same, other = (write(rule % at, head="name: b\nbase: true") for at in ("", ", at: success", ", at: attempt"))
    assert (bool(failures(old, same)), bool(failures(old, other))) == (False, True)
