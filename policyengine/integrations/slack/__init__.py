"""Human-in-the-loop approvals in Slack. Needs the `slack` extra.

`SlackApprover` runs in the process that calls tools, and posts each approval request. `SlackCallbacks` runs wherever
Slack can reach it, and records button clicks; `policyengine serve` includes one. The two share only the store.
"""

from policyengine._extras import needs_extra

with needs_extra("slack"):
    from policyengine.integrations.slack.approver import SlackApprover
    from policyengine.integrations.slack.callbacks import SlackCallbacks

__all__ = ["SlackApprover", "SlackCallbacks"]
