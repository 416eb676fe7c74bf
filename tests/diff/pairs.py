"""Random pairs of conditions that the real engine shows to loosen, for the tests and for `benchmarks.diff`."""

import json
import random
import re
from datetime import UTC, datetime

from policyengine import PolicyError
from policyengine.policy import load
from policyengine.testing import Sandbox

NOW = datetime(2026, 1, 5, 12, tzinfo=UTC)
ITEM = {"type": "object", "properties": {"n": {"type": "number"}, "s": {"type": "string"}}, "required": ["n"]}
PROPERTIES = {
    "i": {"type": "integer"},
    "x": {"type": "number"},
    "s": {"type": "string"},
    "t": {"type": "string", "default": "a"},
    "b": {"type": "boolean"},
    "o": {"type": ["string", "null"], "default": None},
    "d": {},
    "xs": {"type": "array", "items": {"type": "number"}},
    "ss": {"type": "array", "items": {"type": "string"}},
    "rs": {"type": "array", "items": ITEM | {"additionalProperties": False}},
    "m": {"type": "object", "additionalProperties": {"type": "integer"}},
}
REQUIRED = ["i", "x", "s", "xs", "ss", "rs", "m"]
TOOLS = [{"name": "t", "inputSchema": {"type": "object", "properties": PROPERTIES, "required": REQUIRED}}]

INTEGERS = [0, 1, -1, 2, 3, -3, 7, 2**53 + 1, 2**63 - 1, 2**63, -(2**63), 10**400]
NUMBERS = [*INTEGERS, 0.5, -0.5, 0.1, 1e-20, -1e-20, 2.5, 1e308]
STRINGS = ["", "a", "A", "b", "ab", "a\n", "k", "\u212a", "\u017f", "é", "1", "\u0661", "a b", " a", "NaN"]
STRINGS += ["\U0010ffff", "/a", "/a/b", "/a/b/../c", "/a/$x", "a/b", "ls", "ls -l", "ls; a"]
PATTERNS = ["a", "^a", "a$", "^a$", "^.$", "(?s)^.*$", "^.*$", r"\d", r"\w", r"^\W", "(?i)k", "(?i)S", "[kK]", "[^a]"]
PATTERNS += ["a|b", r"\ba\b", r"\pL", "(^|/)b", "^(a|b){2}", "^a?b*$", "(?m)a$", r"\s", "(?i:a)b", "[[:alpha:]]", "^$"]

# What each kind of expression can be. `<kind>` is a smaller expression.
GRAMMAR = {
    "bool": [
        *["args.b", "args.o == null"],
        *(f"has({name})" for name in ("args.b", "args.o", "args.m.a", "state.v", "facts.f")),
        *["<number> <order> <number>"] * 6,
        *["(<bool> && <bool>)", "(<bool> || <bool>)", "!(<bool>)"] * 2,
        "(<bool> ? <bool> : <bool>)",
        "<string> <order> <string>",
        *["<string> == <string>", "<string>.matches(<pattern>)"] * 2,
        "<string>.<search>(<string>)",
        "<any> == <any>",
        "<any> in <list>",
        "<any> in <map>",
        "type(<any>) == <type>",
        *["'seen' in session.labels", "cameFrom(<string>, <sources>)", "cameFrom([<string>, <strings>], <sources>)"],
        *["<string> in session.scopes", "<string> == session.user", "now.getHours() <order> <number>"],
        "pathWithin(<string>, <folder>)",
        "isCommand(<string>, <command>)",
        "<numbers>.<quantifier>(v, v <order> <number>)",
        "<strings>.<quantifier>(v, v.matches(<pattern>))",
        "<strings>.<quantifier>(v, v in <map>)",
        "<map>.<quantifier>(k, v, v <order> <number> && k != <string>)",
        "<numbers>.<quantifier>(k, v, v <order> k)",
        "args.rs.<quantifier>(v, v.s == <string> || v.n <order> <number>)",
        "<numbers>.<quantifier>(v, <numbers>.<quantifier>(w, v <order> w))",
    ],
    "number": [
        *["args.i", "args.x", "args.x", "facts.f", "args.d", "state.v"],
        *["0", "1", "2", "-1", "0.5", "1.0", "0.0", "0.1", "9223372036854775807"],
        *["(<number> <operator> <number>)"] * 4,
        *["<rounding>(<number>)", "math.<extreme>(<number>, <number>)", "math.<extreme>(<numbers>)"],
        *["size(<list>)", "size(<string>)", "size(<map>)", "<numbers>.sum()", "<numbers>[<number>]", "<map>[<any>]"],
        *["double(<string>)", "(<bool> ? <number> : <number>)"],
    ],
    "string": [
        *["args.s", "args.s", "args.s", "args.t", "args.o", "args.d", "'a'", "'A'", "''", "'k'", "'ab'"],
        *["<string>.<rewrite>", "<string>.<rewrite>", "(<string> + <string>)", "string(<number>)", "<strings>[0]"],
    ],
    "numbers": [
        *["args.xs", "args.xs", "[1, 2]", "args.rs.map(r, r.n)", "(<numbers> + [<number>])"],
        *["<numbers>.filter(e, e <order> <number>)", "<numbers>.map(e, e <operator> <number>)"],
    ],
    "strings": ["args.ss", "['a', 'b']", "args.m.map(k, k)", "args.rs.map(r, has(r.s), r.s)", "[<string>, 'a']"],
    "map": ["args.m", "state.k", "args.d", "{'a': 1}", "{'a': <number>}", "args.m.transformMap(k, v, v + <number>)"],
    "list": ["args.d", "<numbers>", "<strings>"],
    "any": ["args.d", "state.v", "<number>", "<string>", "<string>", "<list>", "<map>"],
    "order": ["<", "<=", ">", ">=", "==", "!="],
    "operator": ["+", "-", "*", "/", "%"],
    "rounding": ["math.abs", "math.floor", "math.ceil", "math.round", "int", "double", "-"],
    "extreme": ["greatest", "least"],
    "quantifier": ["all", "exists", "all", "exists", "existsOne"],
    "search": ["contains", "startsWith", "endsWith"],
    "rewrite": ["lowerAscii()", "upperAscii()", "trim()", "replace('a', 'b')", "substring(1)", "substring(0, 1)"],
    "type": ["int", "double", "string", "list", "null_type"],
    "folder": ["'/a'", "'/a/b'", "'/'", "'a'"],
    "sources": ["['known']", "['user', 'known']", "['user']"],
    "command": ["'ls'", "'ls -l'"],
    "pattern": [f"r'{pattern}'" for pattern in PATTERNS],
}
HOLE = re.compile(r"<(\w+)>")


