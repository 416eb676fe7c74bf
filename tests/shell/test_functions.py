import subprocess
import sys
from pathlib import Path

import pytest

from policyengine import cel
from policyengine.authoring.lint import lint
from tests.shell.differential import compare

CODING = Path(__file__).parents[2] / "policies/coding"


def commands(line):
    return cel.compile("commands(line)")({"line": line})


def findings(expression):
    env = cel.Env({"line": cel.from_schema({"type": "string"}, label="line")})
    return cel.merge([cel.check(cel.parse(expression), env)])


@pytest.mark.parametrize(
    ("line", "programs"),
    [
        ("a | b && (c; { d; }) &\ne", "a b c d e"),
        ('a "$(b `c`)" <(d)', "c b d a"),
        ("if a; then b; else c; fi; while d; do e; done; case x in y) f;; *) g;; esac", "a b c d e f g"),
        ("sudo -u root env A=1 timeout -s KILL 5 /bin/r'm' x", "sudo env timeout rm"),
        ("bash -euo pipefail -c 'a; eval \"b | c\"'", "bash a eval b c"),
        ("find . -exec a {} + -execdir b {} ';' | xargs -0 -n1 c", "find a b xargs c"),
        ("time uv run --frozen a", "time uv a"),
        ("cat <<E | a\n`b`\nE\nc", "b cat a c"),
        ("cat <<'E'\n$(a)\nE", "cat"),
        ('command -v a; "$HOME/bin/b" é # c', "command b"),
        ("r\\\nm x", "rm"),
    ],
)
def test_every_command_is_listed(line, programs):
    assert [command["program"] for command in commands(line)] == programs.split()


@pytest.mark.parametrize(
    "line",
    [
        *("$x", "r? x", "$(a) b", "a | sh", "bash <(a)", "source /dev/stdin", 'sh -c "$x"', "a 'b", "f() { a; }"),
        *("a ${x:-`b`}", "a ${x#$(b)}", "a `b \\`c\\``", "a\n\\b", "a $((x))", "[[ $x -eq 1 ]]", "read 'a[$(b)]'"),
        *("BASH_ENV=x a", "env -S 'a b'", "sudo -s", "xargs env", "xargs -I% sh -c %", "find $x", "alias a=b", "a\0"),
        *("find . -name -exec -o -exec a ';'", "sh -c 'a &>f b'", "a >&'$(b)'", "[ a || b ]", "coproc a"),
    ],
)
def test_a_line_that_may_hide_a_command_is_an_error(line):
    assert cel.compile("parses(line)")({"line": line}) is False
    with pytest.raises(cel.CelError, match="cannot tell what this line runs"):
        commands(line)


def test_a_command_has_its_flags_operands_and_redirects():
    assert commands("a | A=1 git push >out -uf 2>&1 --repo=x 'my origin' <in -- -b")[1] == {
        "program": "git",
        "flags": ["-uf", "-u", "-f", "--repo"],
        "operands": ["push", "my origin", "-b"],
        "redirects_in": ["in"],
        "redirects_out": ["out"],
        "words": ["git", "push", "-uf", "--repo=x", "my origin", "--", "-b"],
        "expansions": [],
        "assignments": ["A=1"],
        "piped": True,
    }


def test_a_redirect_belongs_to_the_last_command_of_a_chain_and_to_all_of_a_group():
    assert [each["redirects_out"] for each in commands("a && b >x; { c; d; } >y; >z")] == [
        [],
        ["x"],
        ["y"],
        ["y"],
        ["z"],
    ]


