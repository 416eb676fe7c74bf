"""Options that describe a session, for the commands that evaluate a policy offline."""

from __future__ import annotations

import argparse
from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

from policyengine._json import NotJson, loads
from policyengine._text import suggest
from policyengine.authoring import ANYONE
from policyengine.authoring.layers import declared_facts, fact_problem
from policyengine.cli import Misuse
from policyengine.cli.options import read_parameters, read_tools
from policyengine.engine import Engine
from policyengine.errors import SessionError
from policyengine.policy import Policy, load, parameters_by_policy
from policyengine.policy.kinds import parse_time
from policyengine.policy.model import Fact
from policyengine.session import Session
from policyengine.settings import Settings


def add_session(parser: argparse.ArgumentParser) -> None:
    """Add `options.user`, `options.scope`, and `options.fact`, which `read_facts` reads."""
    parser.add_argument("--user", help="the session's user")
    parser.add_argument("--scope", action="append", default=[], help="a scope that the session holds; repeatable")
    parser.add_argument("--fact", action="append", default=[], metavar="NAME=VALUE", help="text or JSON; repeatable")


def add_now(parser: argparse.ArgumentParser) -> None:
    """Add `options.now`, an aware datetime or None."""
    parser.add_argument("--now", type=_time, metavar="TIME", help="the clock, such as 2026-01-05T12:00:00Z")


def load_policies(
    options: argparse.Namespace, paths: Sequence[str], *, alone: bool = False, extender: str | None = None
) -> list[Policy]:
    """Load policies with `--tools`, `--config` and `--set`. Each gets the parameters that it declares."""
    tools = read_tools(options)
    parameters = parameters_by_policy(paths, read_parameters(options))
    return [load(path, tools, parameters=parameters[path], alone=alone, extender=extender) for path in paths]


def trial_engine(policy: Policy, now: datetime | None = None) -> Engine:
    """Return an engine that uses no real store, audit log or embedding model."""
    settings = Settings.model_construct(store="memory", audit="off")
    return Engine(policy, settings, clock=(lambda: now) if now else None)


def trial_session(
    engine: Engine, options: argparse.Namespace, facts: Mapping[str, Any], scopes: Iterable[str] = ()
) -> Session:
    """Open the session that the options describe. `scopes` is the default for `--scope`."""
    try:
        return engine.session(user=options.user or ANYONE, scopes=options.scope or scopes, facts=facts)
    except SessionError as error:
        raise Misuse(str(error)) from None


def scope_hints(options: argparse.Namespace, *policies: Policy) -> list[str]:
    """Return a message for each `--scope` that none of the policies has."""
    known = {scope for policy in policies for scope in policy.scope_names}
    unknown = (scope for scope in options.scope if scope not in known)
    return [f"the policy has no scope `{scope}`; {suggest(scope, known, 'check its spelling')}" for scope in unknown]


def read_facts(options: argparse.Namespace, *policies: Policy) -> dict[str, Any]:
    """Return the `--fact` values. Each is checked against the first policy that declares it."""
    declared = ChainMap(*map(declared_facts, policies))
    return dict(_fact(item, declared) for item in options.fact)


def _fact(item: str, declared: Mapping[str, list[Fact]]) -> tuple[str, Any]:
    """Parse NAME=VALUE. The value is text if the fact's schema accepts that text, and otherwise JSON."""
    name, equals, text = item.partition("=")
    if not equals or name not in declared:
        raise Misuse(f"--fact {item!r} must be NAME=VALUE; the policy's facts are: {', '.join(declared) or 'none'}")
    if not fact_problem(declared[name], text):
        return name, text
    try:
        value = loads(text)
    except NotJson:
        value = text
    if problem := fact_problem(declared[name], value):
        raise Misuse(f"--fact {name} does not fit its schema: {problem}")
    return name, value


def _time(text: str) -> datetime:
    try:
        return parse_time(text)
    except ValueError as error:  # argparse shows only this type's message
        raise argparse.ArgumentTypeError(error) from None