def grow(rng, kind, depth):
    """Return a tree: a kind, its template cut at the holes, and a tree for each hole."""
    leaves = [template for template in GRAMMAR[kind] if not HOLE.search(template)]
    pieces = HOLE.split(rng.choice(leaves if depth <= 0 and leaves else GRAMMAR[kind]))
    return kind, pieces[::2], [grow(rng, inner, depth - 1) for inner in pieces[1::2]]


def written(tree):
    _, texts, children = tree
    return "".join(text + inner for text, inner in zip(texts, [*map(written, children), ""], strict=True))


def edited(rng, tree):
    """Return the tree with one part grown again. The smaller the edit, the likelier a wrong proof."""
    kind, texts, children = tree
    if not children or rng.random() < 0.12:
        return grow(rng, kind, 1)
    at = rng.randrange(len(children))
    return kind, texts, [*children[:at], edited(rng, children[at]), *children[at + 1 :]]


def random_call(rng):
    def some(values):
        return [rng.choice(values) for _ in range(rng.randrange(4))]

    def mapping():
        return {key: rng.choice(INTEGERS) for key in some(STRINGS[:5])}

    anything = [rng.choice(NUMBERS), rng.choice(STRINGS), True, None, some(NUMBERS), mapping()]
    args = {"i": rng.choice(INTEGERS), "x": rng.choice(NUMBERS), "s": rng.choice(STRINGS), "m": mapping()}
    args |= {"xs": some(NUMBERS), "ss": some(STRINGS), "rs": [{"n": n} for n in some(NUMBERS)]}
    args["rs"] = [item | {"s": rng.choice(STRINGS)} if rng.random() < 0.7 else item for item in args["rs"]]
    optional = {"t": STRINGS, "b": [True, False], "o": [None, *STRINGS[:5]], "d": anything}
    args |= {name: rng.choice(values) for name, values in optional.items() if rng.random() < 0.8}
    state = {"k": {key: rng.choice(NUMBERS) for key in some([*STRINGS[:4], 1, 2])}}
    if (value := rng.choice([*anything, -0.0, 1.0, float("inf"), float("nan")])) is not None:
        state["v"] = value
    assumed = {"state": state, "sources": {"known": some(STRINGS[:5])}, "session": {"labels": some(["seen"])[:1]}}
    return args, rng.choice([{}, {"f": "text"}, *({"f": number} for number in some(NUMBERS))]), assumed


def denying(file, condition):
    document = {
        "version": 1,
        "name": "pair",
        "facts": {"f": {"type": "number"}},
        "scopes": {"all": {"tools": "t", "granted": True}},
        "state": {"v": {"tools": "t", "value": "result"}, "k": {"tools": "t", "key": "'a'", "value": "result"}},
        "labels": {"seen": {"tools": "t"}},
        "sources": {"known": {"tools": "t", "values": "result"}},
        "deny": {"rule": {"tools": "t", "when": condition}},
    }
    file.write_text(json.dumps(document))
    return load(file, TOOLS)


def allowed(policy, calls):
    """Return the positions of the calls that the real engine allows."""
    with Sandbox(policy, now=NOW) as engine:
        sessions = {repr(facts): facts for _, facts, _ in calls}
        sessions = {key: engine.session(user="a", scopes=["b"], facts=facts) for key, facts in sessions.items()}
        decisions = [sessions[repr(facts)].explain("t", args, assume=assumed) for args, facts, assumed in calls]
    return {at for at, each in enumerate(decisions) if each.decision.effect == "allow"}


def loosening_pairs(scratch, seed):
    """Yield a description, an old policy, and a new one that allows a call which the old one denies."""
    rng = random.Random(seed)
    while True:
        calls = [random_call(rng) for _ in range(40)]
        tree = grow(rng, "bool", 3)
        family = []
        for condition in dict.fromkeys([written(tree), *(written(edited(rng, tree)) for _ in range(5))]):
            try:
                policy = denying(scratch / "policy.yaml", condition)
            except PolicyError:
                continue
            family.append((condition, policy, allowed(policy, calls)))
        for before, old, old_allows in family:
            for after, new, new_allows in family:
                if gained := new_allows - old_allows:
                    yield f"{before}  ->  {after}  with {calls[min(gained)]}", old, new
