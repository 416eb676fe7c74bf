"""Runs that release 0.1.0 paused still resume. Each file holds one, with a dump of its SQLite store."""

import ast
import json
import sqlite3
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import pytest
from langgraph.checkpoint.memory import InMemorySaver

from tests.agent.hosts import LangChain, OpenAIAgents, PydanticAI, RunAgent
from tests.agent.shop import open_session


def checkpoints(text):
    saver = InMemorySaver()
    storage, writes, blobs = ast.literal_eval(text)
    saver.storage["chat"][""].update(storage)
    saver.writes.update(writes)
    saver.blobs.update(blobs)
    return saver


@pytest.mark.parametrize(
    ("kind", "restore"),
    [
        (RunAgent, lambda paused: paused),
        (RunAgent, lambda paused: json.dumps(json.loads(paused)["messages"])),
        (PydanticAI, lambda paused: paused),
        (OpenAIAgents, lambda paused: paused),
        (LangChain, lambda paused: (checkpoints(paused[0]), paused[1])),
    ],
    ids=["run", "messages", "PydanticAI", "OpenAIAgents", "LangChain"],
)
def test_a_run_paused_by_the_first_release_resumes_once(shop, kind, restore):
    saved = json.loads((Path(__file__).parent / "paused-0.1.0" / f"{kind.__name__}.json").read_text())
    with closing(sqlite3.connect(shop.folder / "store.db")) as store:
        store.executescript("\n".join(saved["store"]))
    host = kind(shop.functions(), [[("send_email", {"to": "bo"}), ("refund", {"amount": 500})]])
    engine = shop.engine(host.definitions(), clock=lambda: datetime(2027, 1, 1, tzinfo=UTC))
    engine.approvals.approve(saved["approval"], by="ben")
    for expected in ("Refunded 500.", "Duplicate"):
        assert host.resume(open_session(engine), restore(saved["paused"])) is None
        assert host.seen[0] == "Sent to bo." and host.seen[1].startswith(expected)
    assert shop.effects == [("refund", 500)]
