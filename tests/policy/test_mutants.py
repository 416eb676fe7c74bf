"""Sound rules are written for every typed argument of the real catalogs, and then each is broken in every way."""

import json

import pytest

from policyengine.authoring.lint import lint
from policyengine.policy import load
from policyengine.policy.sections import Deny

SERVERS = ["github-all", "slack", "postgres", "playwright", "notion", "filesystem", "memory", "git", "time", "fetch"]
# For each type: a sound test of a value, and tests that suit another type.
TESTS = {
    "string": ("size(@) > 80", ["@ > 80", "@ == 80", "@", "@.exists(x, x == 'a')"]),
    "number": ("@ > 10", ["@ > '10'", "@ == '10'", "@.contains('1')"]),
    "integer": ("@ % 2 == 0", ["@ == true", "size(@) > 1", "@ in ['1', '2']"]),
    "boolean": ("@ == true", ["@ == 'true'", "@ > 0"]),
    "array": ("size(@) > 3", ["@ > 3", "@ == 'a'", "@.endsWith('a')"]),
}
COVERAGE = {"unscoped-tool"}


def real_catalog(data):
    return {name: json.loads((data / "catalogs" / f"{name}.json").read_bytes()) for name in SERVERS}


def swapped(name):
    at = next((at for at in range(1, len(name) - 1) if name[at] != name[at + 1] and name[at + 1].isalpha()), None)
    return name + "x" if at is None else name[:at] + name[at + 1] + name[at] + name[at + 2 :]


def rules(catalog):
    """Gives (kind, tool, when) for each sound rule and each of its mutants."""
    for server, listed in catalog.items():
        for tool in listed["tools"]:
            name, schema = f"{server}__{tool['name']}", tool["inputSchema"]
            for argument, declared in schema.get("properties", {}).items():
                if argument.isidentifier() and str(declared.get("type")) in TESTS:
                    yield from variants(name, argument, declared, argument in schema.get("required", ()))


def variants(tool, argument, declared, required):
    value, (sound, unsound) = f"args.{argument}", TESTS[declared["type"]]
    guard = "" if required or "default" in declared else "has(@) && "
    yield "sound", tool, (guard + sound).replace("@", value)
    yield "tool", swapped(tool), (guard + sound).replace("@", value)
    yield "argument", tool, (guard + sound).replace("@", f"args.{swapped(argument)}")
    yield "root", tool, (guard + sound).replace("@", f"arg.{argument}")
    yield from (("type", tool, (guard + test).replace("@", value)) for test in unsound)
    if guard:
        yield "guard", tool, sound.replace("@", value)
    if declared["type"] == "string" and "enum" in declared:
        word = declared["enum"][0]
        yield "sound", tool, f"{guard}@ == '{word}'".replace("@", value)
        yield "enum", tool, f"{guard}@ == '{swapped(word)}'".replace("@", value)


@pytest.mark.parametrize("kind", ["sound", "tool", "argument", "root", "type", "guard", "enum"])
def test_every_mutant_and_no_sound_rule_is_reported_on_its_line(kind, data, write):
    catalog = real_catalog(data)
    chosen = [(tool, when) for each, tool, when in rules(catalog) if each == kind]
    body = "".join(f'  r{n}:\n    tools: {tool}\n    when: "{when}"\n' for n, (tool, when) in enumerate(chosen))

    findings = [finding for finding in lint(write("deny:\n" + body), catalog) if finding.code not in COVERAGE]

    first = 5 if kind == "tool" else 6
    expected = set() if kind == "sound" else {first + 3 * n for n in range(len(chosen))}
    print(len(chosen), kind)
    assert len(chosen) > 50
    assert [chosen[(line - first) // 3] for line in sorted(expected ^ {finding.line for finding in findings})] == []


def test_a_rule_over_many_tools_means_for_each_what_it_means_alone(data, write):
    rules = """
    deny:
      page: {tools: '*', when: has(args.page), message: '${args.page / 2}'}
      path: {tools: '*', when: "!has(args.path) && tool.annotations.readOnlyHint", message: '${tool.server}'}
      sort: {tools: '*', when: "has(args.sort) ? type(args.sort) == string : size(args) > 1", message: '${tool.tokens}'}
    """
    policy = load(write(rules), real_catalog(data))

    def verdicts(rules, names):
        return [(rule.name, rule.message(names)) for rule in rules.of(Deny) if rule.when(names)]

    for name, tool in policy.tools.items():
        required = {*tool.schema.get("required", ()), *tool.defaults}
        for args in (dict.fromkeys(required, 3), dict.fromkeys(tool.arguments, 3)):
            assert verdicts(policy.rules[name], {"args": args}) == verdicts(policy.rules_for(tool), {"args": args})
