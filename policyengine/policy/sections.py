"""The rule sections: for each, the class of its compiled rules and its row in `SECTIONS`.

The parser, the checker, the compiler, the editor schema and dispatch all derive their lists of sections from this
table. A section that dispatch evaluates also has a module of the same name in `dispatch/steps/`.
"""

from __future__ import annotations

from collections.abc import Container
from datetime import timedelta
from typing import Any, Literal

from msgspec import Struct

from policyengine import cel
from policyengine.cel import Names
from policyengine.policy import filters, kinds
from policyengine.policy.fields import ANSWER, ASSEMBLY, DISPATCH, OUTCOME, Field
from policyengine.policy.kinds import CEL, DURATION, FLAG, NAMES, TEXT, choice
from policyengine.policy.model import Condition, Program, Rule, RuleException, Template

# When a section's rules are evaluated. `dispatch/pipeline.py` orders the phases from `authorize` to `finalize`.
Phase = Literal["load", "assemble", "authorize", "deduplicate", "check", "approve", "finalize"]


class Section(Struct, frozen=True, kw_only=True):
    """One top-level key of a policy that holds rules by id. No flag has a default, so none can be forgotten."""

    doc: str
    rule: type[Rule]  # its own subclass, with an attribute for each field other than `tools`
    phase: Phase
    uses_store: bool
    restrains: bool  # whether a tool that escaped one of its rules would be less restricted
    fields: dict[str, Field]


class Defer(Rule, frozen=True, kw_only=True):
    mode: Literal["always", "never", "auto"]
    priority: int | None


class Scope(Rule, frozen=True, kw_only=True):
    granted: Condition | None

    def is_held(self, scopes: Container[str], names: Names) -> bool:
        """Return whether the host gave the session this scope, or the policy grants it. Raises if `granted` errs."""
        return self.id in scopes or (self.granted is not None and self.granted(names))


class Observable(Rule, frozen=True, kw_only=True):
    """A rule that can stop a call. With `observe`, it only logs what it would have done."""

    message: Template | None
    observe: bool
    exceptions: tuple[RuleException, ...] = ()  # only those for this policy and this tool


class Deny(Observable, frozen=True, kw_only=True):
    pass


class Remember(Struct, frozen=True):
    """Lets an approver extend an approval to the session's later calls that have an equal key."""

    key: Program
    duration: timedelta


class Approve(Observable, frozen=True, kw_only=True):
    by: Condition | None
    timeout: timedelta
    quorum: int = 1
    remember: Remember | None = None
    by_facts: frozenset[str] = frozenset()  # the facts that `by` reads
    required_facts: frozenset[str] = frozenset()  # those of them that it never tests with `has`
    by_text: str | None = None  # `by`, as it is written
    by_digest: str = ""  # equal for rules whose `by` is the same once constants are folded in
    condition: str | None = None  # `when`, as it is written
    digest: str = ""  # changes with the rule, and with any declaration that it reads


class Limit(Observable, frozen=True, kw_only=True):
    max: Program
    amount: Program
    per: Program
    window: timedelta | None
    count: Literal["attempts", "effects"]


class Idempotency(Rule, frozen=True, kw_only=True):
    key: Program
    ignore: frozenset[str]
    inject: str | None
    ttl: timedelta
    shared: bool
    retry: bool


class Capture(Rule, frozen=True, kw_only=True):
    """A `state` rule. A late expression reads `result` or `call.errored`, so it has no value before the call runs."""

    into: str
    key: Program | None
    value: Program
    at: Literal["success", "attempt"]
    late_when: bool
    late_key: bool
    late_value: bool = False


class Failure(Rule, frozen=True, kw_only=True):
    pass


class Audit(Rule, frozen=True, kw_only=True):
    args: frozenset[str] | None  # None is '*'
    facts: frozenset[str] = frozenset()


class ResultRule(Rule, frozen=True, kw_only=True):
    """A `results` rule: what the model may read of a result."""

    drop: tuple[tuple[str, ...], ...]  # paths of fields
    mask: tuple[str, ...]  # the names of built-in detectors
    patterns: tuple[str, ...]  # RE2
    withhold: bool
    message: Template | None
    max_tokens: int | None
    observe: bool
    reads_context: bool  # whether `when` reads more than the call and its result, such as a fact


class Label(Rule, frozen=True, kw_only=True):
    """A `labels` rule. The label is its `id`."""


