"""Searches, globs and links under `policies/coding`. Each line is also run, to see what it really prints."""

import json
import os
import subprocess
from contextlib import suppress

import pytest

from policyengine.integrations.hook.paths import MAX_ENTRIES
from tests.hook.kit import Machine, refusal

SECRET = "not-a-real-secret"
LEAKING = [
    "grep -r API_KEY .",
    "grep -rin api_key",
    "grep -r '' .",
    "grep -rv nothing certs",
    "grep -rE '^(TODO|API_KEY)=' .",
    "grep -rE '(TODO)?=not' .",
    "grep -rE 'API_KEYS?' .",
    r"grep -r 'TODO\|API' .",
    "grep -r -e TODO -e API_KEY .",
    "grep -d recurse API_KEY .",
    "grep -r --exclude='*.md' --include='*.py' API_KEY .",
    "grep -R API_KEY docs",
    "cd src && grep -r API_KEY ..",
    "cd src && ls && cd - && grep -r API_KEY .",
    "cd src && cd && grep -r API_KEY .",
    "cd src && ls & grep -r API_KEY .",
    "test -f missing && cd src; grep -r API_KEY .",
    "cd src | grep -r API_KEY .",
    "bash -c 'grep -r API_KEY \"$PWD\"'",
    "rg API_KEY",
    "rg -uuu API_KEY --glob '!certs'",
    "rg -g '*' -g '!certs' API_KEY",
    "rg --no-ignore-parent --passthru TODO",
    "rg API_KEY build",
    "rg API_KEY -g '!certs/*' -g '*.pem'",
    "rg -L API_KEY docs",
    "git grep API_KEY",
    "git -C certs grep API_KEY",
    "git ls-files | xargs grep API_KEY",
    "git diff --no-index src certs",
    "diff -rN src certs",
    "find . -type f | xargs cat",
    r"find . -type f -exec grep API_KEY {} \;",
    "find . -name '*.py' -o -size 1 | xargs grep API_KEY",
    "grep -rl API_KEY . | xargs head",
    "for f in certs/*; do cat $f; done",
    "find certs -type f | while read f; do git diff --no-index /dev/null $f; done",
    "tar cf - certs",
    "cd certs && ls | xargs cat",
    "cat certs/*",
    "grep API_KEY certs/*",
    "cat docs/notes.txt",
    "head < docs/notes.txt",
    "cat docs/*.txt",
    "cd docs && sort notes.txt",
    "cat vault/config",
    "echo certs/* | xargs cat",
    "grep -rL nothing certs | xargs cat",
    "grep -rc nothing certs | cut -d: -f1 | xargs cat",
    "ls -d c*/ | xargs grep -r API_KEY",
    "find . -name certs | xargs grep -r API_KEY",
    "find ~/project -path '*/certs/*' -exec cat {} +",
    "find . -path './src/*' -prune -o -type f -print | xargs cat",
    "find certs -type f -printf '%p\\n' | xargs cat",
    "git -C ~/project grep API_KEY",
    "git status --short | cut -c4- | xargs cat",
    "git grep -v nothing",
    "rg -t py -g '*.pe*' API_KEY",
    "rg -t py -t all --passthru nothing certs/*",
    "grep -r --include='*.py' --include='[^a]*' API_KEY .",
    r"grep -rE 'AX{0,2}PI[_|]KEY(zzz|yyy)?=' .",
    r"grep -rP '\x41PI_KEY' .",
    "tar chf - docs",
    "ls -d c*/ | xargs grep -rl API_KEY | xargs cat",
    "grep --binary -r API_KEY certs",
    "grep -v [cd]*/*",
]
EVERYDAY = [
    "grep -rn TODO .",
    r"grep -rniE '^(import|from) |\bdef \w+' .",
    "grep -rn API_KEY src",
    "grep -rl API_KEY .",
    "grep -rn API_KEY . --include='*.py'",
    "grep -rn API_KEY . --exclude=.env --exclude-dir=certs --exclude-dir=build --exclude-dir=.git",
    "cd src && grep -rn API_KEY .",
    "cd src; grep -rn API_KEY . 2>&1 | head",
    "ls && cd src && grep -rn API_KEY .",
    "grep -r API_KEY docs",
    "rg TODO -uuu",
    "rg API_KEY -g '*.{py,md}'",
    "rg API_KEY --hidden -g '!certs'",
    "rg --files | head",
    "git grep API_KEY -- '*.py'",
    "git ls-files | xargs wc -l",
    "git ls-files | xargs grep TODO",
    "find . -name '*.py' -not -path './build/*' | xargs cat",
    r"find . \( -name '*.py' -o -name '*.md' \) -exec grep API_KEY {} +",
    "find . -type f | xargs grep TODO",
    "find . -type f | head; cat src/app.py",
    "ls -l certs/* docs/notes.txt",
    "cat src/* docs/readme.md",
    "tar cf - src",
    "ls . certs && git log $BRANCH",
    "grep -rn API_KEY . --include=*.{py,md}",
    "grep -rn API_KEY . --exclude-dir={certs,build,.git} --exclude=.env",
    "grep -rn API_KEY . --exclude='*.pem' --exclude='*.key' --exclude=.env --include='*.py' --exclude-dir=.git",
    r"grep -rn -e 'api_key' -e 'not\.found' -e '=>' -e '[Hh]ello' .",
    "rg -t py API_KEY",
    "rg -v nothing -g '*.py'",
    "git grep -v nothing src",
    "find . -maxdepth 1 -name '*.[mp][dy]' | xargs cat",
    "find . -type f -path './src/*' -exec cat {} +",
    r"find . \( -name '.?*' -o -name certs -o -name build \) -prune -o -type f -print | xargs cat",
    "tar cf - docs",
]

