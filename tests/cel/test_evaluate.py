"""What compiled expressions do, where the conformance cases and the reference runtime have nothing to say."""

import sys
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from policyengine import cel

NUMBER = {"type": "number"}
SCHEMA = {"properties": {"n": NUMBER, "i": {"type": "integer"}, "ns": {"type": "array", "items": NUMBER}}}
SCHEMA["properties"] |= {"blob": {"type": "object"}, "choice": {"enum": [1, 5]}}


def evaluate(text, **names):
    return cel.compile(text)(names)


def typed(text, **args):
    names = {"args": cel.from_schema({**SCHEMA, "required": ["n"]}, label="t", closed=True), "state": cel.DYN}
    env = cel.Env(names, definitions={"twice": cel.parse("args.n * 2")})
    return cel.lower(cel.check(cel.parse(text), env))({"args": args, "state": {"one": 1}})


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("args.n / 2", 2.5),
        ("1 / args.n", 0.2),
        ("(-args.n + 10) / 2", 2.5),
        ("(args.n * state.one) / 2", 2.5),
        ("twice / 4", 2.5),
        ("args.ns.sum() / 2", 1.5),
        ("args.ns.map(x, x / 2)", [0.5, 1]),
        ("args.ns.transformList(i, x, x + i).sum() / 8", 0.5),
        ("args.ns[0] / 2", 0.5),
        ("math.abs(args.n) / 2", 2.5),
        ("math.greatest(args.n, 1) / 2", 2.5),
        ("(has(args.n) ? 1 : args.n) / 2", 0.5),
        ("{'k': args.n}.k / 2", 2.5),
        ("args.n / 5 % 2", 1),
        ("state.one / 2", 0.5),
        ("(state.one + 2) * state.one / 2", 1.5),
        ("[state.one, 2].sum() / 2", 1.5),
        ("[state.one].map(x, x / 2)", [0.5]),
        ("(has(args.n) ? 1 : state.one) / 2", 0.5),
        ("args.blob.off / args.blob.price", 0.99),
        ("args.i / dyn(args.blob).price", 0.05),
        ("args.choice / 2", 2.5),
        ("[int(state.one) / 2, size(args.blob) / 4, 1 / 2, dyn(1) / 2, dyn(args.i) / 2]", [0, 0, 0, 0, 2]),
        ("args.i / 2", 2),
        ("int(args.n) / 2", 2),
        ("args.i * 0.5", 2.5),
        ("math.floor(args.n) + math.ceil(state.one) + math.round([state.one].sum())", 7),
    ],
)
def test_a_number_never_truncates_and_an_integer_does(text, value):
    assert typed(text, n=5, i=5, ns=[1, 2], blob={"off": 99, "price": 100}, choice=5) == value


@pytest.mark.parametrize("n", [0, 0.5])
def test_dividing_a_number_by_zero_is_an_error_and_not_nan(n):
    with pytest.raises(cel.CelError, match="division by zero"):
        typed("args.n / 0 > 1", n=n)


def test_a_large_id_keeps_every_digit():
    big = 2**70 + 1
    assert evaluate("[string(a), a == b, a > b, a in [b], a in c]", a=big, b=float(big), c=[big]) == [
        "1180591620717411303425",
        *[False, True, False, True],
    ]
    with pytest.raises(cel.CelError, match="overflow"):
        evaluate("a + 1", a=big)


@pytest.mark.parametrize(
    "text",
    ["t == 1", "t in [1, 2]", "one in [true]", "[t] == [one]", "t in {1: 0}", "{t: 0} == {one: 0}"]
    + [f"[0].exists(x, {test})" for test in ("[t][x] in [one]", "[one][x] in [t]")],
)
def test_true_is_not_one(text):
    assert evaluate(text, t=True, one=1) is False


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.region == 'eu'", "no such key: region"),
        ("a.t > 0", r"`>` does not take \(bool, int\)"),
        ("a.list[-1]", "no item -1 in a list of 1"),
        ("a.list[a.t]", "cannot read `true` from list"),
        ("a.list && true", "expected a bool, not list"),
        ("has(a.list.x)", "cannot look for `x` in list"),
        ("int(' 1_0')", "not an integer"),
        ("[a.t].sum()", "holds bool"),
        ("-9223372036854775808 % -1", "overflow"),
        ("a.list in a", "a map key cannot be list"),
        ("[a].exists(x, x in {'k': 1})", "a map key cannot be map"),
        ("missing", "no value for `missing`"),
        ("__import__('os')", "unknown function"),
        ("a.__class__", "no such key: __class__"),
    ],
)
def test_an_error_names_its_cause(text, message):
    with pytest.raises(cel.CelError, match=message):
        evaluate(text, a={"t": True, "list": [1]})


def test_a_condition_that_is_not_a_bool_raises():
    for text in ("a", "1"):
        with pytest.raises(cel.CelError, match="expected a bool"):
            cel.lower(cel.check(cel.parse(text), cel.Env({"a": cel.DYN})), boolean=True)({"a": 1})


