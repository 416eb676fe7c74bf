"""Format version 1 as a table. The loader and the editors' JSON Schema both come from it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from policyengine import cel
from policyengine.policy import kinds
from policyengine.policy.facts import FACT
from policyengine.policy.kinds import CEL, DURATION, FLAG, NAMES, TEXT, Kind, choice

# The names that an expression can see.
HOST = frozenset({"session", "facts"})
ASSEMBLY = HOST | {"tool"}
DISPATCH = ASSEMBLY | {"args", "state", "now", "call"}
OUTCOME = DISPATCH | {"result"}
ANSWER = DISPATCH - {"facts"} | {"approver"}


@dataclass(frozen=True, slots=True)
class Field:
    kind: Kind
    doc: str
    default: Any = None  # as it would be written
    required: bool = False
    gives: cel.Type | None = None  # for CEL: the type of its value
    sees: frozenset[str] = DISPATCH
    refuses: Callable[[Any], str] = lambda value: ""  # for CEL that comes to a constant: what is wrong with it


@dataclass(frozen=True, slots=True)
class Section:
    doc: str
    fields: dict[str, Field]


def _rules(doc: str, sees: frozenset[str] = DISPATCH, /, **fields: Field) -> Section:
    tools = Field(NAMES, "A category, a tool's name or a glob, or a list of them.", required=True)
    when = Field(CEL, "CEL: the rule applies only if this is true.", gives=cel.BOOL, sees=sees)
    return Section(doc, {"tools": tools, "when": when, **fields})


def _number(doc: str, default: int | None = None) -> Field:
    def negative(value: Any) -> str:
        return "this may not be negative" if isinstance(value, int | float) and value < 0 else ""

    return Field(CEL, f"A number or CEL: {doc}", default, default is None, cel.NUMBER, refuses=negative)


def _budget(doc: str, default: int | None) -> Field:
    def nothing(value: Any) -> str:
        return "a budget must be at least 1" if isinstance(value, int) and value < 1 else ""

    return Field(kinds.COUNT, doc, default, gives=cel.INT, sees=HOST, refuses=nothing)


def _blank(key: Any) -> str:
    parts = key if isinstance(key, list) and key else [key]
    return "a key may not be null or empty" if any(part in (None, "", []) for part in parts) else ""


_OBSERVE = Field(FLAG, "Log what the rule would have done, and enforce nothing.", False)
_REFUSAL = Field(kinds.MESSAGE, "What the model reads. `${...}` holds CEL.")

SETTINGS = {
    "version": Field(kinds.VERSION, "The format's version. Every file states it.", required=True),
    "name": Field(TEXT, "Separates this policy's records in the store. One file gives it."),
    "catalog": Field(kinds.CATALOG, "A JSON file of tool definitions, or a map of server to file."),
    "visibility": Field(choice("all", "scoped"), "`scoped` hides the tools that no held scope covers.", "all"),
}

BUDGETS = {
    "schema_tokens": _budget("The most tokens that tools[] may keep resident.", 8000),
    "steps": _budget("The most model requests in one run.", None),
    "search_results": _budget("How many tools a search returns.", 5),
    "bytes_per_token": Field(kinds.RATIO, "How cost is estimated from the size of a schema.", 2.5),
}

DECLARATIONS = {
    "facts": Field(FACT, "What the host supplies, each with a JSON Schema."),
    "constants": Field(kinds.DATA, "Plain data, by name."),
    "variables": Field(CEL, "Named CEL. Variables may use each other, without cycles."),
}

SECTIONS = {
    "categories": _rules("Named sets of tools.", frozenset({"tool"})),
    "defer": _rules(
        "Which schemas stay behind a search.",
        ASSEMBLY,
        mode=Field(choice("always", "never", "auto"), "`never` beats `always`, which beats `auto`.", "auto"),
        priority=Field(kinds.INTEGER, "When not everything fits, the highest is loaded first."),
    ),
    "scopes": _rules(
        "A call needs one scope that covers it and that the session holds.",
        granted=Field(CEL, "True, or CEL: who holds the scope without the host's say.", gives=cel.BOOL, sees=ASSEMBLY),
    ),
    "deny": _rules("Calls that are refused.", message=_REFUSAL, observe=_OBSERVE),
    "approve": _rules(
        "Calls that a person must agree to first.",
        message=Field(kinds.MESSAGE, "What the approver reads. `${...}` holds CEL."),
        by=Field(CEL, "CEL over `approver`: who may answer.", gives=cel.BOOL, sees=ANSWER),
        timeout=Field(DURATION, "How long the question stays open.", "15m"),
        observe=_OBSERVE,
    ),
    "idempotency": _rules(
        "Side effects that run at most once for a key.",
        key=Field(CEL, "CEL: calls with equal keys are the same call.", required=True, refuses=_blank),
        ignore=Field(NAMES, "Arguments that may differ in a repeat.", []),
        inject=Field(TEXT, "An argument to hide from the model and fill with a key for the backend."),
        ttl=Field(DURATION, "How long a success is remembered.", "24h"),
        shared=Field(FLAG, "Leave the user out of the key.", False),
        retry=Field(FLAG, "After an unknown outcome, run again with the same injected key.", False),
    ),
    "limits": _rules(
        "Caps on a count or a sum.",
        max=_number("the cap."),
        amount=_number("what one call adds.", 1),
        per=Field(CEL, "CEL: each value has its own sum.", "session.id", refuses=_blank),
        window=Field(DURATION, "A sliding window. Without one, the sum is for good."),
        count=Field(choice("attempts", "effects"), "With `effects`, a definite failure is given back.", "attempts"),
        message=_REFUSAL,
        observe=_OBSERVE,
    ),
    "state": _rules(
        "What a session remembers.",
        OUTCOME,
        value=Field(CEL, "CEL: what to remember. Null forgets.", required=True, sees=OUTCOME),
        key=Field(CEL, "CEL: the entry to write, read as `state.name[key]`.", sees=OUTCOME, refuses=_blank),
        into=Field(TEXT, "The name under `state`. The default is the rule's id."),
        at=Field(choice("success", "attempt"), "`attempt` writes before the call runs.", "success"),
    ),
    "failures": _rules("Results that mean that the call failed and nothing happened.", OUTCOME),
    "audit": _rules(
        "Which argument values the log may hold.",
        args=Field(NAMES, "Names of arguments, or '*'.", required=True),
    ),
}


def json_schema() -> dict[str, Any]:
    """The JSON Schema of a policy file, for editors."""
    schema = _object(SETTINGS)
    schema["properties"] |= {
        **{name: _by_id(field.doc, field.kind.schema) for name, field in DECLARATIONS.items()},
        "budgets": {"description": "What a session may spend.", **_object(BUDGETS)},
        **{name: _by_id(section.doc, _object(section.fields)) for name, section in SECTIONS.items()},
    }
    return {"$schema": "http://json-schema.org/draft-07/schema#", "title": "policyengine policy", **schema}


def _by_id(doc: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"description": doc, "type": "object", "additionalProperties": schema}


def _object(fields: dict[str, Field]) -> dict[str, Any]:
    properties = {
        name: {"description": field.doc, **field.kind.schema}
        | ({} if field.default is None else {"default": field.default})
        for name, field in fields.items()
    }
    required = [name for name, field in fields.items() if field.required]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
