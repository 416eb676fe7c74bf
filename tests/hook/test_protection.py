"""Self-protection. These calls are only judged: nothing runs them."""

import pytest

from tests.hook.kit import refusal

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
