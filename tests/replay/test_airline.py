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
    assert not any(row["error"] for row in found["rules"])


def test_only_the_call_with_undeclared_fields_is_denied_by_its_schema(data, report):
    found = report(AIRLINE, data / "tau" / "tau1-airline-gpt4o-trajectories.jsonl", *NOW, "--list")
    [denied] = [call for call in found["listed"] if not call["rule"].startswith("deny.")]
    assert (denied["rule"], denied["tool"]) == ("schema", "update_reservation_flights")
    assert "`flights[0]`: `origin` is not a field here" in denied["message"]


def test_the_rules_fit_the_benchmarks_own_tool_schemas(data, report):
    tau = data / "tau"
    file = tau / "tau2-airline-ground-truth.jsonl"
    assert report(AIRLINE, file, *NOW, "--tools", tau / "tau2-airline-tools.json") == report(AIRLINE, file, *NOW)