@pytest.mark.parametrize(
    "text", ["double(args.s) > 100", "0 <= double(args.s)", "state.x < 1", "args.n * args.n - args.n * args.n > 1"]
)
def test_ordering_nan_is_an_error(text):
    args = cel.record({"s": cel.STRING, "n": cel.NUMBER}, label="t")
    program = cel.lower(cel.check(cel.parse(text), cel.Env({"args": args, "state": cel.DYN})))
    with pytest.raises(cel.CelError, match="NaN"):
        program({"args": {"s": "NaN", "n": 1e308}, "state": {"x": float("nan")}})


ROW = {"type": "object", "properties": {"n": NUMBER}}
OUTPUT = {"n": NUMBER, "i": {"type": "integer"}, "ok": {"type": "boolean"}, "rows": {"type": "array", "items": ROW}}


def on_result(text, result, given=None):
    env = cel.Env({"result": cel.from_schema({"type": "object", "properties": OUTPUT}, label="the result")})
    return cel.lower(cel.check(cel.parse(text), env, given=given and cel.parse(given)))({"result": result})


@pytest.mark.parametrize("wrong", ["0", None, False, [0], float("nan")], ids=repr)
@pytest.mark.parametrize(
    "text",
    [
        "result.n == 0",
        "result.n != 0",
        "result.n in [0, 1]",
        "result.n < 5",
        "string(result.n) == '0'",
        "result.rows.exists(row, row.n == 0)",
        "result.rows.filter(row, true)[0].n == 0",
        "{'n': 0} in result.rows",
        "result.rows == [{'n': 0}]",
        "result",
        "{'kept': result.rows}",
    ],
)
def test_a_result_that_breaks_its_schema_is_an_error(text, wrong):
    on_result(text, {"n": 0, "rows": [{"n": 0}]})
    with pytest.raises(cel.CelError, match="but its schema says number"):
        on_result(text, {"n": wrong, "rows": [{"n": wrong}]})


@pytest.mark.parametrize(
    ("text", "result"),
    [
        ("result.ok == true && result.i == 5", {"ok": True, "i": 5.0, "n": "not read"}),
        ("result.n == null", {"n": None}),
        ("type(result) == string && result.startsWith('Error')", "Error: down"),
        ("type(result.n) == string ? result.n == '0' : result.n == 0", {"n": "0"}),
        ("dyn(result).n == '0'", {"n": "0"}),
    ],
)
def test_a_rule_can_handle_a_result_that_breaks_its_schema(text, result):
    assert on_result(text, result) is True


def test_a_type_test_in_the_given_condition_counts():
    assert on_result("result", "Error", given="type(result) == string") == "Error"


OPTIONAL = {"anyOf": [{"type": "string"}, {"type": "null"}], "default": None}
NODE = {"type": "object", "properties": {"x": OPTIONAL, "next": {"anyOf": [{"$ref": "#"}, {"type": "null"}]}}}
NODE["properties"] |= {"all": {"type": "array", "items": {"$ref": "#"}}, "bad": {"type": "string", "default": None}}


def on_node(text):
    program = cel.lower(cel.check(cel.parse(text), cel.Env({"args": cel.from_schema(NODE, label="t")})))
    return program({"args": {"next": {"next": {}}, "all": [{}, {"x": "a"}]}})


@pytest.mark.parametrize(
    "text",
    [
        "args.x == null && !has(args.x) && !('x' in args)",
        "args.next.next.x == null && !has(args.next.x)",
        "args.all.map(item, item.x) == [null, 'a']",
        "['x'].all(key, args[key] == null)",
        "args.bad == '' || args.x == null",
    ],
)
def test_a_null_default_can_be_read_and_is_not_present(text):
    assert on_node(text) is True


def test_a_null_default_that_breaks_its_schema_is_ignored():
    with pytest.raises(cel.CelError, match="no such key"):
        on_node("args.bad == null")


class Lazy(Mapping):
    def __init__(self, error):
        self.error = error

    def __getitem__(self, key):
        if key == "bad":
            raise self.error
        return {"good": 1}[key]

    def __iter__(self):
        raise SystemExit("a lazy map was iterated")

    __len__ = __iter__


def test_a_lazy_map_is_read_by_key_and_its_errors_are_absorbed():
    facts = Lazy(OSError("down"))
    text = "(facts.bad || has(facts.good)) && !('x' in facts) && ['good'].all(k, k in facts && facts[k] == 1)"
    assert evaluate(text, facts=facts) is True
    with pytest.raises(OSError, match="down"):
        evaluate("facts.bad || false", facts=facts)
    with pytest.raises(KeyboardInterrupt):
        evaluate("facts.bad || facts.good == 1", facts=Lazy(KeyboardInterrupt()))


def test_a_lazy_map_is_not_iterated_for_the_keys_that_python_takes_for_bools():
    class Numbered(Lazy):
        def __getitem__(self, key):
            return "found"

    assert evaluate("1 in seen && seen[0] == 'found'", seen=Numbered(None)) is True


