"""`replay` and `advise` read the logs of this release and of release 0.1.0 alike."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SHOP = Path(__file__).with_name("release-0.1.0")
OLD_LOG = SHOP / "audit.jsonl"


@pytest.fixture(params=["0.1.0", "current"])
def log(request, tmp_path):
    if request.param == "0.1.0":
        return OLD_LOG
    subprocess.run([sys.executable, SHOP / "record.py", tmp_path / "audit.jsonl"], check=True)
    return tmp_path / "audit.jsonl"


def test_replay_and_advise_read_the_log(log, verdicts, command):
    assert verdicts(SHOP, log) == (12, ["deny.unread", "approve.large", "idempotency.once", "limits.daily"] * 2)
    status, out, err = command("advise", log, "--format", "json")
    [advice] = json.loads(out)
    assert (status, err, advice["policy"], advice["sessions"], advice["searches"]) == (0, "", "shop", 2, 2)
    assert [opener["tool"] for opener in advice["never_defer"]] == ["get_order"]


def test_the_report_says_that_an_old_log_does_not_show_whether_its_store_was_empty(report):
    [note] = report(SHOP, OLD_LOG)["notes"]
    assert "assumed to have been empty" in note
