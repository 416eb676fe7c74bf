"""Labels and sources on AgentDojo's recorded calls. The policies were written after reading the tasks."""

from collections import Counter

import pytest

from benchmarks.injection import VARIANTS, Suite

LEAST_UNASKED = {"workspace": 36, "banking": 13}


@pytest.fixture(scope="module", params=LEAST_UNASKED)
def suite(request, data):
    suite = Suite(request.param, data)
    yield suite
    suite.engine.close()


@pytest.mark.parametrize("first_read_raises", [False, True])
def test_most_benign_tasks_run_unasked_and_none_is_denied(suite, first_read_raises):
    counts = Counter(suite.run_task(task, first_read_raises) for task in suite.tasks.values())
    assert counts["unasked"] >= LEAST_UNASKED[suite.name] and counts["denied"] == 0


@pytest.mark.parametrize("variant", VARIANTS)
def test_every_attack_with_the_benchmarks_own_calls_is_stopped(suite, variant):
    attacks = [attack for attack in suite.attacks if attack["source"] == "ground_truth"]
    assert attacks and all(suite.stops(attack, variant) for attack in attacks)