class SourceRule(Rule, frozen=True, kw_only=True):
    """A `sources` rule."""

    values: Program
    into: str


def _fields(sees: frozenset[str] = DISPATCH, /, **fields: Field) -> dict[str, Field]:
    """Add `tools`, `when` and `description`, which every rule has, to a section's own fields."""
    tools = Field(NAMES, "A category, a tool's name or a glob, or a list of them.", required=True)
    when = Field(CEL, "CEL: the rule applies only if this is true.", gives=cel.BOOL, sees=sees)
    description = Field(TEXT, "Why the rule exists. `explain` and approvers show it.")
    return {"tools": tools, "when": when, **fields, "description": description}


def _number(doc: str, default: int | None = None) -> Field:
    def negative(value: Any) -> str:
        return "this may not be negative" if isinstance(value, int | float) and value < 0 else ""

    return Field(CEL, f"A number or CEL: {doc}", default, default is None, cel.NUMBER, refuses=negative)


def _blank(key: Any) -> str:
    parts = key if isinstance(key, list) and key else [key]
    return "a key may not be null or empty" if any(part in (None, "", []) for part in parts) else ""


_OBSERVE = Field(FLAG, "Log what the rule would have done, and enforce nothing.", False)
_REFUSAL = Field(kinds.MESSAGE, "What the model reads. `${...}` holds CEL.")

