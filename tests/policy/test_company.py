"""The shipped base, with its two teams and with twelve teams on real servers' tools."""

from pathlib import Path

import pytest

from benchmarks.teams import write_teams
from policyengine import Engine
from policyengine.cli import main

COMPANY = Path(__file__).parents[2] / "policies/company"
POLICIES = [str(COMPANY / folder) for folder in ("security", "teams/payments", "teams/support")]


@pytest.mark.parametrize("environment", ["staging", "production"])
def test_the_company_has_no_findings_and_its_tests_exercise_every_rule(environment, capsys):
    config = ["--config", str(COMPANY / "environments" / environment / "policyengine.yaml")]
    assert main(["lint", "--strict", *POLICIES, *config]) == 0, capsys.readouterr().out
    assert main(["test", *POLICIES, *config, "--min-coverage", "100"]) == 0, capsys.readouterr().out


@pytest.mark.parametrize(
    ("environment", "team", "cap"),
    [("staging", "payments", 20), ("production", "payments", 500), ("production", "support", 200)],
)
def test_a_deployment_file_chooses_the_team_and_its_cap(environment, team, cap, monkeypatch):
    monkeypatch.setenv("TEAM", team)
    config = COMPANY / "environments" / environment / "policyengine.yaml"
    with Engine.load(config=config, store="memory", audit="off") as engine:
        session = engine.session(user="ana", scopes=["payments:write"])
        rules = [session.decide("refund_order", {"order_id": "O-1", "amount": cap + over}).rule for over in (0, 1)]
    assert [rule == "security/deny.large-refund" for rule in rules] == [False, True]


def test_twelve_teams_on_real_catalogs_have_no_findings(data, tmp_path, capsys):
    teams = write_teams(tmp_path, data / "catalogs")
    texts = [file.read_text() for folder in (COMPANY / "security", *teams) for file in folder.glob("*.yaml")]
    assert len(teams) == 12
    assert not any("dyn(" in text or "policyengine: ignore" in text for text in texts)

    assert main(["lint", "--strict", POLICIES[0], *map(str, teams)]) == 0, capsys.readouterr().out

    with Engine.load(tmp_path / "platform", store="memory", audit="off") as engine:
        session = engine.session(user="ana", scopes=["use"])
        assert session.decide("filesystem__read_multiple_files", {"paths": ["a", ".env"]}).effect == "deny"
        assert session.decide("git__git_status", {"repo_path": "/home/ana/.ssh"}).effect == "deny"
        assert session.decide("git__git_status", {"repo_path": "/srv/app"}).effect == "allow"
