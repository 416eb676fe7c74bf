import json

from tests.conftest import ROOT

AIRLINE = ROOT / "policies" / "airline"
NOW = ("--now", "2024-05-15T15:00:00-05:00")


def test_none_of_the_49_expected_writes_is_denied(data, report):
    file = data / "tau" / "tau2-airline-ground-truth.jsonl"
    calls = [call for line in file.read_bytes().splitlines() for call in json.loads(line)["calls"]]
    assert sum("facts" in call for call in calls) == 49
    assert report(AIRLINE, file, *NOW)["verdicts"]["allow"] == len(calls)


def test_every_recorded_call_is_judged_and_no_rule_errs(data, report):
    found = report(AIRLINE, data / "tau" / "tau1-airline-gpt4o-trajectories.jsonl", *NOW)
    assert (found["calls"], found["verdicts"]["not judged"]) == (1164, 0)
    assert found["verdicts"]["deny"] > 0
    assert all(row["rule"].startswith("deny.") and not row["error"] for row in found["rules"] if row["rule"])


def test_the_rules_fit_the_benchmarks_own_tool_schemas(data, report):
    tau = data / "tau"
    file = tau / "tau2-airline-ground-truth.jsonl"
    assert report(AIRLINE, file, *NOW, "--tools", tau / "tau2-airline-tools.json") == report(AIRLINE, file, *NOW)
