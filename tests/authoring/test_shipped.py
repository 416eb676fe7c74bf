import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
# `company` holds several policies, which tests/policy/test_company.py covers.
POLICIES = sorted(path for path in (ROOT / "policies").iterdir() if path.is_dir() and path.name != "company")


@pytest.mark.parametrize("folder", POLICIES, ids=lambda folder: folder.name)
def test_a_shipped_policy_is_free_of_findings_and_its_tests_exercise_every_rule(cli, folder):
    for run in cli("lint", "--strict", folder), cli("test", folder, "--min-coverage", 100):
        assert run.code == 0, run.out


def test_the_example_in_the_manual_passes(cli, tmp_path):
    example = re.search(r"```yaml\n(.*?)```", (ROOT / "docs/testing.md").read_text(), re.DOTALL)[1]
    (tmp_path / "example_test.yaml").write_text(example)
    run = cli("test", ROOT / "policies/accounting", tmp_path)
    assert run.code == 0, run.out
