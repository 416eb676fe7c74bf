import json

import pytest

from policyengine.cli import main


@pytest.fixture
def command(capsys):
    """Runs `policyengine` and gives its exit status, stdout and stderr."""

    def run(*words):
        try:
            status = main([str(word) for word in words])
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return run


@pytest.fixture
def report(command):
    def run(*words):
        status, out, err = command("replay", *words, "--format", "json")
        assert status == 0, err
        return json.loads(out)

    return run


@pytest.fixture
def verdicts(report):
    """The number of calls and, for each that is not allowed, its rule or what its record lacks."""

    def run(*words):
        found = report(*words, "--list")
        return found["calls"], [f"lacks {it['lacks']}" if it["lacks"] else it["rule"] for it in found["listed"]]

    return run
