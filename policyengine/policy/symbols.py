"""The symbol table: the names that expressions can use, and their types for one tool."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any

from msgspec import Struct, field

from policyengine import cel
from policyengine._process import cached_property
from policyengine.catalog import Tool
from policyengine.catalog.defaults import is_filled_in
from policyengine.catalog.definitions import HINTS
from policyengine.cel.types import type_of
from policyengine.errors import Finding
from policyengine.policy.expression import Expression
from policyengine.policy.parse import Definition, ParsedRule
from policyengine.policy.reader import BROKEN

_ANNOTATIONS = cel.record(
    {**dict.fromkeys(HINTS, cel.BOOL), "title": cel.STRING}, ["title"], label="`tool.annotations`"
)
_TOOL = {**dict.fromkeys(["name", "server", "description"], cel.STRING), "annotations": _ANNOTATIONS, "tokens": cel.INT}
_SESSION = {**dict.fromkeys(["id", "user", "request"], cel.STRING), "scopes": cel.list_of(cel.STRING)}
_CALL = {"digest": cel.STRING, "seq": cel.INT}

_TYPES = {
    "tool": cel.record(_TOOL, label="`tool`"),
    "session": cel.record(_SESSION, label="`session`"),
    "now": cel.TIMESTAMP,
    "call": cel.record(_CALL, label="before the tool has run, `call`"),
    "approver": cel.record({"id": cel.STRING, "groups": cel.list_of(cel.STRING)}, label="`approver`"),
}
_CALLING_SESSION = cel.record({**_SESSION, "labels": cel.list_of(cel.STRING)}, label="`session`")
_FINISHED_CALL = cel.record({**_CALL, "errored": cel.BOOL}, label="`call`")

# Each built-in name, with the hint for using it where it is not visible.
_VISIBILITY_HINTS = {
    "tool": "`tool` is visible in rules, not in `budgets`",
    "session": "a category sees only `tool` and constants",
    "facts": "`facts` is not visible in `categories`",
    **dict.fromkeys(["args", "now", "call"], "it is known only when a call is evaluated"),
    "state": "it is known only when a call is evaluated, and is not visible in `results` or `sources`",
    "result": "`result` is visible in `failures`, `sources`, the `when` of `results`, and `state` unless `at: attempt`",
    "approver": "`approver` is visible only in `by`",
}
ROOTS = frozenset(_VISIBILITY_HINTS)

_BARE_NAMES = ("parameters", "constants", "variables")  # expressions read these by name alone
_RESERVED_WORDS = """
    true false null in as break const continue else for function if import let loop package namespace return var void
    while bool bytes double int list map null_type string type uint math