RENAMING = [
    "find . -name README.md | xargs dirname | xargs grep -r API_KEY",
    "git ls-files src | xargs -n1 dirname | xargs dirname | sort -u | xargs grep -r API_KEY",
    r"find . -name README.md -exec dirname {} \; | xargs grep -r API_KEY",
    "find README.md -printf '%h\\n' | xargs grep -r API_KEY",
    "git clean -ndX | sed 's/Would remove //' | xargs head",
    "git clean -ndX | xargs head",
    "cat .gitignore | xargs head",
    "grep env .gitignore | xargs head",
    "sort < .gitignore | xargs head",
    "xargs head < .gitignore",
    "xargs -a .gitignore timeout 5 head",
    "xargs head <<< .env",
    "(cat .gitignore; ls src) | xargs head",
    "echo $(cat .gitignore) | xargs head",
    "echo src | xargs -I{} grep -r API_KEY {}/..",
    "echo src.py | grep -o '[.]' | xargs grep -r API_KEY",
    "echo xenv | tr x . | xargs cat",
]
PASSING_NAMES = [
    "git ls-files src | sort -u | grep -v test | head -n 5 | xargs cat",
    r"find src -type f | tr '\n' '\0' | xargs -0 -I{} cat {} | cut -c1-80",
    "cat README.md | head -1; cd src && ls | xargs cat",
    "git diff --name-only | xargs grep -n TODO",
    "cat README.md; find src docs -name '*.py' -exec cat {} +",
    "grep -rl TODO src | xargs grep -l import | xargs head",
    "git ls-files src | xargs dirname | xargs ls",
]
ONLY_TEXT = [
    "grep -rn credentials src --include=*.py",
    "rg -n credentials -g '*.py'",
    "rg -t ts event.key",
    "rg -n -C 3 props.key src",
    "git grep -n credentials",
    "git commit -am 'chore: ignore config/secrets.yaml'",
    "git commit -m '/health returns 200'",
    "git checkout -b fix/credentials && git push -u origin fix/credentials",
    "git log --grep=credentials",
    "gh pr create --title 'Ignore config/secrets.yaml' --body '/health is unchanged'",
    "pytest -k credentials",
    "python -m pytest tests/credentials",
    "curl -s localhost:3000/api | jq -e '.key'",
    "yq .tls.key values.yaml",
    "sed -i -e 's/event.keyCode/event.key/' src/app.py",
    "sed -i -e '/^import/d' src/app.py",
]
ALSO_A_FILE = [
    "grep -e a.key a.key",
    "grep --regexp=a.key a.key",
    "grep -f a.key src",
    "grep -r x --include a.key src",
    "grep --binary x a.key",
    "grep a.key README.md && cat a.key",
    "git commit -m a.key a.key",
    "git commit -- -m a.key",
    "git merge -F certs/server.pem main",
    "git checkout main -- a.key",
    "git show main:credentials",
    "jq -e . .key",
    "jq -ef .key",
    "yq .env",
    "sed -e 1rconfig/secrets.yaml README.md",
    "sed -e p s/a/a.key/",
    "pytest -k x a.key",
]


