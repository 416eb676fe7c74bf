import pytest

from policyengine import cel

LONG = list(range(100_000))


@pytest.mark.parametrize("text", ["1 + " * 6000 + "1", "[" * 5000 + "]" * 5000, "!" * 101 + "a"], ids=len)
def test_an_expression_too_long_or_too_deep_is_refused(text):
    with pytest.raises(cel.CelSyntaxError) as caught:
        cel.parse(text)
    assert caught.value.problem.code == "too-complex"


def test_a_long_chain_of_alternatives_is_not_deep():
    assert cel.compile(" || ".join(f"a.n == {n}" for n in range(1000)))({"a": {"n": 999}}) is True


@pytest.mark.parametrize(("count", "step"), [(40, "v{0} + v{0}"), (2000, "v{0}"), (300, "v{0} + 1")])
def test_variables_that_expand_too_far_are_refused(count, step):
    definitions = {f"v{n + 1}": cel.parse(step.format(n)) for n in range(count)}
    checked = cel.check(cel.parse(f"v{count}"), cel.Env({"v0": cel.DYN}, definitions=definitions))
    assert [problem.code for problem in checked.problems] == ["too-complex"]
    with pytest.raises(cel.CelError):
        cel.lower(checked)({"v0": 1})


@pytest.mark.parametrize(
    "text",
    [
        "l.all(x, l.all(y, x + y >= 0 || x > y || [x, y, x, y, x, y, x, y, x, y, x, y, x, y, x, y, x] == []))",
        "l.exists(x, s.contains(string(x)))",
        "s.replace('', s) == ''",
        "l.map(x, '').join(s) == ''",
        "l.map(x, s + s) == []",
        "[s]" + ".map(x, [x, x])" * 40 + " == []",
    ],
    ids=lambda text: text[:30],
)
def test_a_cost_overrun_is_an_error_that_nothing_absorbs(text):
    for around in ("@", "(@) && no", "gone || (@) || !no", "[1, 2].exists(turn, turn == 2 || (@)) && no"):
        with pytest.raises(cel.CostError):
            cel.compile(around.replace("@", text))({"l": LONG, "s": "x" * 1_000_000, "no": False})


@pytest.mark.parametrize(
    "text",
    [
        "l.map(x, x * 2).filter(x, x % 4 == 0).size() == 50000",
        "l.all(x, x in l)",
        "l.all(x, x < l.map(y, y + 1).sum())",
        "l.exists(x, x.gone || x == 99999)",
        "l.transformMap(i, x, string(x)).all(k, v, int(v) == k)",
    ],
)
def test_a_long_list_takes_steps_in_proportion_to_its_length(text):
    # Work that grew with the square of 100,000 would pass the cost limit a thousand times over.
    assert cel.compile(text)({"l": LONG}) is True


@pytest.mark.parametrize(
    ("call", "text"),
    [
        ("pathWithin(text, '/srv/' + string(n))", "/a" * 400_000),
        ("isCommand(text, 'git c' + string(n))", "a " * 400_000),
        ("urlHost(text + string(n)) == 'b.test'", "https://a.test/" + "a" * 800_000),
        ("duration(text + string(n) + 's') < duration('0s')", "0s" * 100_000),
    ],
    ids=["pathWithin", "isCommand", "urlHost", "duration"],
)
def test_a_slow_function_is_charged_for_the_text_that_it_reads(call, text):
    program = cel.compile(f"numbers.exists(n, {call})")
    assert program({"numbers": [1], "text": text}) is False
    with pytest.raises(cel.CostError):
        program({"numbers": list(range(100)), "text": text})


def test_a_slow_function_is_charged_outside_a_comprehension_too():
    with pytest.raises(cel.CostError):
        cel.compile("isCommand(text, 'git status')")({"text": "\\a" * 4_000_000})


def test_no_pattern_backtracks():
    assert cel.compile("s.matches('^(a+)+$')")({"s": "a" * 100_000 + "b"}) is False


@pytest.mark.parametrize(
    ("text", "patterns"),
    [
        ("ab" * 500_000, ["[ab]*a[ab]{999}c"]),
        ("a", [r"\pL" * 100_000]),
        ("a", [rf"\pL{{1000}}{n}" for n in range(1000)]),
        ("a", [rf"\pL{{30}}{n}" for n in range(1000)]),
    ],
    ids=["slow to run", "long", "refused", "slow to compile"],
)
def test_a_pattern_that_arrives_as_data_counts_against_the_cost_limit(text, patterns):
    with pytest.raises(cel.CostError):
        cel.compile("patterns.exists(p, text.matches(p))")({"text": text, "patterns": patterns})


def test_ordinary_patterns_stay_within_the_cost_limit():
    written = cel.compile("['[ab]{999}c', 'x{999}'].exists(p, text.matches(p))")
    assert written({"text": "z" * 1_000_000}) is False
    given = cel.compile("texts.all(text, matches(text, pattern))")
    assert given({"texts": ["ana@a.test"] * 20_000, "pattern": r"^\w+@\w+\.test$"}) is True


def test_a_comprehension_in_a_variable_runs_once_however_often_it_is_used():
    env = cel.Env({"l": cel.DYN}, definitions={"odd": cel.parse("l.filter(x, x % 2 == 1)")})
    program = cel.lower(cel.check(cel.parse(" + ".join(["size(odd)"] * 50)), env))
    assert program({"l": LONG}) == 50 * 50_000


def test_programs_share_a_variable_s_code_but_neither_its_value_nor_its_names():
    env = cel.Env({"l": cel.DYN}, definitions={"odd": cel.parse("l.filter(x, x % 2 == 1)")})
    parts = {}
    count = cel.lower(cel.check(cel.parse("size(odd)"), env), parts=parts)
    first = cel.lower(cel.check(cel.parse("odd[0]"), env), parts=parts)
    assert len(parts) == 1
    renamed = cel.lower(cel.check(cel.parse("odd[0]"), env), renamed={"l": "base/l"}, parts=parts)
    names = {"l": [2, 3], "base/l": [5]}
    assert (count({"l": [1, 7]}), first(names), renamed(names)) == (2, 3, 5)
