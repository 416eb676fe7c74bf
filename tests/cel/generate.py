"""Random expressions over `args`, mostly well typed, and random arguments that fit their schema."""

import re

INTEGER, TEXT = {"type": "integer"}, {"type": "string"}
ITEM = {"type": "object", "properties": {"n": INTEGER, "s": TEXT}, "required": ["n"]}
SCHEMA = {
    "type": "object",
    "properties": {
        "i": INTEGER,
        "s": TEXT,
        "b": {"type": "boolean"},
        "ints": {"type": "array", "items": INTEGER},
        "texts": {"type": "array", "items": TEXT},
        "table": {"type": "object", "additionalProperties": INTEGER},
        "item": ITEM,
        "maybe": {"type": ["integer", "null"]},
        "either": {"anyOf": [INTEGER, TEXT, {"type": "boolean"}]},
        "shape": {"anyOf": [ITEM, {"type": "object", "properties": {"k": TEXT}}]},
        "anything": {},
    },
    "required": ["i", "s", "b", "ints", "texts", "table"],
}

INTS = [0, 1, -1, 2, 7, -7, 100, 2**31, 2**63 - 1, -(2**63)]
TEXTS = ["", "a", "ab", "A b", "n", "1", "a,b,a", "é在", "true"]

# `<kind>` is another expression. Int and double never meet in arithmetic, where the language departs from CEL.
LEAVES = {
    "int": [
        *map(str, INTS),
        "args.i",
        "args.i",
        "args.maybe",
        "args.item.n",
        "args.shape.n",
        "args.either",
        "args.gone",
    ],
    "uint": ["0u", "1u", "7u", "18446744073709551615u"],
    "double": ["0.0", "1.0", "-2.5", "0.5", "1e15"],
    "text": [*map(repr, TEXTS), "args.s", "args.s", "args.item.s", "args.either"],
    "bool": ["true", "false", "args.b", "args.either", "args.anything", "has(args.i)", "has(args.gone)", "1 / 0 == 1"],
    "ints": ["[]", "[1, 2, 0]", "args.ints", "args.ints"],
    "texts": ["['a', 'b']", "args.texts"],
    "map": ["{}", "{'a': 1, 'n': 0}", "args.table", "args.item", "args.shape"],
    "time": ["timestamp('2024-02-29T23:59:59.5Z')", "timestamp(0)", "timestamp('1969-12-31T01:00:00+02:00')"],
    "span": ["duration('90m')", "duration('-1.5s')", "duration('0s')"],
    "any": ["null", "args.anything", "args.maybe", "b'a'", "[true]", "[1]", "{1: 1}", "{true: 1}", "[[1.0]]", "[[1]]"],
}
_ORDER = ["<", "<=", ">", ">=", "==", "!="]
FORMS = {
    "int": [
        *[f"(<int> {mark} <int>)" for mark in "+-*/%"],
        *["-(<int>)", "size(<text>)", "<ints>.size()", "size(<map>)", "<ints>[<int>]", "<map>[<text>]", "<map>.n"],
        *["int(<double>)", "int(<text>)", "int(<uint>)", "math.abs(<int>)", "math.greatest(<int>, <int>)"],
        *["<time>.getDayOfWeek()", "<time>.getHours('Asia/Tokyo')", "<span>.getMinutes()", "int(<time>)"],
    ],
    "uint": [*[f"(<uint> {mark} <uint>)" for mark in "+-*/%"], "uint(<int>)"],
    "double": [
        *[f"(<double> {mark} <double>)" for mark in "+-*/"],
        *["double(size(<text>))", "math.round(<double>)", "math.floor(<double>)", "math.sign(<double>)"],
    ],
    "text": [
        *["(<text> + <text>)", "string(<int>)", "<text>.lowerAscii()", "<text>.trim()", "<texts>.join(<text>)"],
        *["<text>.replace('a', <text>)", "<texts>[<int>]", "string(<span>)", "string(<time>)"],
    ],
    "bool": [
        *[f"(<{kind}> {mark} <{kind}>)" for mark in _ORDER for kind in ("int", "text", "time")],
        *[f"(dyn(size(<text>)) {mark} <{kind}>)" for mark in _ORDER for kind in ("uint", "double")],
        *["(<bool> && <bool>)", "(<bool> || <bool>)", "!(<bool>)", "(<any> == <any>)", "(<any> != <any>)"] * 6,
        *["(<int> in <ints>)", "(<text> in <texts>)", "(<text> in <map>)", "(<any> in [<any>, <any>])", "has(<map>.s)"],
        *["<text>.contains(<text>)", "<text>.startsWith(<text>)", "<text>.matches('^a|b$')", "has(args.item.gone)"],
        *[f"<ints>.{macro}(x, 6 / x > <int>)" for macro in ("all", "exists", "exists_one")],
        *["<ints>.all(x, <bool>)", "<ints>.exists(x, x in <ints>)", "<map>.exists(k, k == <text> && <bool>)"],
        *["(type(<any>) == type(<any>))", "<ints>.all(x, <ints>.exists(y, x < y || <bool>))"],
    ],
    "ints": ["[<int>, <int>]", "(<ints> + <ints>)", "<ints>.map(x, x * <int>)", "<ints>.filter(x, x > <int>)"],
    "texts": ["[<text>]", "<text>.split(',')", "<ints>.map(x, x > 0, string(x))"],
    "map": ["{<text> + '_': <int>, 'n': <int>}"],
    "time": ["(<time> + <span>)", "(<time> - <span>)"],
    "span": ["(<time> - <time>)", "(<span> + <span>)"],
    "any": [f"<{kind}>" for kind in ("bool", "text", "ints", "texts", "map", "span")] + ["size(<text>)", "[<any>]"],
}


def expression(random, kind=None, depth=4):
    kind = kind or random.choice([*FORMS, *["bool"] * 8])
    if depth <= 0 or random.random() < 0.15:
        return f"({random.choice(LEAVES[kind])})"
    form = f"(<bool> ? <{kind}> : <{kind}>)" if random.random() < 0.07 else random.choice(FORMS[kind])
    return re.sub(r"<([a-z]+)>", lambda hole: expression(random, hole[1], depth - 1), form)


def arguments(random):
    def integer():
        return random.choice(INTS[:7] * 3 + INTS)

    def text():
        return random.choice(TEXTS)

    optional = {
        "item": random.choice([{"n": integer()}, {"n": integer(), "s": text(), "gone": 1}]),
        "maybe": random.choice([None, integer()]),
        "either": random.choice([integer(), text(), True, False]),
        "shape": random.choice([{"n": integer()}, {"k": text()}, {"n": True}, {"n": "1"}]),
        "anything": random.choice([None, True, 1, 0, "a", [1], {"a": 1}, 0.5]),
    }
    return {
        "i": integer(),
        "s": text(),
        "b": random.random() < 0.5,
        "ints": [integer() for _ in range(random.randrange(4))],
        "texts": [text() for _ in range(random.randrange(4))],
        "table": {text(): integer() for _ in range(random.randrange(3))},
        **{name: value for name, value in optional.items() if random.random() < 0.8},
    }
