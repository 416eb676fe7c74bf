"""Answers one event: starts a request, judges a call, or records its outcome."""

from __future__ import annotations

import json
import os
import shlex
from collections.abc import Callable
from hashlib import sha256
from typing import Any

from policyengine import Approval, FactContext, Outcome
from policyengine.integrations.hook import reach
from policyengine.integrations.hook.clients import GEMINI, check_enforceable, result_rules
from policyengine.integrations.hook.deployment import Deployment
from policyengine.integrations.hook.events import Event, text_field, wrapped
from policyengine.integrations.hook.line import Line
from policyengine.integrations.hook.notes import Notes
from policyengine.integrations.hook.paths import Budget
from policyengine.integrations.hook.protection import Protection, protected_paths
from policyengine.integrations.hook.tools import Call, call_of
from policyengine_hook import HookError
from policyengine_hook.replies import denial, permission

Reply = dict[str, Any]  # empty for no objection, so that the client's own permissions still apply


class Governor:
    """One event, and the session that it belongs to."""

    def __init__(self, deployment: Deployment, notes: Notes, event: Event) -> None:
        check_enforceable(deployment.engine.policy, event.client)
        self._deployment = deployment
        self._engine = deployment.engine
        self._notes = notes
        self._event = event
        self._is_users_prompt = event.stage == "prompt" and not event.fields.get("agent_id")
        self._workspace = self._find_workspace()
        facts: dict[str, Any] = {"client": event.client.name, "home": os.path.realpath(os.path.expanduser("~"))}
        facts["folders"] = _line_fact(Line.folders, [])
        facts["texts"] = _line_fact(Line.texts, [])
        facts["unknown_files"] = _line_fact(Line.opens_unknown_files, False)
        if self._workspace:
            facts["workspace"] = self._workspace
        facts |= self._engine.settings.session.facts
        stated = event.variables.get(event.client.workspace_variable)
        if stated and os.path.realpath(stated) == facts.get("workspace"):
            facts["workspace_link"] = os.path.normpath(stated)
        self._session = self._engine.session(event.session, user=deployment.user, scopes=deployment.scopes, facts=facts)

    def answer(self) -> Reply:
        """Return what the hook is to print."""
        if self._event.stage == "before":
            return self._judge(call_of(self._event))
        if self._event.stage == "after":
            return self._record_outcome()
        if self._is_users_prompt:
            self._session.new_request(text=text_field(self._event.fields, "prompt"))
        return {}

    def _find_workspace(self) -> str | None:
        """Return the project's folder. A tool call's `cwd` will not do, since the model can choose it."""
        event = self._event
        if stated := event.variables.get(event.client.workspace_variable):
            return os.path.realpath(stated)
        if self._is_users_prompt:
            self._notes.push(event.session, os.path.realpath(event.cwd))
        return self._notes.latest(event.session)

    def _judge(self, call: Call) -> Reply:
        event = self._event
        self._deployment.learn(call)
        if objection := self._objection(call):
            with self._session.restrict([]):  # so that the refusal is in the audit log
                self._begin(call)
            return denial(event.client.name, objection)

        outcome = self._begin(call)
        if outcome.status == "pending" and outcome.approval and self._delegate(outcome.approval):
            outcome = self._begin(call)
        if outcome.status != "started":
            return denial(event.client.name, self._refusal(outcome))
        assert outcome.call
        reply = self._question(outcome)
        if injected := {name: value for name, value in (outcome.args or {}).items() if name in self._hidden(call)}:
            reply = self._with_input(reply, injected)
        self._notes.push(self._call_key(), f"{outcome.call} {outcome.approval or ''}")
        return reply

    def _objection(self, call: Call) -> str | None:
        """Return why the hook itself refuses a call, for what the policy cannot see."""
        protection = Protection(protected_paths(self._deployment.own_paths, self._event, self._workspace))
        if objection := protection.objection(call, self._event.cwd):
            return f"Denied (self-protection): {objection} Ask the user to do it."
        return reach.objection(self._session, call)

    def _hidden(self, call: Call) -> frozenset[str]:
        """Return the names of the arguments that the engine injects."""
        tool = self._engine.policy.tools.get(call.tool)
        return tool.hidden if tool else frozenset()

    def _call_key(self) -> str:
        """Return what the events before and after one call have in common. Gemini CLI gives a call no id."""
        identity = self._event.fields.get("tool_use_id")
        if not identity:
            call = call_of(self._event)
            identity = [call.tool, {name: call.args[name] for name in call.args.keys() - self._hidden(call)}]
        return sha256(json.dumps([self._event.session, identity], sort_keys=True).encode()).hexdigest()

    def _begin(self, call: Call) -> Outcome:
        return self._session.begin(call.tool, call.args, timeout="10m", tentative=True)

    def _delegate(self, id: str) -> bool:
        """Leave an approval to the client's prompt, if the user's yes is all that it needs.

        No hook runs between that yes and the call, so the call is charged to its limits and claims its key first.
        """
        approvals = self._engine.approvals
        user = self._deployment.user
        if not (self._event.can_ask and _needs_one_person(approvals.get(id)) and approvals.may_answer(id, user)):
            return False
        approvals.delegate(id, user, to=f"{self._event.client.title}'s prompt")
        return True

    def _question(self, started: Outcome) -> Reply:
        """Return the client's prompt if the call uses a delegated approval, even one that an earlier event left."""
        approval = self._engine.approvals.get(started.approval) if started.approval else None
        if approval is None or not approval.delegated_to:
            return {}
        if self._event.can_ask:
            return permission("ask", f"{approval.message} ({', '.join(approval.rules)})")
        raise HookError("Its approval was left to a prompt that cannot be shown now. Make the call again.")

    def _with_input(self, reply: Reply, injected: dict[str, Any]) -> Reply:
        args = (self._event.fields.get("tool_input") or {}) | injected
        if self._event.client is GEMINI:
            return {"hookSpecificOutput": {"hookEventName": "BeforeTool", "tool_input": args}}
        output = reply.get("hookSpecificOutput", {"hookEventName": "PreToolUse"})
        return {"hookSpecificOutput": output | {"updatedInput": args}}

    def _refusal(self, outcome: Outcome) -> str:
        if outcome.status != "pending" or not outcome.approval:
            return outcome.text
        command = shlex.join(
            ["policyengine", "approvals", "approve", outcome.approval, "--config", self._deployment.config]
        )
        return f"{outcome.text}\nTell the user that an approver can run `{command}`. Then make the same call again."

    def _record_outcome(self) -> Reply:
        event = self._event
        started = self._notes.pop(self._call_key())
        is_filtered = bool(result_rules(self._engine.policy))
        if started is None:  # as when the user has edited the call at the client's prompt
            if is_filtered:
                raise HookError("The hook did not see this call start. Make it again.")
            return {}
        call, _, approval = started.partition(" ")
        if approval:  # if it was left to the client's prompt, the user has said yes
            self._engine.approvals.confirm(approval)
        result = event.result
        outcome = self._session.finish(call, result=result)
        # The rules read a failure's message, and the client may have more to show, so a failure is always replaced.
        if is_filtered and (outcome.status != "ok" or outcome.data != result):
            return denial(event.client.name, wrapped(outcome.text))
        return {}


def _line_fact(read: Callable[[Line], object], default: object) -> Callable[[FactContext], object]:
    """Return the provider of a fact about a shell line. Other tools get the default."""

    def provide(call: FactContext) -> object:
        return read(Line(call.args["command"], call.args["cwd"], Budget())) if call.tool["name"] == "shell" else default

    return provide


def _needs_one_person(approval: Approval) -> bool:
    """Return whether whoever may answer one of the rules completes them all, since they ask for the same person."""
    roles = {(need.by, need.by and need.rule.rpartition("/")[0]) for need in approval.requirements}
    return len(roles) == 1 and not approval.answers and all(need.quorum == 1 for need in approval.requirements)
