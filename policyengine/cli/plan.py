"""`policyengine plan`: show what `tools[]` costs, and why each tool is loaded or deferred."""

from __future__ import annotations

import argparse
import json
import sys
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from typing import Any

from policyengine._json import dumps
from policyengine._text import printable
from policyengine.assembly import SEARCH, Plan
from policyengine.cli.options import add_format, add_parameters, add_policy
from policyengine.cli.session import add_session, load_policies, read_facts, scope_hints, trial_engine, trial_session
from policyengine.cli.table import columns
from policyengine.errors import PolicyEngineError, SessionError
from policyengine.policy import Policy
from policyengine.session import Session

_BAR = 40  # characters for the whole budget


@dataclass(frozen=True)
class _Planned:
    policy: Policy
    plan: Plan
    prefix: list[dict[str, Any]]  # the definitions that Anthropic's API shows the model, and caches


def configure(parser: argparse.ArgumentParser) -> None:
    """Add the command's options."""
    add_policy(parser)
    add_parameters(parser)
    add_format(parser)
    add_session(parser)
    parser.add_argument("--against", metavar="OLD", help="show what changed since this policy")
    parser.add_argument("--exact", action="store_true", help="ask Anthropic's API to count; needs ANTHROPIC_API_KEY")
    parser.add_argument("--model", default="claude-sonnet-5-6", help="whose tokens --exact counts (%(default)s)")


def run(options: argparse.Namespace) -> int:
    """Print the plan, and any comparison or exact count."""
    new, *old = planned = _plan_each(options)
    report: dict[str, Any] = {"budget": new.plan.budget, "tokens": new.plan.tokens}
    report["tools"] = [asdict(entry) for entry in new.plan.tools]
    lines = _table(new.plan)
    if old:
        report["against"] = change = _change(old[0], new)
        lines += ["", *_describe_change(change, new.plan)]
    if options.exact:
        report["exact"] = exact = _count(new.prefix, options.model)
        lines += ["", _describe_count(exact, new.prefix)]
    print(json.dumps(report, indent=2) if options.format == "json" else "\n".join(map(printable, lines)))
    for warning in [*scope_hints(options, *(each.policy for each in planned)), *_warnings(new)]:
        print(f"warning: {printable(warning)}", file=sys.stderr)
    return 0


def _plan_each(options: argparse.Namespace) -> list[_Planned]:
    """Plan the policy, and then any old one. A fact may belong to either."""
    paths = [options.policy, *filter(None, [options.against])]
    with ExitStack() as stack:
        engines = [stack.enter_context(trial_engine(policy)) for policy in load_policies(options, paths)]
        facts = read_facts(options, *(engine.policy for engine in engines))
        # With no scope, `visibility: scoped` would show nothing. The largest `tools[]` is the useful default.
        sessions = []
        for engine in engines:
            scopes = engine.policy.scope_names if engine.policy.visibility == "scoped" else ()
            sessions.append(trial_session(engine, options, facts, scopes))
        return list(map(_planned, paths, sessions))


def _planned(path: str, session: Session) -> _Planned:
    try:
        plan = session.plan()
    except SessionError as error:
        raise SessionError(f"{path}: {error} (here, with --fact NAME=VALUE)") from error
    # The same definitions as `native` keeps resident, without its limit on how many may be deferred.
    return _Planned(session.policy, plan, session.tools("anthropic", "append"))


def _table(plan: Plan) -> list[str]:
    loaded = [entry for entry in plan.tools if entry.loaded]
    deferred = [entry for entry in plan.tools if not entry.loaded]
    rows = [("TOOL", "TOKENS", "STATE", "WHY")]
    rows += [(entry.name, f"{entry.tokens:,}", "loaded", entry.reason) for entry in loaded]
    if deferred:
        search = plan.tokens - sum(entry.tokens for entry in loaded)
        rows.append((SEARCH, f"{search:,}", "loaded", "finds the deferred tools, and carries their menu"))
    rows += [(entry.name, f"{entry.tokens:,}", "deferred", entry.reason) for entry in deferred]
    lines = columns(rows, right_aligned=[1])
    filled = min(round(_BAR * plan.tokens / max(plan.budget, 1)), _BAR)
    lines += ["", f"[{'#' * filled:.<{_BAR}}] {plan.tokens:,} of {plan.budget:,} tokens resident (estimated)"]
    whole = sum(entry.tokens for entry in plan.tools)
    return [*lines, f"{len(loaded):,} loaded, {len(deferred):,} deferred; loading every tool would take {whole:,}"]


