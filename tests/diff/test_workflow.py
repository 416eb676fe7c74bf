"""Runs the commands of the GitHub Actions job in docs/diff.md on a merge commit, with a stub for `gh`."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from policyengine.policy import read_yaml
from tests.diff.mutants import POLICIES

STUB = '#!/bin/sh\nprintf "%s\\n" "$*" > "$COMMENT"\ncat diff.md >> "$COMMENT"\n'


def git(folder, *words):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True)


def checkout_of_pull_request(tmp_path, old, new):
    """Return what `actions/checkout` leaves: a merge commit, cloned to a depth of 2."""
    origin = tmp_path / "origin"
    file = shutil.copytree(POLICIES / "inventory", origin / "policy") / "policy.yaml"
    for words in (["init", "-b", "main"], ["add", "."], ["commit", "-m", "Start"], ["switch", "-c", "change"]):
        git(origin, *words)
    file.write_text(file.read_text().replace(old, new))
    for words in (["commit", "-am", "Edit"], ["switch", "main"], ["merge", "--no-ff", "-m", "Merge", "change"]):
        git(origin, *words)
    git(tmp_path, "clone", "--depth", "2", origin.as_uri(), "checkout")
    return tmp_path / "checkout"


def documented_commands(tmp_path):
    [text] = re.findall(r"```text\n(# \.github.*?)```", (POLICIES.parent / "docs/diff.md").read_text(), re.DOTALL)
    (tmp_path / "job.yaml").write_text(text)
    steps = read_yaml(tmp_path / "job.yaml").plain()["jobs"]["policy-diff"]["steps"]
    return [step["run"] for step in steps if "run" in step and not step["run"].startswith("pip ")]


@pytest.mark.parametrize(
    ("value", "status", "comment"),
    [("100", 1, "looser: adjust_stock"), ("5", 0, "permits nothing new"), ("[", 2, "could not be compared")],
)
def test_the_job_comments_and_fails_unless_the_change_is_proved(tmp_path, value, status, comment):
    checkout = checkout_of_pull_request(tmp_path, "small_change: 10", f"small_change: {value}")
    (tmp_path / "gh").write_text(STUB)
    (tmp_path / "gh").chmod(0o755)
    posted = tmp_path / "comment"
    path = os.pathsep.join([str(tmp_path), str(Path(sys.executable).parent), os.environ["PATH"]])
    variables = {"PATH": path, "HOME": str(tmp_path), "NUMBER": "7", "COMMENT": str(posted)}
    statuses = [
        subprocess.run(["bash", "-e", "-c", command], cwd=checkout, env=variables, capture_output=True).returncode
        for command in documented_commands(tmp_path)
    ]
    assert statuses == [status, 0]
    assert posted.read_text().startswith("pr comment 7 --body-file diff.md")
    assert comment in posted.read_text()