def test_the_size_of_a_lazy_map_is_its_length_alone():
    class Counted(Lazy):
        def __len__(self):
            return 10**9

    env = cel.Env({"state": cel.record({"m": cel.map_of(cel.DYN, cel.DYN)}, label="`state`")})
    program = cel.lower(cel.check(cel.parse("size(state.m) > 1 && [1, 2].all(n, state.m.size() > n)"), env))
    assert program({"state": {"m": Counted(None)}}) is True


def test_a_given_name_hides_the_type_of_that_name():
    assert evaluate("type == 'a' && size(list) == 1 && type(list[0]) == int", type="a", list=[1]) is True


def test_one_program_gives_each_thread_its_own_answer():
    program = cel.compile("(a.gone || true) && l.all(x, x <= l.sum()) && (a.n > 0 || a.gone) ? l.map(x, x + a.n) : []")

    def wrong_answers(n):
        return sum(program({"a": {"n": n}, "l": [n, turn]}) != [2 * n, turn + n] for turn in range(1000))

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(wrong_answers, range(1, 9))) == [0] * 8
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("a", "a"),
        (5.0, "5"),
        (None, "null"),
        ({"k": [True, "é", 0.5]}, '{"k": [true, "é", 0.5]}'),
        (datetime(2030, 1, 2, tzinfo=UTC), "2030-01-02T00:00:00Z"),
        (timedelta(minutes=-1.5), "-90s"),
    ],
)
def test_values_read_plainly_in_messages(value, text):
    assert cel.to_text(value) == text


def outcome(text, **names):
    try:
        return evaluate(text, **names)
    except cel.CelError:
        return "error"


@pytest.mark.parametrize(
    ("folder", "paths", "expected"),
    [
        ("/data", ["/data", "/data/", "/data/x", "//data/./a/../b", "/../data/x"], True),
        ("/data/", ["/data2/x", "/data/../x", "/data/a/../..", "/", "/Data/x"], False),
        ("/data", ["x", "data/x", "~/x", "", "/data/\0", "/data/..\\x", "C:/data"], "error"),
        (".", ["x", "a/../b"], True),
        (".", ["../x", "a/../../x", "file:///x", "FILE:x", "s3://b/x", "$HOME/x", "%APPDATA%/x", " /x"], "error"),
        ("secrets", ["../project/secrets/key"], "error"),
        ("~/.ssh", ["~/../ana/.ssh/id", "~ana/.ssh/id"], "error"),
        ("../shared", ["../shared/x", "a/../../shared"], True),
        ("../shared", ["../other"], False),
        ("../shared", ["x", "../../x"], "error"),
        ("..", ["x", "../x"], True),
        ("/", ["/", "//x", "/.."], True),
        ("/home/ana", ["/home/$USER/x", "/home/ana/$EMPTY/../x", "/home/ana/${X:-..}", "/home/ana/$(x)"], "error"),
        ("/home/ana", ["/home/ana/routes/$id.tsx", "/home/ana/A$1.class", "/home/ana/100%"], True),
        ("/home/ana", ["/srv/routes/$id.tsx"], False),
        (".", ["/x", "~/x", "C:x"], "error"),
        ("~/work", ["~/work/x"], True),
    ],
)
def test_path_within_compares_whole_segments(folder, paths, expected):
    assert [outcome("pathWithin(p, d)", p=path, d=folder) for path in paths] == [expected] * len(paths)


@pytest.mark.parametrize(
    ("urls", "expected"),
    [
        (["https://A.Test/x y?q#f", "http://a.test.:80", "ftp://b.test:pw@a.test", "x://a.test#@b.test"], "a.test"),
        (["http://192.0.2.1/", "http://[::ffff:192.0.2.1]"], "192.0.2.1"),
        (["http://[2001:DB8:0::1]:1/"], "2001:db8::1"),
        (["a.test/x", "//a.test", "http:a.test", "http:///a.test", " http://a.test", "http://a.te\tst"], "error"),
        (["http://a.test\\@b.test", "http://a@b@c.test", "http://%61.test", "http://ａ.test"], "error"),
        (["http://3221225985", "http://0xc0.0.2.1", "http://192.0.2.01", "http://192.513", "http://[1]"], "error"),
    ],
)
def test_url_host_refuses_what_parsers_read_differently(urls, expected):
    assert [outcome("urlHost(u)", u=url) for url in urls] == [expected] * len(urls)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["git status", " git  status -s *.py\n", "'git' \"status\"", "git status 'a; $b'", r"git status a\;b"], True),
        (["git status && rm x", "git status; rm x", "git status | sh", "git status\nrm x", "git status > x"], False),
        (["git status $(rm x)", 'git status "`rm x`"', "git status $X", "git status 'open", "git status &"], False),
        (["git statusx", "git", "", "X=1 git status", "'git status'", "git status #'\nrm x\n'"], False),
        (['"\\git" status', "git\u00a0status"], False),
    ],
)
def test_is_command_takes_one_plain_command(lines, expected):
    assert [outcome("isCommand(c, 'git status')", c=line) for line in lines] == [expected] * len(lines)
