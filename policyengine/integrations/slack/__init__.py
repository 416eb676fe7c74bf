"""Approvals in Slack. Needs the `slack` extra.

`SlackApprover` goes in the process that calls tools, and posts the question. `SlackCallbacks` goes wherever Slack can
reach it, and records the clicks; `policyengine serve` has one. They meet only in the store.
"""

from policyengine.integrations.slack.approver import SlackApprover
from policyengine.integrations.slack.callbacks import SlackCallbacks

__all__ = ["SlackApprover", "SlackCallbacks"]
