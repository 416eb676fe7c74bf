from tests.cel.fuzz import fuzz


def test_damaged_expressions_and_schemas_never_crash_the_front_end():
    tried, parsed = fuzz(range(1500))
    assert tried / 4 < parsed < tried