"""
_RESERVED = frozenset(_RESERVED_WORDS.split())
# With no other keyword at its root, a schema says everything about an argument under `properties` and `required`.
_FLAT = {"type", "title", "description", "properties", "required", "additionalProperties"}


class ToolSymbols:
    """The types and constants of one tool. With no tool, `args` and `result` can be anything."""

    def __init__(self, tool: Tool | None, bytes_per_token: float) -> None:
        self.tool = tool
        self.name = tool.name if tool else ""
        self.bytes_per_token = bytes_per_token
        self.envs: dict[frozenset[str], cel.Env] = {}  # a cache, by the set of visible names

    @cached_property
    def constant(self) -> dict[str, Any]:
        """The value of `tool` in expressions."""
        assert self.tool
        fields = {name: getattr(self.tool, name) for name in ("name", "server", "description", "annotations")}
        return {**fields, "tokens": self.tool.tokens(self.bytes_per_token)}

    @cached_property
    def args(self) -> cel.Type:
        if not (tool := self.tool):
            return cel.DYN
        label = f"`{tool.name}`"
        has_default = partial(is_filled_in, definitions=tool.normal.get("$defs", {}))
        return cel.from_schema(
            tool.normal, label=label, noun="argument", closed=tool.closed, filled=tool.defaults, has_default=has_default
        )

    @cached_property
    def result(self) -> cel.Type:
        schema = self.tool and self.tool.result_schema
        return cel.from_schema(schema, label=f"the result of `{self.name}`") if schema else cel.DYN

    @property
    def schemas(self) -> Hashable:
        """A key that is equal for tools whose `args` and `result` have the same types."""
        assert self.tool
        return self.tool.input.text, self.tool.hidden, repr(self.tool.definition.get("outputSchema"))

    def shape(self, paths: Iterable[str]) -> Hashable:
        """Return a key that is equal for two tools if an expression that reads only `paths` cannot tell them apart."""
        return tuple([self._shape(path) for path in paths])

    def _shape(self, path: str) -> Hashable:
        tool = self.tool
        assert tool
        root, _, name = path.partition(".")
        if root == "result":
            return repr(tool.output_schema)
        if root == "tool":
            return repr(getattr(tool, name) if name in _TOOL and name != "tokens" else self.constant)
        schema = tool.normal
        if name == "*" or not schema.keys() <= _FLAT:
            return tool.fingerprint, tool.hidden
        declared = schema.get("properties", {}).get(name, schema.get("additionalProperties"))
        near_misses = None if tool.closed or name in tool.arguments else tool.arguments
        return repr(declared), name in tool.arguments, name in schema.get("required", ()), near_misses


class SymbolTable(Struct, frozen=True, eq=False):
    """What a policy declares: facts, parameters, constants, variables and state."""

    constants: dict[str, Any]  # with the values of parameters
    constant_types: dict[str, cel.Type]  # of the parameters
    value_types: dict[str, cel.Type]  # of the other constants
    variables: dict[str, Expression]
    state: dict[str, bool]  # each name under `state`, and whether it has keys
    types: dict[str, cel.Type]  # of the built-in names, other than `args` and `result`
    invalid: dict[str, cel.Type]  # declarations with errors stay usable, so that their uses are not reported too
    mentions_tool: bool  # costing each tool for `tool.tokens` is a sixth of a load, and most policies never read it
    _shared_envs: dict[frozenset[str], cel.Env] = field(default_factory=dict)  # a cache, by the set of visible names

    def env(self, symbols: ToolSymbols, sees: frozenset[str]) -> cel.Env:
        """Return the environment for one tool, in a field where the built-in names in `sees` are visible."""
        if sees not in symbols.envs:
            shared = self._shared_env(sees)
            names = dict(shared.names)
            for name in sees & {"args", "result"}:
                names[name] = getattr(symbols, name)
            constants = self.constants
            if symbols.tool and "tool" in sees and self.mentions_tool:
                constants = {**constants, "tool": symbols.constant}
            symbols.envs[sees] = cel.Env(
                names,
                constants,
                shared.definitions,
                shared.hidden,
                constant_types=self.constant_types,
                value_types=self.value_types,
            )
        return symbols.envs[sees]

    def _shared_env(self, sees: frozenset[str]) -> cel.Env:
        """Return the part of an environment that is the same for every tool."""
        if sees not in self._shared_envs:
            types = self.types | ({"call": _FINISHED_CALL} if "result" in sees else {})
            if "args" in sees:
                types["session"] = _CALLING_SESSION
            visible = {name: type for name, type in types.items() if name in sees}
            definitions = {name: variable.tree for name, variable in self.variables.items()}
            hidden = {name: _VISIBILITY_HINTS[name] for name in ROOTS - sees}
            self._shared_envs[sees] = cel.Env(visible | self.invalid, self.constants, definitions, hidden)
        return self._shared_envs[sees]


def declare(
    groups: dict[str, dict[str, Definition]],
    rules: dict[str, list[ParsedRule]],
    values: dict[str, Any],
    findings: list[Finding],
) -> SymbolTable:
    """Build the symbol table of a merged policy, given its parameters' values. Mistakes are added to `findings`."""
    parameters = _valid(groups, "parameters", findings)
    constant_types = {name: declared.type for name, declared in parameters.items() if name in values}
    constants = {name: node.plain() for name, node in _valid(groups, "constants", findings).items()}
    value_types = {name: type_of(value) for name, value in constants.items()}
    constants |= {name: values[name] for name in constant_types}
    variables = _valid(groups, "variables", findings)
    variables = _without_cycles(variables, constants, findings)
    invalid = {name for group in _BARE_NAMES for name in groups[group]} - {*constants, *variables, *ROOTS}

    state = _state_names(rules["state"], findings)
    state_types = {name: cel.map_of(cel.DYN, cel.DYN) if keyed else cel.DYN for name, keyed in state.items()}
    fact_types = {name: cel.DYN if fact.value is BROKEN else fact.value.type for name, fact in groups["facts"].items()}
    types = _TYPES | {
        "facts": cel.record(fact_types, label="the policy", noun="fact"),
        "state": cel.record(state_types, [name for name, keyed in state.items() if not keyed], label="`state`"),
    }

    in_rules = [expression for section in rules.values() for rule in section for _, expression in rule.expressions()]
    return SymbolTable(
        constants=constants,
        constant_types=constant_types,
        value_types=value_types,
        variables=variables,
        state=state,
        types=types,
        invalid={name: cel.DYN for name in invalid if name not in _RESERVED},
        mentions_tool=any("tool" in expression.text for expression in (*in_rules, *variables.values())),
    )


def _valid(groups: dict[str, dict[str, Definition]], group: str, findings: list[Finding]) -> dict[str, Any]:
    """Return the values of the definitions that have a usable name and a valid value."""
    values = {}
    earlier = {other: groups[other] for other in _BARE_NAMES[: _BARE_NAMES.index(group)]}
    for name, definition in groups[group].items():
        if problem := _name_problem(name, earlier):
            findings.append(definition.key.finding("bad-name", f"`{name}` {problem}", "rename it"))
        elif definition.value is not BROKEN:
            values[name] = definition.value
    return values


def _name_problem(name: str, earlier: dict[str, dict[str, Definition]]) -> str:
    if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
        return "cannot be written in CEL, which takes letters, digits and `_`"
    if name in ROOTS or name in _RESERVED:
        return "already has a meaning in expressions"
    for group, definitions in earlier.items():
        if name in definitions:
            return f"is also a {group.removesuffix('s')}, at {definitions[name].key.place}"
    return ""


def _without_cycles(
    variables: dict[str, Expression], constants: Iterable[str], findings: list[Finding]
) -> dict[str, Expression]:
    env = cel.Env(dict.fromkeys([*variables, *constants, *ROOTS], cel.DYN))
    uses = {name: cel.check(variable.tree, env).reads & variables.keys() for name, variable in variables.items()}
    while True:
        try:
            TopologicalSorter({name: sorted(uses[name]) for name in sorted(variables)}).prepare()
        except CycleError as error:
            cycle = error.args[1][::-1]
            message = f"`{cycle[0]}` depends on itself: {' -> '.join(cycle)}"
            findings.append(variables[cycle[0]].node.finding("variable-cycle", message, "remove one of these uses"))
            variables = {name: variable for name, variable in variables.items() if name not in cycle}
        else:
            return variables


def _state_names(rules: list[ParsedRule], findings: list[Finding]) -> dict[str, bool]:
    keyed: dict[str, bool] = {}
    for rule in rules:
        has_key = "key" in rule.node.keys
        if keyed.setdefault(rule.into, has_key) != has_key:
            message = f"`state.{rule.into}` is written both with and without a `key`"
            findings.append(rule.key.finding("conflict", message, "give one rule another `into`"))
    return keyed
