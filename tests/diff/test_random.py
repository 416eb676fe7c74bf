"""Small seeded runs of what `benchmarks.diff` measures at full size."""

from itertools import islice

from policyengine.authoring.diff import diff
from tests.diff.mutants import mutants
from tests.diff.pairs import NOW, is_proved_in_any_way, loosening_pairs


def test_no_pair_that_the_engine_shows_to_loosen_is_proved(tmp_path):
    for description, old, new in islice(loosening_pairs(tmp_path, seed=3), 12):
        assert not is_proved_in_any_way(old, new), description
        assert is_proved_in_any_way(old, old)


def test_edits_to_the_shipped_policies_are_decided_the_same_way_each_time(tmp_path):
    edits = mutants(tmp_path, 10, seed=3, skip=["coding"])  # one of those can take seconds; test_shell covers it
    results = [(diff(old, new, now=NOW), diff(old, new, now=NOW)) for _, old, new in edits]
    assert all(first == second for first, second in results)
    assert sum(any(tool.verdict == "unknown" for tool in first) for first, _ in results) <= 1
