"""Options that describe a session, for the commands that try a policy out."""

from __future__ import annotations

import argparse
from datetime import UTC, datetime
from typing import Any

from policyengine.catalog.values import NotJson, loads
from policyengine.cli import Misuse
from policyengine.policy import Policy

ANYONE = "anyone"  # the user where none is named


def add_session(parser: argparse.ArgumentParser) -> None:
    """Add `options.user`, `options.scope`, and `options.fact`, which `read_facts` reads."""
    parser.add_argument("--user", help="the session's user")
    parser.add_argument("--scope", action="append", default=[], help="a scope that the session holds; repeatable")
    parser.add_argument("--fact", action="append", default=[], metavar="NAME=VALUE", help="text or JSON; repeatable")


def add_now(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--now", type=_time, metavar="TIME", help="the clock, such as 2026-01-05T12:00:00Z")


def read_facts(options: argparse.Namespace, policy: Policy, strict: bool = True) -> dict[str, Any]:
    """Unless `strict`, a fact that does not fit the policy is let through: it may be meant for a newer version."""
    return dict(_fact(item, policy, strict) for item in options.fact)


def _fact(item: str, policy: Policy, strict: bool) -> tuple[str, Any]:
    """The value is text if the fact's schema takes that text, and otherwise JSON."""
    name, equals, text = item.partition("=")
    fact = policy.facts.get(name)
    if not equals or (strict and not fact):
        raise Misuse(f"--fact {item!r} must be NAME=VALUE; the policy's facts are: {', '.join(policy.facts) or 'none'}")
    if not fact or not fact.problem(text):
        return name, text
    try:
        value = loads(text)
    except NotJson:
        value = text
    if strict and (problem := fact.problem(value)):
        raise Misuse(f"--fact {name} does not fit its schema: {problem}")
    return name, value


def _time(text: str) -> datetime:
    try:
        time = datetime.fromisoformat(text)
        if time.tzinfo:
            return time.astimezone(UTC)
    except (ValueError, OverflowError):
        pass
    raise argparse.ArgumentTypeError("write a time with its zone, such as 2026-01-05T12:00:00Z")
