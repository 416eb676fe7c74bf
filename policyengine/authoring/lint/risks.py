"""Warnings about rules that look safer than they are, and tools that look riskier than their rules."""

from __future__ import annotations

import re
from collections.abc import Iterator

from policyengine._text import listing
from policyengine.authoring.lint.queries import always_denied, enforced_on
from policyengine.authoring.naming import risk_of, write_words
from policyengine.errors import Finding
from policyengine.policy.checked import CheckedDocument
from policyengine.policy.parse import ParsedRule

_MODEL_CHOSEN = re.compile(r"idempot|nonce|dedup|uuid|^(request|client|call|operation)_?(id|key|token)$", re.IGNORECASE)


def in_rules(checked: CheckedDocument) -> Iterator[Finding]:
    """Warn of weak idempotency keys, and of scopes that trust a server's description of its tools."""
    for rule in checked.document.rules["idempotency"]:
        if rule["key"] and (why := _weakness(checked, rule)):
            hint = "a usual key is '[session.id, session.request, call.digest]'"
            yield rule["key"].node.warning("weak-key", why, hint)
    categories = {rule.id: rule for rule in checked.document.rules["categories"]}
    for rule in checked.document.rules["scopes"]:
        sources = [rule, *(categories[item.value] for item in rule["tools"] or () if item.value in categories)]
        if any(_trusts_servers(checked, source) for source in sources):
            message = f"`{rule.name}` depends on what servers say of their own tools, and any can claim to be read-only"
            yield rule.key.warning("trusts-server", message, "list the tools by name")


def _weakness(checked: CheckedDocument, rule: ParsedRule) -> str:
    coverage = checked.coverage[rule]
    reads = checked.reads_of(rule["key"])
    arguments = sorted(path.removeprefix("args.") for path in reads if path.startswith("args."))
    if chosen := [name for name in arguments if _MODEL_CHOSEN.search(name)]:
        return f"the model chooses `{chosen[0]}`, and can choose another when it repeats a call; `inject` fills it"
    if "now" in reads:
        return "the key reads `now`, so a repeat may get a new key"
    ignored = {item.value for item in rule["ignore"] or ()}
    if reworded := sorted(name for name in ignored if name in arguments or "*" in arguments):
        return f"the key reads `{reworded[0]}`, which is ignored, so a repeat that rewords it gets a new key"
    varies = not coverage.live or any(
        checked.tools.definitions[name].arguments - ignored - {rule["inject"]} for name in coverage.live
    )
    if varies and not arguments and reads.isdisjoint({"call.digest", "call.seq", "call.*"}):
        return "the key ignores the arguments, so a second, different call is denied as a conflict"
    return ""


def _trusts_servers(checked: CheckedDocument, rule: ParsedRule) -> bool:
    coverage = checked.coverage[rule]
    reads = checked.reads_of(rule["when"]) | checked.reads_of(rule["granted"])
    served = not checked.tools.definitions or any(checked.tools.definitions[name].server for name in coverage.live)
    return served and not reads.isdisjoint({"tool.annotations", "tool.description"})


def in_tools(checked: CheckedDocument) -> Iterator[Finding]:
    """Warn of tools that seem to write and have no safeguard. Each is reported under the first scope that covers it."""
    tools = checked.tools.definitions
    approved = enforced_on(checked, "approve")
    keyed = enforced_on(checked, "idempotency")
    seen = always_denied(checked)
    for rule in checked.document.rules["scopes"]:
        actions = {name: write_words(tools[name]) for name in sorted(checked.coverage[rule].live - seen)}
        seen.update(actions)
        if risky := {name: risk for name in actions if name not in approved and (risk := risk_of(actions[name]))}:
            kinds = ", ".join(sorted(set(risky.values())))
            message = f"`{rule.name}` allows {listing(risky)} with no approval (by name: {kinds})"
            yield rule.key.warning("no-approval", message, "add an `approve` rule")
        writes = [name for name in actions if actions[name] and not tools[name].annotations["idempotentHint"]]
        if unkeyed := [name for name in writes if name not in keyed]:
            message = f"`{rule.name}` allows what looks like a write, and a retry would repeat it: {listing(unkeyed)}"
            yield rule.key.warning("no-idempotency", message, "add an `idempotency` rule")
