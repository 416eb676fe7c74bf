"""Writes an audit log for the policy beside it. `audit.jsonl` is its output under release 0.1.0."""

import sys
from datetime import UTC, datetime
from pathlib import Path

from policyengine import Engine

now = datetime(2026, 1, 5, tzinfo=UTC)
handlers = dict.fromkeys(["get_order", "refund"], lambda **_: "done")
with Engine.load(
    Path(__file__).parent, store="memory", audit=sys.argv[1], clock=lambda: now, handlers=handlers
) as engine:
    for user in ("ana", "ben"):
        session = engine.session(user, user=user)
        session.tools()
        session.call("refund", {"order": "A", "amount": 60})
        session.call("tool_search", {"query": "get order"})
        session.call("get_order", {"order": "A"})
        approval = session.call("refund", {"order": "A", "amount": 60}).approval
        engine.approvals.approve(approval, by="cy")
        session.resume(approval)
        session.call("refund", {"order": "A", "amount": 60})
        session.call("get_order", {"order": "B"})
        session.call("refund", {"order": "B", "amount": 45})
