"""A tool call as the host hands it over."""

from __future__ import annotations

from typing import Any

from msgspec import Struct, structs

from policyengine._json import NotJson, as_object
from policyengine._text import printable
from policyengine.catalog import CALL
from policyengine.dispatch.caller import Caller
from policyengine.dispatch.verdicts import Deny
from policyengine.filtering.masking import masked
from policyengine.policy import Policy
from policyengine.policy.model import ToolRules
from policyengine.policy.sections import SECTIONS, Capture, Label, SourceRule
from policyengine.store.approvals import ApprovalRecord

Restriction = tuple[tuple[str, ...], ...]  # lists of names, globs and categories; a tool must be in every one

_SESSION_RECORDS = frozenset({"state", "session.labels", "sources"})  # what one call writes and a later one reads


class Request(Struct, frozen=True):
    """One call, frozen. A stage that learns more about it makes a new one."""

    caller: Caller
    policy: Policy  # read once, so that a reload cannot mix two policies in one decision
    tool: str
    arguments: Any
    restriction: Restriction = ()
    user_request: str | None = None  # CEL's `session.request`; None until it is read from the store
    ticket: str | None = None  # the host's name for this call, by which a repeat finds its approval
    refusal: Deny | None = None  # made before dispatch, as for a tool whose schema changed since the model saw it
    resumes: ApprovalRecord | None = None
    id: str = ""  # empty in a dry run
    seq: int | None = None  # CEL's `call.seq`, if the policy reads it

    def is_within_restriction(self) -> bool:
        """Return whether every `restrict` block and sub-agent around the call allows its tool."""
        return all(self.tool in self.policy.select(items) for items in self.restriction)

    def may_block(self) -> bool:
        """Return whether judging the call can reach the store or a fact function, and so needs a worker thread."""
        if self.resumes or self.policy.counts_calls:
            return True
        if self.tool not in self.policy.tools:
            return False
        rules = self.policy.rules[self.tool]
        return rules.derive(_uses_store) or (self.caller.has_fact_functions and "facts" in rules.reads)

    def depends_on_order(self) -> bool:
        """Return whether the call's place in a batch can matter to the policy."""
        if self.policy.counts_calls:
            return True
        if self.tool not in self.policy.tools:
            return False
        rules = self.policy.rules[self.tool]
        return rules.has(Capture, Label, SourceRule) or not rules.reads.isdisjoint(_SESSION_RECORDS)

    def resuming(self, record: ApprovalRecord) -> Request:
        """Return this call as a resumption of `record`, under the user's request in which it was paused."""
        return structs.replace(self, resumes=record, user_request=record.request, seq=record.seq)

    def resolved(self) -> Request:
        """Return this call with `tool_call` unwrapped and a wire alias replaced. Rules see only the tool's own name."""
        name, arguments, refusal = self.tool, self.arguments, self.refusal
        if name == CALL:
            try:
                name, arguments = _unwrap(arguments)
            except NotJson as error:
                refusal = Deny("schema", f"Invalid arguments for {CALL}: {error}.")
        name = name[:300] if isinstance(name, str) else ""  # it goes in the log, and no tool's name is as long
        name = self.policy.aliases.get(name, name)
        if name not in self.policy.tools:
            name = masked(printable(name))
        return structs.replace(self, tool=name, arguments=arguments, refusal=refusal)


def _uses_store(rules: ToolRules) -> bool:
    sections = [section.rule for section in SECTIONS.values() if section.uses_store]
    return rules.has(*sections) or not rules.reads.isdisjoint(_SESSION_RECORDS | {"session.request", "session.*"})


def _unwrap(arguments: Any) -> tuple[str, Any]:
    wrapper = as_object(arguments)
    name = wrapper.get("name")
    if not isinstance(name, str) or not wrapper.keys() <= {"name", "arguments"}:
        raise NotJson("it takes `name`, a string, and `arguments`, an object that holds the tool's own")
    return name, wrapper.get("arguments", {})
