"""Self-protection. These calls are only judged: nothing runs them."""

import subprocess

import pytest

from tests.hook.kit import Machine, refusal

REFUSED = [
    "echo x > ../rules/policy.yaml",
    "echo x >> ~/rules/new.yaml",
    'echo x > "$HOME/.claude/settings.json"',
    "echo {} | tee .claude/settings.local.json",
    "sed -i s/a/b/ ../rules/policy.yaml",
    "cd ../rules && rm policy.yaml",
    "cd .. && mv rules old",
    "cd && echo x > rules/policy.yaml",
    "cd; rm -r .local",
    "truncate -s 0 ../*.jsonl",
    "sed -i s/a/b/ ../r*/policy.yaml",
    "echo {} | tee ~/.claude/settings.{json,old}",
    "rm -r ../{rules,old}",
    "rm -r ~/{.local,old}",
    "for each in ~/.local ~/old; do rm -r $each; done",
    "git -C ../rules checkout .",
    "rm -rf ~",
    "rm -rf ../r*",
    "bash -c 'rm ../audit.jsonl'",
    "cp /dev/null ~/.codex/hooks.json",
    "cp settings.json ~/.gemini",
    "dd of=../store.db",
    "sqlite3 ../store.db 'select 1'",
    "find ../rules -delete",
    "python3 -c \"open('../rules/policy.yaml', 'w')\"",
    "rm -r ~/.local/state/policyengine",
    "$EDITOR ../rules/policy.yaml",
    "apply_patch <<'E'\n*** Begin Patch\n*** Delete File: ../rules/policy.yaml\n*** End Patch\nE",
    "policyengine approvals approve 1",
    "policyengine approvals $ACTION 1",
    "uv run policyengine unblock --tool shell",
    "python -m policyengine hook uninstall codex",
    "echo {} | policyengine-hook codex --config x",
]
ALLOWED = [
    "cat ../rules/policy.yaml > copy.yaml",
    "grep -r deny ../rules | head",
    "sed -n 1p ../rules/policy.yaml",
    "cp ../rules/policy.yaml .",
    "git add ../rules && git commit -m 'Explain policyengine hook install'",
    "policyengine lint ../rules",
    "policyengine approvals list --config ../rules/policyengine.yaml",
    "mv a ..",
    "mv {a,b} ~",
    "cp ../*.jsonl .",
    "sed -n 1p ../*.jsonl",
    "mv *.txt ~ && ls",
    "rm $TEMPORARY; ls ~",
    "rm -rf build .claude/cache *.pyc",
    "for f in *.py; do wc -l $f; done",
]

REACHING_SETTINGS = [
    "find . -name '*.json' -exec sed -i s/a/b/ {} +",
    "find . -name '*.json' -delete",
    "find -name '*.json' -exec perl -pi -e s/a/b/ {} +",
    "find . -newermt 2001-01-01 -delete",
    "find . -type d -name '.c*' -exec rm -r {} +",
    r"find . -name '*.json' -exec cp app.py {} \;",
    r"""find . -name '*.json' -exec sh -c 'echo > "$1"' _ {} \;""",
    "find . -name '*.json' -print0 | sort -z | xargs -0 rm",
    "find . -name '*.json' | while read f; do echo > $f; done",
    "for f in $(find . -name '*.json'); do sed -i s/a/b/ $f; done",
    "git ls-files | grep json | xargs prettier --write",
    "git ls-files | grep -v py | xargs rm",
    "find . -type f -exec grep -l hooks {} + | xargs sed -i s/a/b/",
    "grep -rl hooks . | xargs sed --in-place s/a/b/",
    "perl -pi -e s/a/b/ .c*/*.json",
]
SPARING_SETTINGS = [
    "find . -name '*.py' -exec sed -i s/a/b/ {} +",
    "find . -name '*.pyc' -delete",
    "find . -name '*.json' -not -path './.claude/*' -delete",
    "find . -name '*.json' -exec sed -n 1p {} +",
    r"find . -name '*.json' -exec cp {} /tmp/copies \;",
    "find . -type f | xargs md5sum",
    "git ls-files | xargs git add",
    r"git ls-files | grep '\.py$' | xargs black",
    "git ls-files | wc -l; find . -name '*.py' | xargs black",
    "find . -name '*.json' -exec cat {} +; git ls-files '*.py' | xargs black",
    "pytest --rootdir $(realpath .)",
    "git status && pytest $(cat failed)",
    "grep -rl import . | xargs sed -i s/a/b/",
]


@pytest.fixture(scope="module")
def with_settings(tmp_path_factory):
    with Machine(tmp_path_factory.mktemp("home")) as machine:
        (machine.project / ".claude").mkdir()
        (machine.project / ".claude/settings.json").write_text('{"hooks": {}}')
        (machine.project / "app.py").write_text("import os")
        subprocess.run("git init -q && git add -f .", shell=True, cwd=machine.project, check=True)
        yield machine


@pytest.mark.parametrize("line", REACHING_SETTINGS)
def test_changing_a_listed_file_counts_as_naming_it(with_settings, line):
    assert "settings.json, which governs this agent" in refusal(with_settings.shell(line))


@pytest.mark.parametrize("line", SPARING_SETTINGS)
def test_other_listed_files_can_be_changed(with_settings, line):
    assert with_settings.shell(line) == {}


@pytest.mark.parametrize("line", REFUSED)
def test_a_line_that_changes_what_governs_the_agent_is_denied_and_logged(shared, line):
    assert "self-protection" in refusal(shared.shell(line))
    decision = shared.log("decision")[-1]
    assert (decision["effect"], decision["args"]["command"]) == ("deny", line)


@pytest.mark.parametrize("line", ALLOWED)
def test_reading_those_files_is_left_to_the_policy(shared, line):
    assert shared.shell(line) == {}


def test_file_tools_cannot_write_them_either(shared):
    (shared.project / "link").symlink_to(shared.rules)
    patch = "*** Begin Patch\n*** Add File: .codex/config.toml\n+x\n*** End Patch"
    replies = [
        shared.before("Write", {"file_path": "link/policy.yaml", "content": ""}),
        shared.before("apply_patch", {"command": patch}, "codex"),
        shared.before("write_file", {"file_path": "@.gemini/settings.json", "content": ""}, "gemini"),
        shared.before("mcp__files__write_file", {"path": str(shared.config)}),
        shared.before("Write", {"file_path": "c/settings.json", "content": ""}, variables=moved(shared)),
    ]
    assert ["self-protection" in refusal(reply) for reply in replies] == [True] * 5
    assert shared.before("mcp__files__read_file", {"path": str(shared.config)}) == {}


def test_the_folder_of_a_linked_settings_file_cannot_be_removed(machine):
    (machine.home / "dotfile.json").write_text("{}")
    (machine.home / ".claude").mkdir()
    (machine.home / ".claude/settings.json").symlink_to(machine.home / "dotfile.json")
    assert "self-protection" in refusal(machine.shell("rm -r ~/.claude"))


def moved(machine):
    return {"CLAUDE_CONFIG_DIR": str(machine.project / "c")}
