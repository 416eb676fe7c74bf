"""Runs an example through the real engine, as a dry run with a store in memory."""

from __future__ import annotations

from datetime import datetime
from typing import Any, Self

from policyengine.authoring import ANYONE
from policyengine.authoring.diff.results import Example, Judgement
from policyengine.engine import Engine
from policyengine.errors import SessionError
from policyengine.policy import Policy
from policyengine.policy.sections import Approve
from policyengine.settings import Settings


class Trial:
    """An engine that judges examples. It is opened on first use."""

    def __init__(self, policy: Policy, start: datetime) -> None:
        self.policy = policy
        self._start = start
        self._now = start
        self._engine: Engine | None = None
        self._judged: dict[tuple[str, str], Judgement | None] = {}  # making an example plainer tries many again

    def judge(self, tool: str, example: Example) -> Judgement | None:
        """Return the decision on an example, or None if no session could make that call."""
        key = tool, repr(example)
        if key not in self._judged:
            self._judged[key] = self._run(tool, example)
        return self._judged[key]

    def _run(self, tool: str, example: Example) -> Judgement | None:
        self._now = example.now or self._start
        if "" in map(example.assumes.get, ["session.id", "session.request"]) or example.assumes.get("call.seq", 1) < 1:
            return None
        if self._engine is None:
            settings = Settings.model_construct(store="memory", audit="off")
            self._engine = Engine(self.policy, settings, clock=lambda: self._now)
        try:
            session = self._engine.session(user=example.user or ANYONE, scopes=example.scopes, facts=example.facts)
        except SessionError:
            return None
        explanation = session.explain(tool, example.args, assume=self.assumed(example))
        effect, rule, _ = explanation.decision
        results = {verdict.rule: verdict.result for verdict in explanation.verdicts}
        if effect != "approve":
            return Judgement(effect, (rule,) if rule else (), results.get(rule or "") == "error")
        enforced = [each.name for each in self.policy.rules[tool].of(Approve) if not each.observe]
        return Judgement(effect, tuple(name for name in enforced if results[name] == "matches"))

    def assumed(self, example: Example) -> dict[str, Any]:
        """Return the names that an example replaces, for each layer."""
        assumed: dict[str, Any] = {}
        for layer in self.policy.checked.layers:
            prefix = layer.document.prefix
            state = assumed[f"{prefix}state"] = {}
            for name, is_map in layer.document.symbols.state.items():
                value = example.state.get(prefix + name)
                if is_map:
                    state[name] = value if isinstance(value, dict) else {}
                elif value is not None:
                    state[name] = value
            sources = assumed[f"{prefix}sources"] = {}
            for path, value in example.assumes.items():
                root, _, field = path.partition(".")
                if root == f"{prefix}sources":
                    sources[field] = value
                elif root in (f"{prefix}session", "call") or (root == "session" and field != "labels"):
                    assumed.setdefault(prefix + root.rpartition("/")[2], {})[field] = value
        return assumed

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._engine:
            self._engine.close()


def declares(policy: Policy, example: Example) -> bool:
    """Return whether a policy has all the state, labels and sources that an example assumes, in the same form."""
    for name, value in example.state.items():
        if name not in policy.state or (policy.state[name] and not isinstance(value, dict)):
            return False
    for path, values in example.assumes.items():
        prefix, slash, name = path.rpartition("/")
        if name == "session.labels" and not {prefix + slash + label for label in values} <= policy.labels:
            return False
        if name.startswith("sources.") and name not in policy.reads:
            return False
    return True
