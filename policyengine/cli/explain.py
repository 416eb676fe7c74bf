"""`policyengine explain`: show how each rule judges one call, as the first in a new session."""

from __future__ import annotations

import argparse
import json
import sys
from dataclasses import asdict

from policyengine import Explanation
from policyengine._json import NotJson, as_object
from policyengine._text import printable, suggest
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
        explanation = trial_session(engine, options, read_facts(options, policy)).explain(options.tool, args)
    if options.format == "json":
        rules = [asdict(verdict) for verdict in explanation.verdicts]
        print(json.dumps({**explanation.decision._asdict(), "rules": rules}, indent=2))
    else:
        print(*map(printable, _describe(explanation)), sep="\n")
    for hint in _hints(options, policy, explanation):
        print(f"note: {printable(hint)}", file=sys.stderr)
    return 0


def _describe(explanation: Explanation) -> list[str]:
    effect, rule, message = explanation.decision
    lines = [f"{effect} ({rule}): {message}" if rule else effect]
    if verdicts := explanation.verdicts:
        rows = [("RULE", "VERDICT", ""), *((verdict.rule, verdict.result, verdict.detail) for verdict in verdicts)]
        names, results = (max(len(row[column]) for row in rows) for column in (0, 1))
        lines += ["", *(f"{name:{names}}  {result:{results}}  {detail}".rstrip() for name, result, detail in rows)]
    return lines


def _hints(options: argparse.Namespace, policy: Policy, explanation: Explanation) -> list[str]:
    """Return notes on what the command line may have misspelled or left out."""
    hints = scope_hints(options, policy)
    tool = policy.aliases.get(options.tool, options.tool)
    if tool in policy.quarantined:
        hints.append(f"{tool} is quarantined: {policy.quarantined[tool]}")
    elif explanation.decision.rule == "unknown_tool":
        hints.append(suggest(tool, policy.tools) if policy.tools else "there are no tools; give --tools FILE")
    elif tool in policy.tools and explanation.verdicts:
        reads, given = policy.rules[tool].reads, {item.partition("=")[0] for item in options.fact}
        needed = [name for name, fact in policy.facts.items() if f"facts.{name}" in reads and not fact.has_default]
        if missing := [name for name in needed if name not in given]:
            hints.append(f"this tool's rules read {', '.join(missing)}; give each with --fact NAME=VALUE")
        if "state" in reads:
            hints.append("state is empty here; `policyengine test` and `replay` judge a call after earlier ones")
    return [hint for hint in hints if hint]