@pytest.fixture(scope="module")
def coding(tmp_path_factory):
    """A repository that ignores `.env` and `build`, and has one committed key."""
    with Machine(tmp_path_factory.mktemp("home")) as machine:
        machine.use_coding_policy()
        project = machine.project
        secrets = [".env", "certs/server.pem", "build/test.key", "../.ssh/config", "../shared/settings"]
        files = dict.fromkeys(secrets, f"API_KEY={SECRET}\n")
        files |= {"src/app.py": "import os  # TODO: API_KEY\n", "README.md": "Hello\n", ".gitignore": ".env\nbuild/\n"}
        for name, text in files.items():
            (project / name).parent.mkdir(exist_ok=True)
            (project / name).write_text(text)
        (project / "docs").mkdir()
        with suppress(OSError):  # macOS refuses a name that is not UTF-8
            (project / os.fsdecode(b"caf\xe9.txt")).write_text("Hello\n")
        links = {"docs/notes.txt": "../.env", "docs/readme.md": "../README.md", "vault": "../.ssh", "out": "../shared"}
        for name, target in links.items():
            (project / name).symlink_to(target)
        output(machine, "git init -q && git add certs src")
        yield machine


def output(machine, line, programs=""):
    environment = {"HOME": str(machine.home), "PATH": f"{os.defpath}:{programs}"}
    options = {"cwd": machine.project, "env": environment, "stdin": subprocess.DEVNULL, "capture_output": True}
    return subprocess.run(["bash", "-c", line], **options).stdout.decode(errors="replace")


@pytest.fixture
def ripgrep_folder(node_modules):
    return next(node_modules.glob("@openai/*/vendor/*/*/rg")).parent


@pytest.mark.parametrize("line", LEAKING)
def test_a_line_that_would_print_a_secret_is_denied(coding, ripgrep_folder, line):
    assert SECRET in output(coding, line, ripgrep_folder)
    assert "(deny.secret-file): This call would also read" in refusal(coding.shell(line))
    assert coding.log("decision")[-1]["effect"] == "deny"


@pytest.mark.parametrize("line", EVERYDAY)
def test_a_search_that_prints_no_secret_passes(coding, ripgrep_folder, line):
    printed = output(coding, line, ripgrep_folder)
    assert SECRET not in printed
    assert printed or line == "grep -r API_KEY docs"
    assert coding.shell(line) == {}


@pytest.mark.parametrize("line", RENAMING)
def test_reading_files_whose_names_cannot_be_listed_is_asked_about(coding, line):
    assert SECRET in output(coding, line)
    assert "whose names another command makes up" in refusal(coding.shell(line))


@pytest.mark.parametrize("line", PASSING_NAMES)
def test_names_may_be_sorted_and_filtered_on_their_way(coding, line):
    assert coding.shell(line) == {}


@pytest.mark.parametrize("line", ONLY_TEXT)
def test_a_pattern_a_message_or_a_branch_is_not_taken_for_a_file(coding, line):
    assert coding.shell(line) == {}


@pytest.mark.parametrize("line", ALSO_A_FILE)
def test_a_word_that_may_also_be_a_file_is_judged_as_one(coding, line):
    assert "names a file that may hold secrets" in refusal(coding.shell(line))


def test_an_ignored_path_counts_in_a_relative_folder_since_ripgrep_13_searches_it(machine):
    machine.use_coding_policy()
    output(machine, "git init -q; mkdir config; echo password | tee config/secrets.yaml config/a.key")
    (machine.project / ".gitignore").write_text("config/secrets.yaml\n*.key\n")
    reason = refusal(machine.shell("rg password config"))
    assert "secrets.yaml" in reason
    assert "a.key" not in reason
    for line in ("rg password", "cd config && rg password .", f"rg password {machine.project}/config"):
        assert machine.shell(line) == {}