@pytest.mark.parametrize(
    ("line", "absent"),
    [
        ("a $x", "flags operands"),
        ("a b$x", "flags operands"),
        ("a *.py", "flags operands"),
        ("a {-f,b}", "flags operands"),
        ("xargs a", "flags operands"),
        ('a "b$x"', "operands"),
        ("a src/*.py ~/b", "operands"),
        ("a -- $x", "operands"),
        ("a <$x >~/y", "redirects_in redirects_out"),
        ("a --b=\"$x\" '*' \\$x {} HEAD~1", ""),
        ("a \"$(cat <<'E'\ntext\nE\n)\"", ""),
    ],
)
def test_the_fields_that_an_expansion_affects_are_absent(line, absent):
    assert {"flags", "operands", "redirects_in", "redirects_out"} - commands(line)[-1].keys() == set(absent.split())


@pytest.mark.parametrize("unit", ["$(", "( ", "env ", "eval ", "a|", "a=(", "<", ")", "a; b; "])
def test_a_huge_or_deeply_nested_line_is_refused(unit):
    assert cel.compile("parses(line)")({"line": unit * 20_000}) is False


def test_a_long_chain_is_read_whole():
    assert len(commands("a && " * 5000 + "a")) == 5001


def test_a_line_is_charged_before_it_is_read():
    with pytest.raises(cel.CelError, match="steps"):
        commands("a" * 1_000_000)


def test_the_checker_knows_a_commands_fields():
    (unguarded,) = findings("commands(line).exists(c, 'x' in c.operands)")
    assert "`!has(c.operands) || ...`" in unguarded.hint
    assert findings("commands(line).exists(c, !has(c.operands) || 'x' in c.operands)") == []
    assert [each.hint for each in findings("commands(line).exists(c, c.progam == 'x')")] == ["did you mean `program`?"]


def test_without_the_extra_a_policy_that_needs_it_does_not_load(monkeypatch):
    monkeypatch.setitem(sys.modules, "tree_sitter_bash", None)
    assert any("needs the `shell` extra" in str(each) and each.severity == "error" for each in lint(CODING))
    assert findings("pathMatches(line, '**/x')") == []


def test_the_parser_is_imported_only_when_it_is_used():
    code = "import sys; from policyengine import cel; cel.compile('pathMatches(p, \"**\")')({'p': 'a'});"
    subprocess.run([sys.executable, "-c", f"{code} assert 'tree_sitter' not in sys.modules"], check=True)


def test_every_program_that_real_bash_runs_is_listed():
    counts, missed = compare(200, seed=0)
    assert missed == []
    assert counts["known"] > 80 and counts["programs"] > 150


@pytest.mark.parametrize(
    ("path", "glob", "expected"),
    [
        (".env", "**/.env*", True),
        ("/a/b/.env.local", "**/.env*", True),
        ("/a/.env/b", "**/.env*", False),
        ("/a/b.env", "**/.env*", False),
        ("/a/x/..//./b/", "/a/b", True),
        ("/a", "/a/**", True),
        ("/a/b/c", "/a/*", False),
        ("~/.ssh/a\nb", "~/.ssh/*", True),
        ("src/é1.c", "src/?[0-9].[!h]", True),
        ("a/(b)+", "a/(b)+", True),
        ("/" + "a/" * 2000, "/" + "**/a*/" * 20 + "b", False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_glob_matches_by_segments(path, glob, expected):
    assert cel.compile("pathMatches(path, glob)")({"path": path, "glob": glob}) is expected
    assert cel.compile(f"pathMatches(path, '{glob}')")({"path": path}) is expected


@pytest.mark.parametrize(
    ("path", "glob"), [("../etc/x", "/etc/*"), ("/app/src/x", "src/*"), ("", "**"), ("a\\b", "**")]
)
def test_a_path_that_a_glob_cannot_judge_is_an_error(path, glob):
    with pytest.raises(cel.CelError):
        cel.compile("pathMatches(path, glob)")({"path": path, "glob": glob})


@pytest.mark.parametrize(
    ("glob", "code"), [("*.pem", "suspect-text"), ("**/*.{a,b}", "suspect-text"), ("**/[z-a]", "always-fails")]
)
def test_a_glob_that_would_not_match_is_reported(glob, code):
    assert [each.code for each in findings(f"pathMatches(line, '{glob}')")] == [code]
