"""`policyengine explain`: show how each rule judges one call, as the first in a new session."""

from __future__ import annotations

import argparse
import json
import sys
from dataclasses import asdict
from typing import Any

from policyengine import Explanation, RuleVerdict
from policyengine._json import NotJson, as_object, loads, plain
from policyengine._text import listing, printable, suggest
from policyengine.authoring.layers import declared_facts, is_inherited
from policyengine.cli import Misuse
from policyengine.cli.options import add_format, add_policy, read_tools
from policyengine.cli.session import add_now, add_session, read_facts, scope_hints, trial_engine, trial_session
from policyengine.policy import Policy


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    add_policy(parser)
    parser.add_argument("tool", metavar="TOOL", help="the tool's name")
    parser.add_argument(
        "args", nargs="?", default="{}", metavar="ARGS", help="a JSON object, or - to read it from stdin"
    )
    add_session(parser)
    parser.add_argument(
        "--state", action="append", default=[], metavar="NAME=JSON", help="a value under `state`; repeatable"
    )
    add_now(parser)
    add_format(parser)


def run(options: argparse.Namespace) -> int:
    """Print the decision and each rule's verdict."""
    try:
        args = as_object(sys.stdin.buffer.read() if options.args == "-" else options.args)
    except NotJson as error:
        raise Misuse(f"""ARGS: {error}; write them in single quotes, as '{{"sku": "A-1"}}'""") from None
    with trial_engine(options.policy, read_tools(options), options.now) as engine:
        policy = engine.policy
        session = trial_session(engine, options, read_facts(options, policy))
        explanation = session.explain(options.tool, args, assume=_assumed_state(options, policy))
    if options.format == "json":
        rules = [asdict(verdict) for verdict in explanation.verdicts]
        print(json.dumps({**explanation.decision._asdict(), "rules": rules}, indent=2))
    else:
        print(*map(printable, _describe(explanation)), sep="\n")
    for hint in _hints(options, policy, explanation):
        print(f"note: {printable(hint)}", file=sys.stderr)
    return 0


def _assumed_state(options: argparse.Namespace, policy: Policy) -> dict[str, Any]:
    """Return the `state` of each layer, as `Session.explain` takes it. A base's names begin with the base's."""
    if not options.state:
        return {}
    values: dict[str, Any] = {name: {} for name, has_keys in policy.state.items() if has_keys}
    values |= dict(_state_value(item, policy) for item in options.state)
    assumed: dict[str, dict[str, Any]] = {}
    for name, value in values.items():
        prefix = name[: name.index("/") + 1] if is_inherited(policy, name) else ""
        if value is not None:
            assumed.setdefault(f"{prefix}state", {})[name.removeprefix(prefix)] = value
    return assumed


def _state_value(item: str, policy: Policy) -> tuple[str, Any]:
    name, equals, text = item.partition("=")
    if not equals or name not in policy.state:
        raise Misuse(f"--state {item!r} must be NAME=JSON; the policy's state is: {listing(policy.state) or 'none'}")
    try:
        value = plain(loads(text))
    except NotJson as error:
        raise Misuse(f"--state {name}: {error}; write the value as JSON, with text in double quotes") from None
    if policy.state[name] and not isinstance(value, dict):
        raise Misuse(f"--state {name}: its rule has a `key`, so write a JSON object of key to value")
    return name, value


def _describe(explanation: Explanation) -> list[str]:
    effect, rule, message = explanation.decision
    lines = [f"{effect} ({rule}): {message}" if rule else effect]
    if not explanation.verdicts:
        return lines
    rows = [("RULE", "VERDICT", "")]
    for verdict in explanation.verdicts:
        rows.append((verdict.rule, verdict.result, _detail(verdict)))
        if verdict.description:
            rows.append(("", "", f"({' '.join(verdict.description.split())})"))
    name_width = max(len(name) for name, _, _ in rows)
    result_width = max(len(result) for _, result, _ in rows)
    table = [f"{name:{name_width}}  {result:{result_width}}  {detail}".rstrip() for name, result, detail in rows]
    return [*lines, "", *table]


def _detail(verdict: RuleVerdict) -> str:
    return f"by {verdict.excepted}" if verdict.excepted else verdict.detail


def _hints(options: argparse.Namespace, policy: Policy, explanation: Explanation) -> list[str]:
    """Return notes on what the command line may have misspelled or left out."""
    hints = scope_hints(options, policy)
    tool = policy.aliases.get(options.tool, options.tool)
    if tool in policy.quarantined:
        hints.append(f"{tool} is quarantined: {policy.quarantined[tool]}")
    elif explanation.decision.rule == "unknown_tool":
        hints.append(suggest(tool, policy.tools) if policy.tools else "there are no tools; give --tools FILE")
    elif tool in policy.tools and explanation.verdicts:
        reads = policy.rules[tool].reads
        given = {item.partition("=")[0] for item in options.fact}
        required = [name for name, facts in declared_facts(policy).items() if not all(f.has_default for f in facts)]
        if missing := [name for name in required if f"facts.{name}" in reads and name not in given]:
            hints.append(f"this tool's rules read {', '.join(missing)}; give each with --fact NAME=VALUE")
        if "state" in reads and not options.state:
            hints.append("state is empty here; give it with --state NAME=JSON")
    return [hint for hint in hints if hint]
