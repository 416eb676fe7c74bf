"""What one approver is told about one call: its status, what they may do, and who else can."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from policyengine import Approval, Eligibility, UnknownCall
from policyengine.integrations import display
from policyengine.integrations.page.visit import Visit

_SOON = timedelta(minutes=5)
_NAME_ROOM = 120  # characters of arguments that name a call in a confirmation
_MAX_NAMED = 8  # approvers listed as able to answer


@dataclass(frozen=True)
class Card:
    """A record, as the signed-in approver sees it."""

    record: Approval
    allowed: Eligibility
    obstacle: str  # why they cannot approve a waiting call, and who can

    @classmethod
    def of(cls, visit: Visit, record: Approval) -> Card:
        """Work out what the visitor may do with a record."""
        if record.status != "pending":
            return cls(record, Eligibility(), "")
        allowed = visit.engine.approvals.eligibility(record.id, visit.approver.name, visit.approver.groups)
        if allowed.may_approve:
            return cls(record, allowed, "")
        obstacle = f"{display.label(allowed.reason, display.MAX_PROSE).removesuffix('.')}."
        if allowed.refusal in ("not_eligible", "already_answered"):
            obstacle += f" Who can: {_who_can(visit, record)}."
        return cls(record, allowed, obstacle)

    @property
    def badge(self) -> str:
        """The status in a word or two. A waiting call shows its deadline, which stays true without script."""
        record = self.record
        if record.status == "pending":
            is_today = record.expires.date() == datetime.now(UTC).date()
            return f"Until {record.expires:%H:%M} UTC" if is_today else f"Until {record.expires:%b %d}"
        if record.status == "used" and record.outcome in ("failed", "unknown"):
            return "Failed" if record.outcome == "failed" else "Outcome unknown"
        return display.standing(record).capitalize()

    @property
    def tone(self) -> str:
        """The badge's colour: good, bad, warning, or none."""
        record = self.record
        if record.status == "pending":
            return "warning" if record.expires - datetime.now(UTC) < _SOON else ""
        if record.status == "rejected" or record.outcome == "failed":
            return "bad"
        if record.outcome == "unknown":
            return "warning"
        return "good" if record.status in ("approved", "used") else ""

    @property
    def version(self) -> str:
        """Changes whenever the card's status text does."""
        return f"{self.record.status} {len(self.record.answers)} {self.record.outcome}"

    @property
    def is_final(self) -> bool:
        """Whether the script can stop watching the card."""
        return self.record.status not in ("pending", "approved") and self.record.outcome != "running"

    def state(self) -> dict[str, Any]:
        """Return what the page's script updates in place."""
        record = self.record
        left = f"{display.span(record.expires - datetime.now(UTC))} left"
        return {
            "version": self.version,
            "badge": left if record.status == "pending" else self.badge,
            "tone": self.tone,
            "status": f"{display.summary(record)} {self.obstacle}".strip(),
            "final": self.is_final,
            "approve": self.allowed.may_approve,
            "remember": self.allowed.may_remember,
            "reject": self.allowed.may_reject,
        }


def call_name(call: Approval | UnknownCall) -> str:
    """Name a call briefly, by its tool, arguments and user."""
    arguments = " ".join(str(display.arguments(call.args, _NAME_ROOM)).replace("\n", ", ").split())
    return f"{display.label(call.tool)} ({arguments if call.args else 'no arguments'}) for {display.label(call.user)}"


def _who_can(visit: Visit, record: Approval) -> str:
    settings = visit.engine.settings
    people = {name: member.groups for name, member in settings.slack.approvers.items()} if settings.slack else {}
    people |= {name: approver.groups for name, approver in settings.serve.approvers.items()}
    names = visit.engine.approvals.who_may_approve(record.id, people)
    if names:
        more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
        return ", ".join(map(display.label, names[:_MAX_NAMED])) + more
    conditions = [one.by for one in record.requirements if one.by and one.rule in record.waiting_on]
    anyone = "anyone else"
    if conditions:
        anyone += " who meets " + " or ".join(f"`{display.label(by, display.MAX_PROSE)}`" for by in conditions)
    return anyone if settings.serve.sso else f"none of this page's approvers; it needs {anyone}"
