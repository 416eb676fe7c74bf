"""Random expressions give the same answers as Google's C++ runtime, with or without the help of types."""

import math
from random import Random

import pytest
from cel_expr_python import cel as oracle
from cel_expr_python.ext import ext_math, ext_strings

from policyengine import cel
from tests.cel.generate import SCHEMA, arguments, expression

ORACLE = oracle.NewEnv(variables={"args": oracle.Type.DYN}, extensions=[ext_math.ExtMath(), ext_strings.ExtStrings()])
ENV = cel.Env({"args": cel.from_schema(SCHEMA, label="the tool", noun="argument", closed=True)})


def comparable(value):
    if isinstance(value, list):
        return [comparable(item) for item in value]
    if isinstance(value, dict):
        return {key: comparable(item) for key, item in value.items()}
    if isinstance(value, (bool, float)):
        return type(value), "nan" if math.isnan(value) else value
    return value


def ours(program, names):
    try:
        return comparable(program(names))
    except cel.CelError:
        return cel.CelError


def theirs(program, names):
    value = program.eval(data=names)
    return cel.CelError if value.type() == oracle.Type.ERROR else comparable(value.plain_value())


@pytest.mark.parametrize("seed", range(4))
def test_random_expressions_agree_with_the_reference_runtime(seed):
    random = Random(seed)
    answered = 0
    for _ in range(600):
        text = expression(random, depth=random.randint(1, 4))
        reference = ORACLE.compile(text, disable_check=True)
        untyped, typed = cel.compile(text), cel.lower(cel.check(cel.parse(text), ENV))
        for _ in range(5):
            names = {"args": arguments(random)}
            expected = theirs(reference, names)
            assert ours(untyped, names) == expected, (text, names)
            assert ours(typed, names) == expected, (text, names)
            answered += expected is not cel.CelError
    assert answered > 1500
