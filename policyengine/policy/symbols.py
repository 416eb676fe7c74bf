"""The names that expressions can use, and their types for one tool."""

from __future__ import annotations

import re
from collections.abc import Hashable
from functools import cached_property
from graphlib import CycleError, TopologicalSorter
from typing import Any

from policyengine import cel
from policyengine.catalog import Tool
from policyengine.catalog.schema import normalize
from policyengine.policy.document import Document
from policyengine.policy.expression import Expression
from policyengine.policy.reader import BROKEN

_HINTS = dict.fromkeys(["readOnlyHint", "destructiveHint", "idempotentHint", "openWorldHint"], cel.BOOL)
_ANNOTATIONS = cel.record({**_HINTS, "title": cel.STRING}, ["title"], label="`tool.annotations`")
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
_FINISHED_CALL = cel.record({**_CALL, "errored": cel.BOOL}, label="`call`")

_WHERE = {
    "tool": "`tool` is visible in rules, not in `budgets`",
    "session": "a category sees only `tool` and constants",
    "facts": "`facts` is not visible in `categories` or in `by`",
    **dict.fromkeys(["args", "state", "now", "call"], "it is known only when a call is judged"),
    "result": "`result` is visible in `failures`, and in `state` unless it is written `at: attempt`",
    "approver": "`approver` is visible only in `by`",
}
ROOTS = frozenset(_WHERE)

_CEL_WORDS = re.compile(
    "true|false|null|in|as|break|const|continue|else|for|function|if|import|let|loop|package|namespace|return|var|"
    "void|while|bool|bytes|double|int|list|map|null_type|string|type|uint|math"
)
# With no other keyword at its root, a schema says everything about an argument under `properties` and `required`.
_FLAT = {"type", "title", "description", "properties", "required", "additionalProperties"}


class ToolSymbols:
    """One tool as expressions see it. With no tool, `args` and `result` can be anything."""

    def __init__(self, tool: Tool | None, bytes_per_token: float) -> None:
        self.tool = tool
        self.name = tool.name if tool else ""
        self.bytes_per_token = bytes_per_token
        self.envs: dict[frozenset[str], cel.Env] = {}
        self.shapes: dict[tuple[str, ...], Hashable] = {}

    @cached_property
    def constant(self) -> dict[str, Any]:
        assert self.tool
        fields = {name: getattr(self.tool, name) for name in ("name", "server", "description", "annotations")}
        return {**fields, "tokens": self.tool.tokens(self.bytes_per_token)}

    @cached_property
    def args(self) -> cel.Type:
        if not (tool := self.tool):
            return cel.DYN
        label = f"`{tool.name}`"
        return cel.from_schema(tool.normal, label=label, noun="argument", closed=tool.closed, filled=tool.defaults)

    @cached_property
    def result(self) -> cel.Type:
        schema = self.tool and self.tool.output_schema
        return cel.from_schema(normalize(schema), label=f"the result of `{self.name}`") if schema else cel.DYN

    def shape(self, paths: tuple[str, ...]) -> Hashable:
        """Equal for two tools if an expression that reads only these paths cannot tell them apart."""
        if paths not in self.shapes:
            self.shapes[paths] = tuple(self._shape(*path.partition(".")[::2]) for path in paths)
        return self.shapes[paths]

    def _shape(self, root: str, field: str) -> Hashable:
        tool = self.tool
        assert tool
        if root == "result":
            return repr(tool.output_schema)
        if root == "tool":
            return repr(getattr(tool, field) if field in _TOOL and field != "tokens" else self.constant)
        schema = tool.normal
        if field == "*" or not schema.keys() <= _FLAT:
            return tool.fingerprint, tool.hidden
        declared = schema.get("properties", {}).get(field, schema.get("additionalProperties"))
        near_misses = None if tool.closed or field in tool.arguments else tool.arguments
        return repr(declared), field in tool.arguments, field in schema.get("required", ()), near_misses


