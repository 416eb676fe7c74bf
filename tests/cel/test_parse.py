import subprocess
import sys

import pytest

from policyengine import cel


@pytest.mark.parametrize(
    ("text", "marked", "words"),
    [
        ("", "", "empty"),
        ("a >", ">", "ends too soon"),
        ("f(a, [1]", "(", "never closed"),
        ("a = 1", "=", "`==`"),
        ("a and b", "and", "`&&`"),
        ("a not in b", "not", "!(x in list)"),
        ("not a", "a", "!("),
        ("a == ‘x’", "‘", "straight quotes"),
        ("a.?b", "?", "has(a.b)"),
        ("a.in", "in", "['in']"),
        ("a.matches('\\d')", "'\\d'", "raw string"),
        ("'" + "\\" * 5000, "'", "never closed"),
        ("9223372036854775808", "9223372036854775808", "64 bits"),
        ("has(a['b'])", "has", "key in map"),
        ("a.all(1, true)", "all", "list.all(x, x > 0)"),
        ("Point{x: 1}", "{", "protobuf"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_syntax_is_refused_with_its_place_and_a_fix(text, marked, words):
    with pytest.raises(cel.CelSyntaxError) as caught:
        cel.parse(text, origin="here")
    problem = caught.value.problem
    assert (problem.origin, problem.code, text[problem.start : problem.end]) == ("here", "cel-syntax", marked)
    assert words in str(caught.value)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (r"'\?\X41\101\u00e9'", "?AAé"),
        ("'''it's\n\"so\"'''", 'it\'s\n"so"'),
        (r"r'\d\'", "\\d\\"),
        ("[1, 2,] + [{'a-b': 3,}.`a-b`]", [1, 2, 3]),
        ("3-1 - -1 // a comment\n", 3),
        ("1 + 2 * 3 % 4 < 4 == true", True),
    ],
)
def test_literals_and_punctuation_read_as_the_specification_says(text, value):
    assert cel.compile(text)({}) == value


def test_parsing_leaves_the_process_as_it_was():
    script = """
import logging, sys
before = sys.getrecursionlimit()
from policyengine import cel
cel.compile("a > 1")
assert sys.getrecursionlimit() == before and not logging.root.handlers and "celpy" not in sys.modules
"""
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
