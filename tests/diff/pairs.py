"""Random pairs of conditions that the real engine shows to loosen, for the tests and for `benchmarks.diff`."""

import json
import random
import re
from datetime import UTC, datetime
from unittest.mock import patch

from policyengine import PolicyError
from policyengine.authoring.diff import diff
from policyengine.authoring.diff.search import Search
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
    "line": {"type": "string"},
    "n": {"type": "object", "properties": {"k": {"type": "integer"}, "s": {"type": "string"}}},
    "m": {"type": "object", "additionalProperties": {"type": "integer"}},
}
REQUIRED = ["i", "x", "s", "xs", "ss", "rs", "m", "n", "line"]
# The default of `k` breaks the second subschema, which the engine allows.
NESTED = [{"k": {"type": "integer", "default": 7}, "s": {"type": "string", "default": "a"}}, {"k": {"maximum": 2}}]
# What sets each kind of policy apart. Only a base has `p` as a parameter, of which a proof must cover every value.
VARIANTS = {
    "plain": {},
    "base": {},
    "nested defaults": {"n": {"type": "object", "allOf": [{"properties": each} for each in NESTED]}},
    "respelled": {"s": {"type": "string", "format": "hostname"}},
}

INTEGERS = [0, 1, -1, 2, 3, -3, 7, 2**53 + 1, 2**63 - 1, 2**63, -(2**63), 10**400]
NUMBERS = [*INTEGERS, 0.5, -0.5, 0.1, 1e-20, -1e-20, 2.5, 1e308]
STRINGS = ["", "a", "A", "b", "ab", "a\n", "k", "\u212a", "\u017f", "é", "1", "\u0661", "a b", " a", "NaN"]
STRINGS += ["\U0010ffff", "/a", "/a/b", "/a/b/../c", "/a/$x", "a/b", "ls", "ls -l", "ls; a"]
LINES = ["", "a", "ls -l a", "a | b $x", "a > b", "x=1", "$a", "a < $x; ls", "b '' a", "("]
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
        "pathMatches(<string>, <glob>)",
        "isCommand(<string>, <command>)",
        "<numbers>.<quantifier>(v, v <order> <number>)",
        "<strings>.<quantifier>(v, v.matches(<pattern>))",
        "<strings>.<quantifier>(v, v in <map>)",
        "<map>.<quantifier>(k, v, v <order> <number> && k != <string>)",
        "<numbers>.<quantifier>(k, v, v <order> k)",
        "args.rs.<quantifier>(v, v.s == <string> || v.n <order> <number>)",
        "<numbers>.<quantifier>(v, <numbers>.<quantifier>(w, v <order> w))",
        *["<records>.<quantifier>(c, <about_record>)"] * 3,
        *["<commands>.<quantifier>(c, <about_command>)", "parses(args.line)", "has(args.n.k)"],
        *["<spelled> == <string>", "args.s in <strings>", "args.s in state.k", "<number> <order> p"],
    ],
    "number": [
        *["args.i", "args.x", "args.x", "facts.f", "args.d", "state.v", "args.n.k", "p"],
        *["0", "1", "2", "-1", "0.5", "1.0", "0.0", "0.1", "9223372036854775807"],
        *["(<number> <operator> <number>)"] * 4,
        *["<rounding>(<number>)", "math.<extreme>(<number>, <number>)", "math.<extreme>(<numbers>)"],
        *["size(<list>)", "size(<string>)", "size(<map>)", "<numbers>.sum()", "<numbers>[<number>]", "<map>[<any>]"],
        *["double(<string>)", "(<bool> ? <number> : <number>)"],
    ],
    "string": [
        *["args.s", "args.s", "args.s", "args.t", "args.o", "args.d", "'a'", "'A'", "''", "'k'", "'ab'"],
        *["<string>.<rewrite>", "<string>.<rewrite>", "(<string> + <string>)", "string(<number>)", "<strings>[0]"],
        *["args.n.s", "facts.h", "<list>.join(<string>)", "(<bool> ? <string>.trim() : <strings>.join())"],
    ],
    "numbers": [
        *["args.xs", "args.xs", "[1, 2]", "args.rs.map(r, r.n)", "(<numbers> + [<number>])"],
        *["<numbers>.filter(e, e <order> <number>)", "<numbers>.map(e, e <operator> <number>)"],
    ],
    "strings": [
        "args.ss",
        "['a', 'b']",
        "args.m.map(k, k)",
        "args.rs.map(r, has(r.s), r.s)",
        "[<string>, 'a']",
        "<more_strings>",
        "<strings>.transformList(k, e, k > 0, e)",
    ],
    "more_strings": ["<strings>", "<string>.split(<string>)", "<strings>.filter(e, e != <string>)", "args.ss"],
    "spelled": ["args.s", "facts.h"],
    "records": [
        "args.xs.map(e, {'n': e, 's': args.s, 'l': args.ss})",
        "<numbers>.map(e, {'n': e <operator> <number>, 's': <string>, 'l': <more_strings>})",
        "args.rs.transformList(k, r, has(r.s), {'n': k, 's': r.s, 'l': [r.s] + <more_strings>})",
        "<records>.transformList(k, r, r.n <order> <number>, {'n': k, 's': r.s + <string>, 'l': r.l})",
        "<commands>.map(e, {'n': size(e.words), 's': e.program, 'l': e.operands})",
    ],
    "about_record": [
        *["c.n <order> <number>", "c.s == <string>", "c.s.matches(<pattern>)", "size(c.l) <order> <number>"],
        *["c.l[0] == c.s", "c.l.<quantifier>(w, w.matches(<pattern>))", "(<about_record> || <about_record>)"],
    ],
    "commands": ["commands(args.line)", "(parses(args.line) ? commands(args.line) : [])"],
    "about_command": [
        *["c.piped", "has(c.operands)", "c.program == <string>", "c.words[0] == c.program", "size(c.redirects_in) > 0"],
        *["c.program == ''", "c.words[<number>] == <string>"],
        *["c.words.<quantifier>(w, w.matches(<pattern>))", "(<about_command> && <about_command>)"],
    ],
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
    "glob": ["'**/a'", "'**/b/**'", "'**'", "'/a/*'", "'./a/*'", "'**/[a-b]'"],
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
    args |= {"line": rng.choice(LINES), "n": rng.choice([{}, {"k": rng.choice([0, 2])}, {"s": "A", "k": -1}])}
    optional = {"t": STRINGS, "b": [True, False], "o": [None, *STRINGS[:5]], "d": anything}
    args |= {name: rng.choice(values) for name, values in optional.items() if rng.random() < 0.8}
    state = {"k": {key: rng.choice(NUMBERS) for key in some([*STRINGS[:4], 1, 2])}}
    if (value := rng.choice([*anything, -0.0, 1.0, float("inf"), float("nan")])) is not None:
        state["v"] = value
    assumed = {"state": state, "sources": {"known": some(STRINGS[:5])}, "session": {"labels": some(["seen"])[:1]}}
    facts = rng.choice([{}, {"f": "text"}, *({"f": number} for number in some(NUMBERS))])
    return args, facts | rng.choice([{}, {"h": "A"}, {"h": "a"}]), assumed


