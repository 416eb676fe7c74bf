"""`policyengine explain`: show how each rule judges one call, as the first in a new session."""

from __future__ import annotations

import argparse
import json
import sys
from collections import defaultdict
from contextlib import suppress
from dataclasses import asdict
from typing import Any, NamedTuple

from policyengine import Explanation, RuleVerdict, cel
from policyengine._json import NotJson, as_object, loads, plain
from policyengine._text import listing, printable, suggest
from policyengine.authoring.layers import declared_facts, fact_problem, split_layer
from policyengine.cli import Misuse
from policyengine.cli.options import add_format, add_parameters, add_policy
from policyengine.cli.session import (
    add_now,
    add_session,
    load_policies,
    read_facts,
    scope_hints,
    trial_engine,
    trial_session,
)
from policyengine.cli.table import columns
from policyengine.policy import Policy
from policyengine.policy.model import Rule, always, layered
from policyengine.policy.sections import ResultRule, SourceRule


class _LaterRule(NamedTuple):
    rule: str
    detail: str
    description: str | None


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    add_policy(parser)
    add_parameters(parser)
    parser.add_argument("tool", metavar="TOOL", help="the tool's name")
    parser.add_argument(
        "args", nargs="?", default="{}", metavar="ARGS", help="a JSON object, or - to read it from stdin"
    )
    add_session(parser)
    parser.add_argument("--facts", default="{}", metavar="JSON", help="facts exactly as a host gives them, unchecked")
    parser.add_argument(
        "--state", action="append", default=[], metavar="NAME=JSON", help="a value under `state`, or CEL; repeatable"
    )
    parser.add_argument("--label", action="append", default=[], help="a label that the session has; repeatable")
    parser.add_argument(
        "--source", action="append", default=[], metavar="NAME=VALUE", help="a value in a source; repeatable"
    )
    parser.add_argument("--user-says", metavar="TEXT", help="the user's message, for the source `user`")
    parser.add_argument("--extender", metavar="NAME", help="for a base: a policy whose exceptions apply")
    parser.add_argument(
        "--skip-undeclared", action="store_true", help="leave out the state, labels and sources that the policy lacks"
    )
    add_now(parser)
    add_format(parser)


def run(options: argparse.Namespace) -> int:
    """Print the decision and each rule's verdict."""
    args = _json_object("ARGS", sys.stdin.buffer.read() if options.args == "-" else options.args)
    facts = _json_object("--facts", options.facts)
    [policy] = load_policies(options, [options.policy], alone=True, extender=options.extender)
    if options.extender and not policy.is_base:
        raise Misuse(f"--extender is only for a base, and {options.policy} is not one")
    with trial_engine(policy, options.now) as engine:
        facts |= read_facts(options, policy)
        session = trial_session(engine, options, facts)
        if options.user_says:
            session.new_request(text=options.user_says)
        explanation = session.explain(options.tool, args, assume=_assumptions(options, policy))
    later = _later_rules(policy, options.tool) if explanation.verdicts else []
    if options.format == "json":
        rules = [asdict(verdict) for verdict in explanation.verdicts]
        after_call = [rule._asdict() for rule in later]
        print(json.dumps({**explanation.decision._asdict(), "rules": rules, "after_call": after_call}, indent=2))
    else:
        print(*map(printable, _describe(explanation, later)), sep="\n")
    for hint in _hints(options, policy, facts, explanation):
        print(f"note: {printable(hint)}", file=sys.stderr)
    return 0


def _json_object(label: str, text: str | bytes) -> dict[str, Any]:
    try:
        return as_object(text)
    except NotJson as error:
        hint = """use double quotes inside the JSON, and single quotes around it for the shell: '{"sku": "A-1"}'"""
        raise Misuse(f"{label}: {error}; {hint}") from None


def _assumptions(options: argparse.Namespace, policy: Policy) -> dict[str, Any]:
    """Return `--state`, `--label` and `--source` as `Session.explain` takes them. A base's names have its prefix."""

    def refuse(message: str) -> None:
        if not options.skip_undeclared:
            raise Misuse(message)

    state: dict[str, Any] = {name: {} for name, has_keys in policy.state.items() if has_keys and options.state}
    for item in options.state:
        name, equals, text = item.partition("=")
        if not equals or name not in policy.state:
            refuse(f"--state {item!r} must be NAME=JSON; the policy's state is: {listing(policy.state) or 'none'}")
        elif isinstance(value := _state_value(name, text), dict) or not policy.state[name]:
            state[name] = value
        else:
            refuse(f"--state {name}: its rule has a `key`, so write a JSON object of key to value")
    assumed: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for name, value in state.items():
        layer, bare_name = split_layer(policy, name)
        if value is not None:
            assumed[layered(layer, "state")][bare_name] = value
    for label in options.label:
        layer, bare_name = split_layer(policy, label)
        if label in policy.labels:
            assumed[layered(layer, "session")].setdefault("labels", []).append(bare_name)
        else:
            refuse(f"--label {label!r} is not one of the policy's: {listing(sorted(policy.labels)) or 'it has none'}")
    for item in options.source:
        name, equals, value = item.partition("=")
        layer, bare_name = split_layer(policy, name)
        if equals and f"sources.{bare_name}" in policy.reads:
            assumed[layered(layer, "sources")].setdefault(bare_name, []).append(value)
        else:
            refuse(f"--source {item!r} must be NAME=VALUE, for a source that `cameFrom` reads")
    return dict(assumed)