class SymbolTable:
    """What a policy declares: facts, constants, variables and state. Mistakes go to the document's findings."""

    def __init__(self, document: Document) -> None:
        self.document = document
        self.state = self._state()
        self.constants = {name: node.plain() for name, node in self._sound("constants", document.constants).items()}
        self.variables: dict[str, Expression] = self._sound("variables", document.variables)
        self._break_cycles()
        self.definitions = {name: variable.tree for name, variable in self.variables.items()}
        # A declaration that has been reported stays usable, so that its uses are not reported too.
        reported = {*document.constants, *document.variables} - {*self.constants, *self.variables, *ROOTS}
        self.reported = {name: cel.DYN for name in reported if not _CEL_WORDS.fullmatch(name)}
        facts = {name: cel.DYN if fact is BROKEN else fact[1] for name, fact in document.facts.items()}
        state = {name: cel.map_of(cel.DYN, cel.DYN) if keyed else cel.DYN for name, keyed in self.state.items()}
        self._places: dict[frozenset[str], tuple[dict[str, cel.Type], dict[str, str]]] = {}
        self.types = _TYPES | {
            "facts": cel.record(facts, label="the policy", noun="fact"),
            "state": cel.record(state, [name for name in state if not self.state[name]], label="`state`"),
        }

    @cached_property
    def _mentions_tool(self) -> bool:
        """Costing each tool for `tool.tokens` is a sixth of a load, and most policies never look."""
        in_rules = (expression for rule in self.document.entries() for _, expression in rule.expressions())
        return any("tool" in expression.text for expression in (*in_rules, *self.variables.values()))

    def env(self, view: ToolSymbols, sees: frozenset[str]) -> cel.Env:
        if sees not in view.envs:
            common, hidden = self._places.get(sees) or self._places.setdefault(sees, self._place(sees))
            names = common | {name: getattr(view, name) for name in ("args", "result") if name in sees}
            folds_tool = view.tool and "tool" in sees and self._mentions_tool
            constants = {**self.constants, "tool": view.constant} if folds_tool else self.constants
            view.envs[sees] = cel.Env(names, constants, self.definitions, hidden)
        return view.envs[sees]

    def _place(self, sees: frozenset[str]) -> tuple[dict[str, cel.Type], dict[str, str]]:
        """The types that are the same for every tool, and why the other names are not visible."""
        types = self.types | ({"call": _FINISHED_CALL} if "result" in sees else {})
        visible = {name: type for name, type in types.items() if name in sees}
        return visible | self.reported, {name: _WHERE[name] for name in ROOTS - sees}

    def _sound(self, group: str, declared: dict[str, Any]) -> dict[str, Any]:
        sound: dict[str, Any] = {}
        for name, value in declared.items():
            key = self.document.groups[group].keys[name]
            if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
                why = "cannot be written in CEL, which takes letters, digits and `_`"
            elif name in ROOTS or _CEL_WORDS.fullmatch(name):
                why = "already has a meaning in expressions"
            elif group == "variables" and name in self.document.constants:
                why = f"is also a constant, at {self.document.groups['constants'].keys[name].place}"
            else:
                sound |= {} if value is BROKEN else {name: value}
                continue
            self.document.findings.append(key.finding("bad-name", f"`{name}` {why}", "rename it"))
        return sound

    def _break_cycles(self) -> None:
        env = cel.Env(dict.fromkeys([*self.variables, *self.constants, *ROOTS], cel.DYN))
        uses = {
            name: cel.check(value.tree, env).reads & self.variables.keys() for name, value in self.variables.items()
        }
        while True:
            try:
                return TopologicalSorter({name: sorted(uses[name]) for name in sorted(self.variables)}).prepare()
            except CycleError as error:
                cycle = error.args[1][::-1]
                message = f"`{cycle[0]}` depends on itself: {' -> '.join(cycle)}"
                self.document.findings.append(self.variables[cycle[0]].node.finding("variable-cycle", message))
                self.variables = {name: value for name, value in self.variables.items() if name not in cycle}

    def _state(self) -> dict[str, bool]:
        keyed: dict[str, bool] = {}
        for rule in self.document.rules["state"]:
            name, has_key = rule["into"] or rule.id, "key" in rule.node.keys
            if keyed.setdefault(name, has_key) != has_key:
                message = f"`state.{name}` is written both with and without a `key`"
                self.document.findings.append(rule.key.finding("conflict", message, "give one rule another `into`"))
        return keyed