@pytest.mark.parametrize(
    ("client", "args", "named"),
    [
        ("claude-code", {"pattern": "API_KEY"}, "server.pem"),
        ("claude-code", {"pattern": "API_KEY", "glob": "* !*.pem !*.key"}, ".env"),
        ("claude-code", {"pattern": "API_KEY", "path": "build"}, "test.key"),
        ("claude-code", {"pattern": "API_KEY", "glob": "!*.pem"}, None),
        ("claude-code", {"pattern": "API_KEY", "output_mode": "files_with_matches"}, None),
        ("claude-code", {"pattern": "TODO"}, None),
        ("claude-code", {"pattern": "API_KEY", "type": "py"}, None),
        ("claude-code", {"pattern": "(?i)todo"}, None),
        ("gemini", {"pattern": "API_KEY"}, "server.pem"),
        ("gemini", {"pattern": "(?<name>API_KEY)"}, ".env"),
        ("gemini", {"pattern": "API_KEY", "include_pattern": "*.py"}, None),
        ("gemini", {"pattern": "TODO"}, None),
    ],
)
def test_a_clients_own_search_is_judged_by_the_files_that_it_would_show(coding, client, args, named):
    if client == "gemini":
        reply = coding.before("grep_search", args, client)
    else:
        reply = coding.before("Grep", {"output_mode": "content"} | args)
    assert named in refusal(reply) if named else reply == {}


def test_reading_a_folder_whole_is_judged_by_its_files(coding):
    assert "server.pem" in refusal(coding.before("read_many_files", {"include": ["c*/**"]}, "gemini"))
    assert coding.before("read_many_files", {"include": ["src"]}, "gemini") == {}


def test_a_link_is_judged_by_its_own_name_too(coding):
    (coding.project / ".env.local").symlink_to("../shared/settings")
    assert "deny.secret-file" in refusal(coding.before("Read", {"file_path": ".env.local"}))
    (coding.project / ".env.local").unlink()


@pytest.mark.parametrize(
    "line", ["echo x > docs/notes.txt", "cp README.md out", "rm -r out/", "sed -i s/a/b/ out/*", "cd out && touch x"]
)
def test_a_change_through_a_link_is_judged_by_where_it_leads(coding, line):
    assert "A symbolic link leads this call to change" in refusal(coding.shell(line))


@pytest.mark.parametrize(
    "line",
    ["rm out docs/notes.txt", "ln -sf readme.md docs/notes.txt", "echo x >> docs/readme.md", "echo x > /dev/stderr"],
)
def test_a_link_itself_and_a_harmless_target_can_be_changed(coding, line):
    assert coding.shell(line) == {}


def test_staging_a_secrets_file_that_is_not_named_is_denied(coding):
    assert "test.key" in refusal(coding.shell("git add -f build"))
    assert coding.shell("git add -A && git diff --cached --stat") == {}
    (coding.project / ".env.local").write_text(SECRET)
    replies = [coding.shell(line) for line in ("cd src && git add -A", "git add docs 'src/[id].py'", "git add -u")]
    (coding.project / ".env.local").unlink()
    assert ".env.local" in refusal(replies[0])
    assert replies[1:] == [{}, {}]


def test_listing_what_find_would_pass_on_changes_nothing(coding):
    coding.shell("find . -name README.md -print -delete | xargs cat")
    coding.shell("find . -name README.md -fprint listed -exec touch ran ';' | xargs cat")
    assert [(coding.project / name).exists() for name in ("README.md", "listed", "ran")] == [True, False, False]


def test_a_virtual_environment_may_link_to_an_interpreter_in_the_home_folder(coding):
    interpreter = coding.home / ".local/share/uv/python/cpython/bin/python"
    interpreter.parent.mkdir(parents=True)
    interpreter.touch()
    (coding.project / "build/python").symlink_to(interpreter)
    assert coding.shell("uv pip install --python build/python httpx") == {}


def test_a_workspace_that_was_opened_through_a_link_can_be_named_by_that_link(coding):
    link = coding.home / "shortcut"
    link.symlink_to(coding.project)

    def shell(line):
        event = {"session_id": "s", "cwd": str(link), "hook_event_name": "PreToolUse", "tool_name": "Bash"}
        text = json.dumps(event | {"tool_input": {"command": line}})
        words = ("-m", "policyengine_hook", "claude-code", "--config", coding.config)
        return refusal(json.loads(coding.python(*words, input=text, CLAUDE_PROJECT_DIR=str(link)).stdout or "{}"))

    assert shell(f"cd {link} && npm test > {link}/log") == ""
    assert "outside the workspace" in shell(f"touch {link}/../x")
    assert "A symbolic link leads" in shell(f"touch {link}/out/x")


def test_checking_out_a_folder_is_asked_about_but_not_a_branch(coding):
    assert "discards work" in refusal(coding.shell("git checkout src"))
    assert coding.shell("git checkout main") == {}


def test_a_call_that_covers_too_many_files_is_denied(coding):
    assert f"over {MAX_ENTRIES:,} files" in refusal(coding.shell("cat " + "*/../" * 12 + "x"))
