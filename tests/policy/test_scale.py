"""Tools with equal schemas share the compiler's work."""

import tracemalloc

from policyengine.policy import load
from policyengine.policy.sections import Deny


def tools(count, **properties):
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return [{"name": f"tool_{number}", "inputSchema": schema} for number in range(count)]


def glob_rules(count):
    rule = "  r%d: {tools: 'tool_*', when: args.a == %d, message: '${tool.name}: ${args.a}'}\n"
    return "deny:\n" + "".join(rule % (number, number) for number in range(count))


def test_memory_grows_with_rules_plus_tools_and_not_their_product(write):
    def retained(rule_count, tool_count):
        path = write(glob_rules(rule_count))
        definitions = tools(tool_count, a={"type": "integer"})
        tracemalloc.start()
        try:
            policy = load(path, definitions)
            rules = policy.rules["tool_1"].of(Deny)
            assert [rule.message({"args": {"a": 3}}) for rule in rules] == ["tool_1: 3"] * rule_count
            return tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()

    retained(1, 2)  # imports and caches
    assert retained(60, 300) < 2 * (retained(60, 2) + retained(1, 300))


def test_a_table_takes_its_memory_once_however_many_rules_read_it(write):
    table = "constants:\n  prices:\n" + "".join(f"    sku{number}: {number}\n" for number in range(2000))
    definitions = tools(1, sku={"type": "string"})

    def retained(rule_count):
        rules = "".join(f"  r{n}: {{tools: '*', when: 'prices[args.sku] == {n}'}}\n" for n in range(rule_count))
        path = write(f"{table}deny:\n{rules}")
        tracemalloc.start()
        try:
            policy = load(path, definitions)
            assert policy.rules["tool_0"].of(Deny)[0].when({"args": {"sku": "sku0"}})
            return tracemalloc.get_traced_memory()[0]
        finally:
            tracemalloc.stop()

    retained(1)  # imports and caches
    assert retained(30) < 2 * retained(1)


def test_tools_share_rules_only_where_what_the_rules_read_is_equal(write):
    definitions = tools(2, a={"type": "integer"})
    definitions.append({**tools(1, a={"type": "integer"}, b={})[0], "name": "wider"})
    definitions.append({**tools(1, a={"type": "number"})[0], "name": "decimal"})
    policy = load(write("deny:\n  a: {tools: '*', when: args.a / 2 == 1}"), definitions)
    rules = {name: policy.rules[name].of(Deny)[0] for name in policy.tools}

    assert rules["tool_0"] is rules["tool_1"] is rules["wider"]
    assert (rules["tool_0"].when({"args": {"a": 3}}), rules["decimal"].when({"args": {"a": 3}})) == (True, False)
