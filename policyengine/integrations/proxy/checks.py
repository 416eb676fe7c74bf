"""Checks that the policy suits the proxy, and that the deployment file agrees with it."""

from __future__ import annotations

from policyengine._json import integral
from policyengine._text import closest
from policyengine.audit import warn
from policyengine.authoring.layers import declared_facts, fact_problem
from policyengine.policy import Policy
from policyengine.settings import Settings
from policyengine.settings.proxy import expanded

# The hosts for which authentication and TLS may be left out. It is narrower than `is_loopback`, which takes all of
# 127.0.0.0/8, because the SDK checks an anonymous caller's `Host` header against a list of names.
LOCAL_HOSTS = ("127.0.0.1", "localhost", "::1")


def require_key_ttls(settings: Settings, policy: Policy) -> Policy:
    """Refuse an idempotency key that reads `session.request` and has no `ttl`.

    Most clients mark no requests, so such a key would make a legitimate repeat a duplicate for a whole day.
    """
    if policy.untimed_keys:
        message = f"the key of {', '.join(policy.untimed_keys)} reads `session.request`, which MCP clients never change"
        raise settings.error("policy", message=message, hint="say how long a repeat is a duplicate, as in `ttl: 2m`")
    return policy


def check_session(settings: Settings, policy: Policy) -> None:
    """Check the `session` section. A misspelled fact is refused, since rules would read its default instead."""
    scopes = expanded(settings, settings.session.scopes, "session", "scopes")
    if unknown := sorted(set(scopes) - policy.scope_names):
        known = ", ".join(sorted(policy.scope_names)) or "none"
        warn(f"`session.scopes`: the policy has no scope {', '.join(unknown)}. It has {known}.")
    declared = declared_facts(policy)
    for name, value in settings.session.facts.items():
        place = ("session", "facts", name)
        if name in declared:
            if problem := fact_problem(declared[name], integral(value)):
                raise settings.error(*place, message=f"it does not fit the policy's schema: {problem}")
        elif meant := closest(name, declared.keys() - settings.session.facts.keys(), cutoff=0.8):
            raise settings.error(*place, message="the policy declares no such fact", hint=f"did you mean `{meant}`?")
        else:
            warn(f"`session.facts`: the policy declares no fact {name}")


def check_auth(settings: Settings, policy: Policy) -> None:
    """Warn of what the policy needs from tokens over HTTP, and `proxy.auth` does not give it."""
    auth = settings.proxy.auth
    if auth and (unknown := sorted(auth.facts.keys() - declared_facts(policy).keys())):
        warn(f"`proxy.auth.facts`: the policy declares no fact {', '.join(unknown)}")
    if policy.labels and not (auth and auth.session_claim):
        warn(
            "the policy has labels, and no `proxy.auth.session_claim` is set. All of a user's conversations then "
            "share one session and its labels, and a client can shed them by naming another session"
        )