def _state_value(name: str, text: str) -> Any:
    """Read JSON, or else constant CEL, since state also holds timestamps and maps whose keys are not text."""
    with suppress(NotJson):
        return plain(loads(text))
    try:
        return cel.compile(text)({})
    except (cel.CelError, cel.CelSyntaxError):
        advice = """write it as JSON, with text in double quotes, and a time as timestamp("2026-01-05T12:00:00Z")"""
        raise Misuse(f"--state {name}: the value is neither JSON nor a constant in CEL; {advice}") from None


def _later_rules(policy: Policy, tool: str) -> list[_LaterRule]:
    """Describe the `results` and `sources` rules that cover a tool. They need its result, so they have no verdict."""
    rules = policy.rules[policy.aliases.get(tool, tool)]
    actions: list[tuple[Rule, str]] = [(rule, _filter_actions(rule)) for rule in rules.of(ResultRule)]
    actions += [(rule, f"adds to the source {rule.into}") for rule in rules.of(SourceRule)]
    return [
        _LaterRule(rule.name, action if rule.when is always else f"{action}, if its `when` holds", rule.description)
        for rule, action in actions
    ]


def _filter_actions(rule: ResultRule) -> str:
    actions = ["withholds the result"] if rule.withhold else []
    if rule.drop:
        actions.append(f"drops {', '.join('.'.join(path) for path in rule.drop)}")
    if rule.mask or rule.patterns:
        actions.append(f"masks {', '.join([*rule.mask, *rule.patterns])}")
    if rule.max_tokens:
        actions.append(f"cuts to {rule.max_tokens:,} tokens")
    summary = "; ".join(actions)
    return f"{summary} (observed only)" if rule.observe else summary


def _describe(explanation: Explanation, later: list[_LaterRule]) -> list[str]:
    effect, rule, message = explanation.decision
    lines = [f"{effect} ({rule}): {message}" if rule else effect]
    if not explanation.verdicts:
        return lines
    rows = [("RULE", "VERDICT", "")]
    for verdict in explanation.verdicts:
        rows += _rows(verdict.rule, verdict.result, _detail(verdict), verdict.description)
    for name, detail, description in later:
        rows += _rows(name, "after the call", detail, description)
    return [*lines, "", *columns(rows)]


def _rows(rule: str, result: str, detail: str, description: str | None) -> list[tuple[str, str, str]]:
    rows = [(rule, result, detail)]
    if description:
        rows.append(("", "", f"({' '.join(description.split())})"))
    return rows


def _detail(verdict: RuleVerdict) -> str:
    return f"by {verdict.excepted}" if verdict.excepted else verdict.detail


def _hints(options: argparse.Namespace, policy: Policy, facts: dict[str, Any], explanation: Explanation) -> list[str]:
    """Return notes on what the command line may have misspelled or left out."""
    hints = scope_hints(options, policy)
    declared = declared_facts(policy)
    for name, value in facts.items():
        if name not in declared:
            hints.append(f"the policy has no fact `{name}`; {suggest(name, declared, 'it is ignored')}")
        elif problem := fact_problem(declared[name], value):
            hints.append(f"the fact `{name}` does not fit its schema: {problem}")
    tool = policy.aliases.get(options.tool, options.tool)
    if tool in policy.quarantined:
        hints.append(f"{tool} is quarantined: {policy.quarantined[tool]}")
    elif explanation.decision.rule == "unknown_tool":
        hints.append(suggest(tool, policy.tools) if policy.tools else "there are no tools; give --tools FILE")
    elif tool in policy.tools and explanation.verdicts:
        reads = policy.rules[tool].reads
        required = [name for name, declarations in declared.items() if not all(f.has_default for f in declarations)]
        if missing := [name for name in required if f"facts.{name}" in reads and name not in facts]:
            hints.append(f"this tool's rules read {', '.join(missing)}; give each with --fact NAME=VALUE")
        if "state" in reads and not options.state:
            hints.append("state is empty here; give it with --state NAME=JSON")
        if "session.labels" in reads and not options.label:
            hints.append("the session has no labels here; give each with --label NAME")
    return [hint for hint in hints if hint]
