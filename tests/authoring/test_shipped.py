from pathlib import Path

import pytest

POLICIES = sorted(path for path in (Path(__file__).parents[2] / "policies").iterdir() if path.is_dir())


@pytest.mark.parametrize("folder", POLICIES, ids=lambda folder: folder.name)
def test_a_shipped_policy_is_free_of_findings_and_its_tests_exercise_every_rule(cli, folder):
    for run in cli("lint", "--strict", folder), cli("test", folder, "--min-coverage", 100):
        assert run.code == 0, run.out