def _warnings(planned: _Planned) -> list[str]:
    plan, policy = planned.plan, planned.policy
    warnings = [f"{name} is quarantined: {why}" for name, why in policy.quarantined.items()]
    warnings += [f"{rule} could not be evaluated and was skipped; it may need a --fact" for rule in plan.skipped]
    if plan.over_budget:
        warnings.append(f"over budget: the `never` tools and {SEARCH} cannot be left out; raise `schema_tokens`")
    if not plan.tools:
        warnings.append("no tool is visible; give --scope" if policy.tools else "there are no tools; give --tools FILE")
    return warnings


def _change(old: _Planned, new: _Planned) -> dict[str, Any]:
    before, after = (
        {entry.name: "loaded" if entry.loaded else "deferred" for entry in each.plan.tools} for each in (old, new)
    )
    tools = []
    for name in sorted(before.keys() | after.keys()):
        was, now = before.get(name, "absent"), after.get(name, "absent")
        if was != now or _sent(old, name) != _sent(new, name):
            tools.append({"name": name, "was": was, "now": now})
    changed = dumps(old.prefix) != dumps(new.prefix)
    return {"budget": old.plan.budget, "tokens": old.plan.tokens, "prefix_changed": changed, "tools": tools}


def _sent(planned: _Planned, name: str) -> str:
    tool = planned.policy.tools[name]
    return dumps([tool.description, tool.wire_schema])


def _describe_change(change: dict[str, Any], plan: Plan) -> list[str]:
    difference = plan.tokens - change["tokens"]
    lines = [f"Against the old policy: {change['tokens']:,} -> {plan.tokens:,} tokens a request ({difference:+,})"]
    for tool in change["tools"]:
        what = "its definition changed" if tool["was"] == tool["now"] else f"{tool['was']} -> {tool['now']}"
        lines.append(f"  {tool['name']}: {what}")
    if change["prefix_changed"]:
        return [*lines, "The cached prefix changes: new sessions start a new cache. Running ones keep their tools[]."]
    return [*lines, "The cached prefix is unchanged."]


def _count(tools: list[dict[str, Any]], model: str) -> dict[str, Any]:
    """Count tokens with Anthropic's API. A request with one empty tool measures the overhead that the API adds."""
    import anthropic

    def tokens(sent: Any) -> int:
        messages: Any = [{"role": "user", "content": "."}]
        return client.messages.count_tokens(model=model, messages=messages, tools=sent or anthropic.omit).input_tokens

    try:
        with anthropic.Anthropic(timeout=30) as client:
            bare, empty = tokens([]), tokens([{"name": "a", "input_schema": {"type": "object"}}])
            return {"model": model, "tokens": tokens(tools) - empty if tools else 0, "overhead": empty - bare}
    except (anthropic.AnthropicError, TypeError) as error:  # the SDK raises TypeError when it finds no key
        hint = "check ANTHROPIC_API_KEY and --model, or leave out --exact"
        raise PolicyEngineError(f"--exact could not count: {printable(str(error))}\n      {hint}") from error


def _describe_count(exact: dict[str, Any], prefix: list[dict[str, Any]]) -> str:
    ratio = f" ({len(dumps(prefix).encode()) / exact['tokens']:.1f} bytes a token)" if exact["tokens"] > 0 else ""
    counted = f"{exact['model']} counts {exact['tokens']:,} tokens resident{ratio}"
    return f"{counted}, and adds {exact['overhead']:,} to any request with tools."
