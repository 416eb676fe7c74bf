"""Feed the front end damaged expressions and schemas: it may refuse them, but never crash or hang.

python -m tests.cel.fuzz --seconds 600
"""

import argparse
import itertools
import time
import warnings
from random import Random

from policyengine import cel
from policyengine.cel.functions import FUNCTIONS
from policyengine.cel.parser import MACROS
from tests.cel.generate import SCHEMA, arguments, expression

# Processor seconds for one input: many times what the costliest allowed evaluation of these takes.
MAX_SECONDS = 10

PIECES = [
    *"()[]{}.,:?!-+*/%<>'\"`\\\n\0é\ud800",
    *["&&", "||", "==", " in ", "'''", '"""', "r'", "b'", "\\u12", "\\777", "0x", "1e999", "9" * 30, "u", "//", ".?"],
    *["has(", "args", "tool", "tool.name", "small", "twice", "broken", "now", "result", "math", "int", "null", "x"],
]
KEYWORDS = ["type", "properties", "required", "items", "$ref", "anyOf", "allOf", "oneOf", "enum", "const", "then"]
KEYWORDS += ["additionalProperties", "patternProperties", "prefixItems", "nullable", "dependentSchemas"]
SCALARS = [None, True, False, 1, 1.5, "object", "array", "number", "null", "#", "#/properties/item", "#/anyOf/0", "n"]
DEFINITIONS = {"twice": "args.i * 2", "broken": "args.nope.x + 1", "x": "args.ints.map(x, x + twice)"}
CONSTANTS = {"tool": {"name": "t", "tokens": 3}, "small": [1, "a", None, {"k": 2**80}]}


def any_call(random):
    name = random.choice([*FUNCTIONS, *(f".{macro}" for macro in MACROS)])
    operands = ["x", "y", "small", "small[3].k", "now", "tool", "result", "int", *(expression(random, depth=1),) * 8]
    first, *rest = (random.choice(operands) for _ in range(random.randint(1, 5)))
    if name[0] == ".":
        return f"{first}{name}({', '.join(rest)})"
    return f"{name}({', '.join(rest)})" if name[0].isalpha() else f"{first} {name} {random.choice(operands)}"


def damaged(random, text):
    for _ in range(random.choice([0, 0, 1, 1, 2, 5])):
        start = random.randint(0, len(text))
        end = start + random.choice([0, 0, 1, 4, 12])
        piece = random.choice(["", random.choice(PIECES), text[start:end], any_call(random)])
        text = text[:start] + piece * random.choice([1] * 12 + [2, 40, 150, 3000]) + text[end:]
    if random.random() < 0.05:
        wrapper = random.choice(["[@]", "!(@)", "{1: @}", "[@].map(x, [x, x])", "dyn(@)", "[1, 2].all(y, @)", "@ + x"])
        before, after = wrapper.split("@")
        times = random.choice([10, 30, 49, 99, 400])
        text = before * times + text + after * times
    return text


def junk(random, depth=3):
    if depth == 0 or random.random() < 0.3:
        return random.choice(SCALARS)
    if random.random() < 0.3:
        return [junk(random, depth - 1) for _ in range(random.randrange(3))]
    return {random.choice([*KEYWORDS, "n", "i"]): junk(random, depth - 1) for _ in range(random.randrange(5))}


def try_one(random, text):
    """Whether the text parsed."""
    try:
        tree = cel.parse(text)
    except cel.CelSyntaxError as error:
        assert 0 <= error.problem.start <= error.problem.end <= len(text)
        return False
    schema = SCHEMA
    if random.random() < 0.3:
        properties = {name: junk(random) for name in SCHEMA["properties"]}
        schema = {"properties": properties, random.choice(KEYWORDS): junk(random)}
    names = {"args": cel.from_schema(schema, label="t", closed=random.random() < 0.5), "now": cel.TIMESTAMP}
    definitions = {name: cel.parse(source, name) for name, source in DEFINITIONS.items()}
    env = cel.Env(names, CONSTANTS, definitions, {"result": "not yet"}, validated=["args"] if schema is SCHEMA else [])
    checked = cel.check(tree, env, random.choice([None, cel.BOOL]))
    for problem in cel.merge([checked]):
        assert problem.code in cel.CODES
        assert 0 <= problem.start < problem.end <= len(DEFINITIONS.get(problem.origin, text))
    try:
        cel.to_text(cel.lower(checked)({"args": arguments(random)}))
    except cel.CelError as error:
        assert str(error)
    return True


def fuzz(seeds):
    """Returns how many inputs were tried, and how many of them parsed."""
    tried = parsed = 0
    for seed in seeds:
        random = Random(seed)
        text = damaged(random, any_call(random) if random.random() < 0.4 else expression(random, depth=3))
        started = time.process_time()
        try:
            with warnings.catch_warnings(action="error"):
                parsed += try_one(random, text)
            assert time.process_time() - started < MAX_SECONDS
        except Exception as error:
            error.add_note(f"seed {seed}: {text[:500]!r}")
            raise
        tried += 1
    return tried, parsed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--seed", type=int, default=0, help="the first seed; each input has the next")
    options = parser.parse_args()
    deadline = time.monotonic() + options.seconds
    tried, parsed = fuzz(itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count(options.seed)))
    print(f"{tried:,} inputs, {parsed:,} parsed, no crash or hang")