def denying(file, condition, variant, value=1):
    """Load a policy that denies a condition, with `p` set to `value`."""
    document = {
        "version": 1,
        "name": "pair",
        "facts": {"f": {"type": "number"}, "h": {"type": "string"}},
        "state": {"v": {"tools": "t", "value": "result"}, "k": {"tools": "t", "key": "'a'", "value": "result"}},
        "labels": {"seen": {"tools": "t"}},
        "sources": {"known": {"tools": "t", "values": "result"}},
        "deny": {"rule": {"tools": "t", "when": condition}},
    }
    if variant == "base":
        document |= {"base": True, "parameters": {"p": {"type": "number", "default": value, "minimum": -3}}}
    else:
        document |= {"scopes": {"all": {"tools": "t", "granted": True}}, "constants": {"p": value}}
    file.write_text(json.dumps(document))
    schema = {"type": "object", "properties": PROPERTIES | VARIANTS[variant], "required": REQUIRED}
    return load(file, [{"name": "t", "inputSchema": schema}], alone=True)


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
        variant = rng.choice(["plain", *VARIANTS])
        value = rng.choice([0, 2, -3, 0.5, 2**53 + 1]) if variant == "base" else 1
        family = []
        for condition in dict.fromkeys([written(tree), *(written(edited(rng, tree)) for _ in range(5))]):
            try:
                policy = denying(scratch / "policy.yaml", condition, variant)
                deployed = policy if value == 1 else denying(scratch / "policy.yaml", condition, variant, value)
            except PolicyError:
                continue
            family.append((condition, policy, allowed(deployed, calls)))
        for before, old, old_allows in family:
            for after, new, new_allows in family:
                if gained := new_allows - old_allows:
                    yield f"{variant}, p = {value}: {before}  ->  {after}  with {calls[min(gained)]}", old, new


def is_proved_in_any_way(old, new):
    """Return whether `diff` would pass the pair if it found no example, so that every proof is tried."""
    with patch.multiple(Search, likely=lambda self: None, remaining=lambda self: None):
        return all(tool.passes for tool in diff(old, new, now=NOW))
