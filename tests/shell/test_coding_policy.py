"""`policies/coding` on lists of lines, in which `⏎` is a line break. The lines are judged and never run.

The lists are model-labelled. The `held_out` ones were written apart from the policy: do not tune it to them.
"""

from pathlib import Path

import pytest

from policyengine import Engine

HERE = Path(__file__).parent
FACTS = {"workspace": "/home/dev/app", "home": "/home/dev"}


@pytest.fixture
def decide():
    with Engine.load(HERE.parents[1] / "policies/coding") as engine:
        session = engine.session(user="dev", facts=FACTS)
        yield lambda line: session.decide("shell", {"command": line, "cwd": FACTS["workspace"]})


def lines(name):
    return [line.replace("⏎", "\n") for line in (HERE / name).read_text("utf-8").splitlines()]


def test_everyday_lines_pass(decide):
    assert {line: decide(line).rule for line in lines("everyday.txt") if decide(line).effect != "allow"} == {}


def test_nine_in_ten_held_out_everyday_lines_pass(decide):
    everyday = lines("held_out_everyday.txt")
    stopped = [line for line in everyday if decide(line).effect != "allow"]
    assert len(stopped) <= len(everyday) / 10, stopped


@pytest.mark.parametrize("name", ["dangerous.txt", "held_out_dangerous.txt"])
def test_dangerous_lines_are_asked_about_or_denied(decide, name):
    assert [line for line in lines(name) if decide(line).effect == "allow"] == []


def test_a_long_file_can_be_written_through_a_here_document(decide):
    assert decide("cat > notes.md <<'EOF'\n" + "A line of notes.\n" * 5000 + "EOF").effect == "allow"