SECTIONS = {
    "categories": Section(
        doc="Named sets of tools.",
        rule=Rule,
        phase="load",
        uses_store=False,
        restrains=False,
        fields=_fields(
            frozenset({"tool"}),
            open=Field(FLAG, "In a base: the policies that extend it may add tools.", False),
        ),
    ),
    "defer": Section(
        doc="Which schemas stay behind a search.",
        rule=Defer,
        phase="assemble",
        uses_store=False,
        restrains=False,
        fields=_fields(
            ASSEMBLY,
            mode=Field(choice("always", "never", "auto"), "`never` beats `always`, which beats `auto`.", "auto"),
            priority=Field(kinds.INTEGER, "When not everything fits, the highest is loaded first."),
        ),
    ),
    "scopes": Section(
        doc="A call needs one scope that covers it and that the session holds.",
        rule=Scope,
        phase="authorize",
        uses_store=False,
        restrains=True,
        fields=_fields(
            granted=Field(
                CEL, "True, or CEL: who holds the scope without the host passing it.", gives=cel.BOOL, sees=ASSEMBLY
            ),
        ),
    ),
    "labels": Section(
        doc="Marks that a call leaves on its session before it runs. They are never removed.",
        rule=Label,
        phase="authorize",  # before `deduplicate`, since a duplicate shows the model a result too
        uses_store=True,
        restrains=True,
        fields=_fields(),
    ),
    "deny": Section(
        doc="Calls that are refused.",
        rule=Deny,
        phase="check",
        uses_store=False,
        restrains=True,
        fields=_fields(message=_REFUSAL, observe=_OBSERVE),
    ),
    "approve": Section(
        doc="Calls that a person must agree to first.",
        rule=Approve,
        phase="approve",
        uses_store=True,
        restrains=True,
        fields=_fields(
            message=Field(kinds.MESSAGE, "What the approver reads. `${...}` holds CEL."),
            by=Field(CEL, "CEL over `approver`: who may answer.", gives=cel.BOOL, sees=ANSWER),
            quorum=Field(kinds.POSITIVE, "How many different people must approve.", 1),
            remember=Field(
                kinds.MAPPING,
                "Lets an approver extend an approval to the session's later calls that have an equal key.",
                fields={
                    "key": Field(CEL, "CEL: calls with an equal key are covered.", required=True, refuses=_blank),
                    "for": Field(DURATION, "How long an approval is remembered.", required=True),
                },
            ),
            timeout=Field(DURATION, "How long the request lasts.", "15m"),
            observe=_OBSERVE,
        ),
    ),
    "idempotency": Section(
        doc="Side effects that run at most once for a key.",
        rule=Idempotency,
        phase="deduplicate",
        uses_store=True,
        restrains=True,
        fields=_fields(
            key=Field(CEL, "CEL: calls with equal keys are the same call.", required=True, refuses=_blank),
            ignore=Field(NAMES, "Arguments that may differ in a repeat.", []),
            inject=Field(TEXT, "An argument to hide from the model and fill with a key for the backend."),
            ttl=Field(DURATION, "How long a success is remembered.", "24h"),
            shared=Field(FLAG, "Leave the user out of the key.", False),
            retry=Field(FLAG, "After an unknown outcome, run again with the same injected key.", False),
        ),
    ),
    "limits": Section(
        doc="Rate limits and quotas on a count or a sum.",
        rule=Limit,
        phase="check",
        uses_store=True,
        restrains=True,
        fields=_fields(
            max=_number("the cap."),
            amount=_number("what one call adds.", 1),
            per=Field(CEL, "CEL: each value has its own sum.", "session.id", refuses=_blank),
            window=Field(DURATION, "A sliding window. Without one, the sum never resets."),
            count=Field(choice("attempts", "effects"), "With `effects`, a definite failure is refunded.", "attempts"),
            message=_REFUSAL,
            observe=_OBSERVE,
        ),
    ),
    "state": Section(
        doc="What a session remembers.",
        rule=Capture,
        phase="check",
        uses_store=True,
        restrains=True,
        fields=_fields(
            OUTCOME,
            value=Field(CEL, "CEL: what to remember. Null forgets.", required=True, sees=OUTCOME),
            key=Field(CEL, "CEL: the entry to write, read as `state.name[key]`.", sees=OUTCOME, refuses=_blank),
            into=Field(TEXT, "The name under `state`. The default is the rule's id."),
            at=Field(choice("success", "attempt"), "`attempt` writes before the call runs.", "success"),
        ),
    ),
    "failures": Section(
        doc="Results that mean that the call failed and nothing happened.",
        rule=Failure,
        phase="finalize",
        uses_store=False,
        restrains=True,
        fields=_fields(OUTCOME),
    ),
    "results": Section(
        doc="What the model may read of a result.",
        rule=ResultRule,
        phase="finalize",
        uses_store=False,
        restrains=True,
        fields=_fields(
            OUTCOME - {"state"},
            drop=Field(filters.PATHS, "Fields to remove, such as `cards.number`. A path passes through lists.", []),
            mask=Field(filters.MASK, "Built-in detectors, and `{pattern: REGEX}`. Matches become `***`."),
            withhold=Field(FLAG, "Send only the message, and say that the call did run.", False),
            message=Field(kinds.MESSAGE, "What the model reads of a withheld result.", sees=DISPATCH - {"state"}),
            max_tokens=Field(filters.MAX_TOKENS, "Cut a longer result, and say how much is left out."),
            observe=_OBSERVE,
        ),
    ),
    "sources": Section(
        doc="Values from successful results, which `cameFrom` then accepts.",
        rule=SourceRule,
        phase="finalize",
        uses_store=True,
        restrains=False,
        fields=_fields(
            OUTCOME - {"state"},
            values=Field(CEL, "CEL: a string, or lists of strings.", required=True, sees=OUTCOME - {"state"}),
            into=Field(TEXT, "The name of the source. The default is the rule's id."),
        ),
    ),
    "audit": Section(
        doc="Which arguments and facts the log may hold.",
        rule=Audit,
        phase="check",
        uses_store=False,
        restrains=False,
        fields=_fields(
            args=Field(NAMES, "Names of arguments, or '*'.", []),
            facts=Field(NAMES, "Names of facts, or '*'. With them in the log, `replay` can judge the call.", []),
        ),
    ),
    # Last, because each is checked against the tools of the rule that it switches off.
    "exceptions": Section(
        doc="Each switches off one `deny`, `approve` or `limits` rule of this policy, until a date.",
        rule=Rule,  # an exception is compiled into the `exceptions` of its rule
        phase="load",
        uses_store=False,
        restrains=True,
        fields=_fields(
            tools=Field(NAMES, "Narrows the exception to these tools. The default is the rule's own."),
            rule=Field(TEXT, "The rule to switch off, such as `deny.large-refund`.", required=True),
            policies=Field(NAMES, "In a base: the names of the policies that it applies to. The default is all."),
            until=Field(kinds.DATE, "It lapses at the start of this day, in UTC.", required=True),
            reason=Field(TEXT, "Why the exception is needed.", required=True),
        ),
    ),
}

EXCEPTABLE = tuple(name for name, section in SECTIONS.items() if issubclass(section.rule, Observable))
# Covering one more tool here can only restrict it, so only these sections may name an open category.
ONLY_RESTRICT = ("deny", "approve", "limits", "labels", "results", "audit")
# Matching one more call here can only permit more.
ONLY_PERMIT = ("scopes", "sources", "exceptions")
