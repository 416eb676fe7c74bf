import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.fake_anthropic import FakeAnthropic, calls, results, says

ROOT = Path(__file__).parents[2]


def demo(reply, *options, **variables):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("ANTHROPIC_")} | variables
    command = [sys.executable, "-m", "examples.inventory", *options]
    return subprocess.run(command, input=reply, text=True, capture_output=True, cwd=ROOT, env=environment)


def test_the_demo_reads_asks_writes_once_and_can_be_run_again():
    for _ in range(2):
        ran = demo("y\n")
        assert ran.returncode == 0 and "Approve?" in ran.stderr
        for words in ("tokens resident", "a scripted model", '"quantity":7}', "now has 57", "57}; writes: 1"):
            assert words in ran.stdout
        events = [json.loads(line) for line in ran.stdout.splitlines() if line.startswith('{"event"')]
        assert events[-2]["args"]["reason"] == "Restock: only 7 left."


@pytest.mark.parametrize(("reply", "words"), [("n too many\n", "too many"), ("", "awaiting approval")])
def test_nothing_is_written_without_a_yes(reply, words):
    ran = demo(reply)
    assert ran.returncode == 0 and words in ran.stdout and "7}; writes: 0" in ran.stdout


def test_live_uses_the_api_and_never_shows_it_the_key():
    change = {"sku": "SKU-8821", "delta": 50, "reason": "Low."}
    api = FakeAnthropic(
        calls(("get_stock", {"sku": "SKU-8821"}), ("get_stock", {"sku": "SKU-0"})),
        calls(("adjust_stock", change)),
        calls(("adjust_stock", change | {"reason": "Once more, to be sure."})),
        says("There are 57."),
    )
    with api.serve() as url:
        ran = demo("y\n", "--live", ANTHROPIC_API_KEY="fake", ANTHROPIC_BASE_URL=url, NO_PROXY="127.0.0.1")
    assert ran.returncode == 0 and "57}; writes: 1" in ran.stdout and "scripted" not in ran.stdout
    assert results(api.requests[1])[1]["content"] == "There is no product SKU-0."
    assert results(api.requests[3])[0]["content"].startswith("Duplicate")
    assert "idempotency_key" not in json.dumps(api.requests)


def test_live_without_a_key_says_so():
    ran = demo("", "--live")
    assert ran.returncode == 2 and "needs ANTHROPIC_API_KEY" in ran.stderr
