"""What the checker reports, where it points, and where it stays quiet."""

import json

import pytest

from policyengine import cel

TEXT, INTEGER = {"type": "string"}, {"type": "integer"}
NULLABLE = {"type": ["string", "null"]}
DATE = {**TEXT, "format": "date"}


def object_of(required=(), **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


REQUIRED = {
    "amount": {"type": "number"},
    "count": INTEGER,
    "name": TEXT,
    "filePath": TEXT,
    "command": TEXT,
    "url": TEXT,
    "paths": {"type": "array", "items": TEXT},
    "mode": {"type": "string", "enum": ["read", "write"]},
    "modes": {"type": "array", "items": {"enum": ["read", "write"]}},
    "owner": {"type": ["string", "null"]},
    "level": {"anyOf": [{"enum": ["low", "high"]}, {"type": "null"}]},
    "lines": {"type": "array", "items": object_of(["sku"], sku=TEXT, price={"type": "number"}, note=NULLABLE)},
    "tree": {"$ref": "#/$defs/tree"},
    "pay": {
        "oneOf": [
            object_of(["by", "card"], by={"const": "card"}, card=TEXT),
            object_of(["by"], by={"const": "cash"}),
        ]
    },
    "both": {"allOf": [object_of(["left"], left=INTEGER), object_of(["right"], right=TEXT)]},
    "counts": {"type": "object", "additionalProperties": INTEGER},
    "extra": {**object_of(known=INTEGER), "additionalProperties": True},
    "blob": {"type": "object"},
    "anything": {},
    "day": DATE,
    "span": {**TEXT, "format": "duration"},
}
SCHEMA = {
    **object_of(REQUIRED, **REQUIRED, region=TEXT, limit=INTEGER, page=INTEGER, options=object_of(force=INTEGER)),
    "$defs": {"tree": object_of(["label", "children"], label=TEXT, children={"items": {"$ref": "#/$defs/tree"}})},
}
SCHEMA["properties"]["due"] = {"anyOf": [DATE, {"type": "null"}], "default": None}
DEFINITIONS = {"has_region": "has(args.region)", "abroad": "args.region != 'eu'", "units": "math.abs(args.count)"}
DEFINITIONS["chosen"] = "args.options"


def env(schema=SCHEMA, tool="pay"):
    names = {
        "args": cel.from_schema(schema, label=f"`{tool}`", noun="argument", closed=True, filled=["page"]),
        "state": cel.record({"seen": cel.map_of(cel.DYN, cel.DYN), "last": cel.DYN}, ["last"], label="`state`"),
        "result": cel.from_schema(object_of(["id"], id=INTEGER), label="the result"),
        "now": cel.TIMESTAMP,
    }
    constants = {"tool": {"name": tool}, "caps": {"pay": 5}, "blocked": [], "wanted": ["read", "admin"]}
    constants["folders"] = ["/tmp", "C:\temp"]
    definitions = {name: cel.parse(text, name) for name, text in DEFINITIONS.items()}
    return cel.Env(names, constants, definitions, hidden={"approver": "it is visible only in `by`"})


def problems(text, *envs):
    tree = cel.parse(text)
    return cel.merge(cel.check(tree, each, cel.BOOL) for each in envs or [env()])


@pytest.mark.parametrize(
    ("text", "finding", "marked", "hint"),
    [
        ("args.ammount > 1", "error unknown-argument", "ammount", "`amount`"),
        ("args['ammount'] > 1", "error unknown-argument", "'ammount'", "`amount`"),
        ("has(args.regoin) && args.regoin == 'eu'", "error unknown-argument", "regoin", "`region`"),
        ("'regoin' in args", "error unknown-argument", "'regoin'", "`region`"),
        ("false && args.regoin == 'eu'", "error unknown-argument", "regoin", "`region`"),
        ("arg.amount > 1", "error unknown-name", "arg", "`args`"),
        ("amount > 1", "error unknown-name", "amount", "`args.amount`"),
        ("args.name == eu", "error unknown-name", "eu", "'eu'"),
        ("unit > 1", "error unknown-name", "unit", "`units`"),
        ("True", "error unknown-name", "True", "`true`"),
        ("approver.id == 'a'", "error hidden-name", "approver", "only in `by`"),
        ("tool.nme == 'a'", "error unknown-field", "nme", "`name`"),
        ("args.lines.all(l, l.skew == 'a' || true)", "warning unknown-field", "skew", "`sku`"),
        ("args.lines.exists(l, l.skus == 'a')", "error unknown-field", "skus", "`sku`"),
        ("args.tree.children[0].children[1].lable == ''", "error unknown-field", "lable", "`label`"),
        ("args.both.rigth == ''", "error unknown-field", "rigth", "`right`"),
        ("args.extra.knwon == 1", "warning unknown-field", "knwon", "`known`"),
        ("result.ids == 1", "error unknown-field", "ids", "`id`"),
        ("args.name.startswith('a')", "error unknown-function", "startswith", "`startsWith`"),
        ("len(args.name) > 1", "error unknown-function", "len", "size(x)"),
        ("abs(args.count) > 1", "error unknown-function", "abs", "math.abs(x)"),
        ("args.name > 5", "error wrong-type", ">", "convert"),
        ("args.lines > 5", "error wrong-type", ">", "size("),
        ("args.paths.contains('a')", "error wrong-type", "contains", "x in list"),
        ("'a' in args.name", "error wrong-type", "args.name", "contains"),
        ("args.name.length > 1", "error wrong-type", "args.name", ""),
        ("args.paths.sum() > 1", "error wrong-type", "sum", ""),
        ("args.lines['sku'] == 1", "error wrong-type", "args.lines", ""),
        ("args.counts.any + 'a' == ''", "error wrong-type", "+", ""),
        ("now > '2030-01-01'", "error wrong-type", ">", "timestamp("),
        ("args.amount", "error not-boolean", "args.amount", ""),
        ("args.mode == 'read' || 'write'", "error not-boolean", "'write'", ""),
        ("!args.name in state.seen", "error not-boolean", "args.name", "!(a in b)"),
        ("args.count == '5'", "error never-equal", "'5'", "remove the quotes"),
        ("5 != args.name", "error never-equal", "5", "in quotes"),
        ("args.count == 1.5", "error never-equal", "1.5", ""),
        ("args.count == true", "error never-equal", "true", ""),
        ("args.name == ['a']", "error never-equal", "['a']", "`in`"),
        ("args.paths == [1]", "error never-equal", "[1]", ""),
        ("args.name in ['a', 2]", "error never-equal", "2", ""),
        ("args.count in args.paths", "error never-equal", "args.count", ""),
        ("type(args.anything) == 'string'", "error never-equal", "'string'", "remove the quotes"),
        ("args.name == null", "warning never-equal", "null", "has("),
        ("args.mode == 'wrte'", "error not-in-enum", "'wrte'", "`write`"),
        ("args.mode in ['read', 'delete']", "error not-in-enum", "'delete'", "`read`, `write`"),
        ("'Read' in args.modes", "error not-in-enum", "'Read'", "`read`"),
        ("args.level != 'hi'", "error not-in-enum", "'hi'", "`high`"),
        ("args.pay.by == 'cheque'", "error not-in-enum", "'cheque'", "`card`, `cash`"),
        ("(has(args.limit) ? args.mode : 'none') == 'wrte'", "error not-in-enum", "'wrte'", "`write`"),
        ("(has(args.limit) ? args.paths : []).exists(p, p > 1)", "error wrong-type", ">", ""),
        ("type(args.name) == string && args.name > 5", "error wrong-type", ">", ""),
        ("args.name.lowerAscii() == 'Acme'", "warning never-equal", "'Acme'", "same case"),
        ("args.name.upperAscii().contains('drop')", "warning never-equal", "'drop'", "same case"),
        ("urlHost(args.url) == 'https://a.test'", "warning never-equal", "'https://a.test'", "host alone"),
        ("urlHost(args.url) in ['a.test', '*.b.test']", "warning never-equal", "'*.b.test'", "endsWith"),
        ("pathWithin(args.filePath, '/etc/*')", "warning never-equal", "'/etc/*'", "folder"),
        (r"args.name == 'C:\temp\notes.txt'", "warning suspect-text", r"'C:\temp\notes.txt'", "raw string"),
        (r"args.name.contains('CORP\admin')", "warning suspect-text", r"'CORP\admin'", "raw string"),
        (r"args.name in ['a', 'docs\todo.md']", "warning suspect-text", r"'docs\todo.md'", "raw string"),
        ("args.name in folders", "warning suspect-text", "folders", "double quotes"),
        ("isCommand(args.command, 'git push:*')", "warning suspect-text", "'git push:*'", "`git push`"),
        ("['ls', 'git log *'].exists(c, isCommand(args.command, c))", "warning suspect-text", "c", "`git log`"),
        ("isCommand('git status', args.command)", "warning suspect-text", "'git status'", "swap"),
        ("args.name.endsWith('*.env')", "warning suspect-text", "'*.env'", "endsWith('.env')"),
        ("args.name.startsWith('prod-*')", "warning suspect-text", "'prod-*'", "startsWith('prod-')"),
        ("args.name.contains('*secret*')", "warning suspect-text", "'*secret*'", "contains('secret')"),
        ("args.name.contains('DROP|DELETE')", "warning suspect-text", "'DROP|DELETE'", "`matches`"),
        ("args.name.startsWith('^DROP')", "warning suspect-text", "'^DROP'", "`matches`"),
        ("args.filePath == '*.env'", "warning suspect-text", "'*.env'", "endsWith"),
        ("args.name in ['*@a.test']", "warning suspect-text", "'*@a.test'", "endsWith"),
        ("args.name != '${session.user}'", "warning suspect-text", "'${session.user}'", "outside the quotes"),
        ("args.name.matches('/^DROP/')", "warning suspect-text", "'/^DROP/'", "`^DROP`"),
        ("args.name.matches('/drop/i')", "warning suspect-text", "'/drop/i'", "`(?i)drop`"),
        (r"args.name.matches(r'\\d+')", "warning suspect-text", r"r'\\d+'", "one backslash"),
        ("args.name.lowerAscii().matches('^DROP ')", "warning never-equal", "'^DROP '", "same case"),
        ("urlHost(args.url).endsWith('*.a.test')", "warning never-equal", "'*.a.test'", "host alone"),
        ("pathWithin(args.filePath, '$HOME/.ssh')", "error always-fails", "'$HOME/.ssh'", "write the folder out"),
        ("['a', '(b'].exists(p, args.name.matches(p))", "error bad-regex", "p", "RE2"),
        ("timestamp(args.day) > now", "warning bad-timestamp", "args.day", "args.day + 'T00:00:00Z'"),
        ("args.due != null && timestamp(args.due) > now", "warning bad-timestamp", "args.due", "T00:00:00Z"),
        ("now + duration(args.span) > now", "warning bad-duration", "args.span", "matches"),
        ("has(args.due)", "warning has-nullable", "due", "args.due != null"),
        ("!('due' in args) || args.due == ''", "warning has-nullable", "'due'", "args.due != null"),
        ("args.lines.exists(l, has(l.note))", "warning has-nullable", "note", "l.note != null"),
        ("size(args.due) > 1", "warning unguarded-null", "due", "!= null"),
        ("args.name in []", "error empty-list", "[]", ""),
        ("args.name in blocked", "warning empty-list", "blocked", ""),
        ("args.name.matches('(?=a)')", "error bad-regex", "'(?=a)'", "RE2"),
        (r"args.name.matches('\bdrop')", "error bad-regex", r"'\bdrop'", "raw string"),
        ("now + duration('7d') > now", "error bad-duration", "'7d'", "168h"),
        ("now > timestamp('2030-01-01')", "error bad-timestamp", "'2030-01-01'", "T09:00:00Z"),
        ("now > timestamp('2030-02-30T00:00:00Z')", "error bad-timestamp", "'2030-02-30T00:00:00Z'", ""),
        ("now.getHours('Mars/Olympus') > 9", "error bad-timestamp", "'Mars/Olympus'", "IANA"),
        ("args.count > 1 / 0", "error always-fails", "1 / 0", ""),
        ("isCommand(args.command, 'ls | wc')", "error always-fails", "'ls | wc'", ""),
        ("args.region != 'eu'", "warning unguarded-optional", "region", "has(args.region)"),
        ("has(args.region) || args.region == 'eu'", "warning unguarded-optional", "region", ""),
        ("has(args.limit) && args.region == 'eu'", "warning unguarded-optional", "region", ""),
        ("(has(args.limit) || args.count > 1) && args.limit > 1", "warning unguarded-optional", "limit", ""),
        ("has(args.limit) ? true : args.limit > 1", "warning unguarded-optional", "limit", ""),
        ("has(args.options.force)", "warning unguarded-optional", "options", "has(args.options)"),
        ("args.lines.exists(l, l.price > 1)", "warning unguarded-optional", "price", "has(l.price)"),
        ("args.pay.card == ''", "warning unguarded-optional", "card", ""),
        ("state.last == 1", "warning unguarded-optional", "last", "has(state.last)"),
        ("size(args.owner) > 1", "warning unguarded-null", "owner", "!= null"),
        ("has(args.owner) && args.owner > 'a'", "warning unguarded-null", "owner", ""),
        ("args.filePath.startsWith('/data')", "warning unsafe-prefix", "startsWith", "pathWithin"),
        ("args.paths.all(p, p.lowerAscii().startsWith('a'))", "warning unsafe-prefix", "startsWith", "pathWithin"),
        ("args.command.startsWith('git')", "warning unsafe-prefix", "startsWith", "isCommand"),
        ("args.url.startsWith('https://example.com')", "warning unsafe-prefix", "startsWith", "urlHost"),
    ],
)
def test_a_mistake_is_reported_once_at_its_place_with_a_fix(text, finding, marked, hint):
    (problem,) = problems(text)
    assert f"{problem.severity} {problem.code}" == finding
    assert text[problem.start : problem.end] == marked
    assert hint in problem.hint
    assert problem.code in cel.CODES


@pytest.mark.parametrize(
    "text",
    [
        "args.amount > 100 && args.count == 5.0 && args.amount == 1.5 && units < 3u",
        "has(args.region) && args.region != 'eu'",
        "args.region != 'eu' && has(args.region)",
        "!has(args.region) || args.region != 'eu'",
        "args.region != 'eu' || !('region' in args)",
        "has(args.limit) == true && args.limit > 1",
        "has(args.limit) == false || args.limit > 1",
        "!(!has(args.limit) || !has(args.region)) && args.limit > size(args.region)",
        "(has(args.limit) ? args['limit'] : 10) > 5",
        "(has(args.limit) ? args.count > 1 : false) && args.limit > 1",
        "has_region && abroad",
        "has(args.options) && has(args.options.force) && args.options.force > 1",
        "args.page > 1",
        "args.due == null || timestamp(args.day + 'T00:00:00Z') > now",
        "has(args.due) && args.due == ''",
        "has(args.due) && args.due == null",
        "has(args.due) ? args.due != null : false",
        "args.lines.exists(l, has(l.note) && type(l.note) == string)",
        r"args.name in [r'C:\temp', 'C:\\temp', 'one\ntwo', 'Q:\n', 'a\tb'] || args.name.contains('\r\nBcc:')",
        "args.name.contains('SELECT *') || args.name.endsWith(':*') || args.name.startsWith('*.') || args.name == '*'",
        "args.name.contains('**bold**') || args.name.contains('${') || args.name == '*.py' || args.name.endsWith('$')",
        "args.command.contains('curl|sh') || args.command.contains('${IFS}') || args.name.matches('/etc/|/api/v1/')",
        "args.owner != null && size(args.owner) > 1",
        "null == args.owner || args.owner.endsWith('a')",
        "type(args.owner) == string && args.owner.endsWith('a')",
        "args.owner == 'ana' || args.level == null || args.level in ['low', null]",
        "args.lines.all(l, !has(l.price) || l.price > 1)",
        "args.lines.filter(l, has(l.price)).map(k, k.price).sum() > 1",
        "args.lines.map(l, has(l.price), l.price).sum() > 1",
        "args.counts.all(key, value, key != '' && value > 1)",
        "args.blob.a.b[0] > 1 && args.anything.c.startsWith('x') && args.extra.other == 1",
        "args.name in state.seen && state.seen[args.name].stock < 5",
        "type(result) == string && result.startsWith('Error')",
        "args.mode in wanted",
        "(has(args.limit) ? args.mode : 'none') == 'none'",
        "((has(args.limit) ? args.lines : []) + []).exists(l, l.sku == 'a')",
        "!(args.owner in [null, 'ana']) && args.owner.endsWith('a')",
        "args.paths.exists(p, type(p) == string ? p == 'a' : p.path == 'a')",
        "type(args.name) in [int, double] && caps.pay < args.name",
        "args.filePath.startsWith('/') || args.filePath.startsWith('~')",
        "urlHost(args.url) in ['a.test', '2001:db8::1', '192.0.2.1'] && urlHost(args.url).endsWith('.test')",
        "double(state.seen.a) / 2 > state.seen.a / 2.0 + int(state.seen.a) / 2 + state.seen.a / args.amount",
        "args.count / 2 > args.anything / 2 + result.id / 2",
        "args.name.startsWith('a') && args.url.startsWith('https://') && args.url.startsWith('https://a.test/')",
        "args.tree.children.all(args, args.label != '')",
        "math.floor(args.amount) > 1 && dyn(args.name) > 5",
    ],
)
def test_a_sound_condition_has_no_findings(text):
    assert problems(text) == []


@pytest.mark.parametrize("only", [{"type": "array"}, {"type": ["string", "null"]}, INTEGER])
def test_an_argument_read_by_a_computed_key_is_not_taken_for_the_tools_other_arguments(only):
    text = "['source', 'target'].exists(key, key in args && !pathWithin(args[key], '/data'))"
    assert problems(text, env(object_of(other=only))) == []


def test_an_unguarded_read_in_a_variable_is_reported_where_it_is_written():
    (problem,) = problems("abroad && abroad")
    assert (problem.origin, problem.code, problem.start) == ("abroad", "unguarded-optional", len("args."))


def test_a_given_condition_guards_the_expression_that_follows_it():
    assert cel.merge([cel.check(cel.parse("args.region"), env(), given=cel.parse("has_region"))]) == []


@pytest.mark.parametrize(
    ("text", "messages"),
    [
        ("has(args.size) && args.size > 1", []),
        ("args.size > 1 && tool.name == 'put'", []),
        ("(has(args.size) ? args.size : args.count) > 1", []),
        ("tool.name in caps && args.count > caps[tool.name]", []),
        ("args.mode == 'append'", []),
        ("args.mode == 'erase'", ["`args.mode` is never `erase`"]),
        ("tool.name == 'pay' && args.mode == 'append'", ["`args.mode` is never `append`"]),
        ("args.size > 1", ["`pay` has no argument `size`"]),
        ("has(args.weight)", ["`pay` has no argument `weight`"]),
    ],
)
def test_over_several_tools_a_test_need_make_sense_for_only_one(text, messages):
    other = env(object_of(["size", "mode"], size=INTEGER, mode={"enum": ["append"]}), "put")
    assert [problem.message for problem in problems(text, env(), other)] == messages


def test_a_tools_own_problems_leave_out_those_that_another_tool_could_clear():
    assert cel.check(cel.parse("has(args.size) || args.mode == 'append'"), env()).problems == []


@pytest.mark.parametrize(
    ("text", "constant"),
    [
        ("tool.name == 'pay'", True),
        ("['p', 'q'].exists(prefix, tool.name.startsWith(prefix))", True),
        ("args.count > 1 && has(args.size)", False),
        ("has(args.count) && has(args.page) && has(args.both.left)", True),
        ("caps[tool.name] * 2", 10),
        ("has(args.region)", cel.NOT_CONSTANT),
        ("has(args.both.undeclared)", cel.NOT_CONSTANT),
        ("has(args.options.force)", cel.NOT_CONSTANT),
        ("has(result.id)", cel.NOT_CONSTANT),
        ("1 / 0 == 1 && true", cel.NOT_CONSTANT),
    ],
)
def test_only_what_is_certain_is_folded(text, constant):
    assert cel.check(cel.parse(text), env()).constant is constant


def test_reads_name_what_was_touched_even_if_it_was_folded_away():
    checked = cel.check(cel.parse("tool.name == 'x' && units > size(state) || has(args.both.left)"), env())
    assert checked.reads == {"tool", "tool.name", "units", "args", "args.count", "args.both", "state", "state.*"}


@pytest.mark.parametrize(
    ("text", "objects"),
    [
        ("args.count > 1 && size(args.blob) > 1 && args.name in args.paths && result.id > 1", []),
        ("has(args.options.force)", ["options"]),
        ("'force' in args['options']", ["options"]),
        ("args.counts[args.name] > 1", ["counts"]),
        ("args.tree.children[0].label == ''", ["tree", "tree.children.*"]),
        ("args.lines.filter(l, true).exists(i, l, l.sku == '')", ["lines.*"]),
        ("args.blob.all(key, value, value.a.b > 1)", ["blob.*", "blob.*.a"]),
        ("(args.lines + [args.pay]).map(l, {'k': l}).exists(m, has(m.k.card))", ["lines.*", "pay"]),
        ("(args.count > 1 ? args.extra : dyn(args.blob)).known == 1", ["blob", "extra"]),
        ("args.paths.exists(p, chosen.force == 1)", ["options"]),
    ],
)
def test_objects_are_the_nested_arguments_whose_fields_are_read(text, objects):
    assert sorted(".".join(path) for path in cel.check(cel.parse(text), env()).objects) == objects


def test_a_schema_too_layered_to_read_is_not_taken_to_be_closed():
    schema = object_of(force=INTEGER)
    for _ in range(40):
        schema = {"allOf": [schema]}
    assert cel.lower(cel.check(cel.parse("has(args.force)"), env(schema)))({"args": {"force": 1}}) is True


def test_every_argument_of_the_real_catalogs_checks_and_every_misspelling_is_caught(data):
    seen = 0
    for path in (data / "catalogs").glob("*.json"):
        for tool in json.loads(path.read_text("utf-8"))["tools"]:
            scope = env(tool["inputSchema"])
            for name in tool["inputSchema"].get("properties", {}):
                assert problems(f"'{name}' in args && type(args['{name}']) != bytes", scope) == []
                assert [problem.code for problem in problems(f"args['{name}q'] == 1", scope)] == ["unknown-argument"]
                seen += 1
    assert seen > 500
