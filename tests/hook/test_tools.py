"""How each client's tools reach the policy."""

import pytest

from tests.hook.kit import refusal

PATCH = "*** Begin Patch\n*** Update File: a\n*** Move to: ../b\n+*** Add File: no\n*** Delete File: c\n*** End Patch"
URL = "https://example.com/a"
# In what the policy sees, `@` stands for the project's folder and `~` for the home folder.
CASES = [
    ("claude-code", "Bash", {"command": "ls", "timeout": 5}, "shell", {"command": "ls", "cwd": "@"}),
    ("claude-code", "Monitor", {"command": "ls"}, "shell", {"command": "ls", "cwd": "@"}),
    ("claude-code", "Monitor", {"ws": {"url": URL}}, "fetch", {"url": URL}),
    ("claude-code", "Read", {"file_path": "x/../a"}, "read", {"paths": ["@/a"]}),
    ("claude-code", "Grep", {"pattern": "k", "path": "~", "glob": ".env"}, "read", {"paths": ["~", "~/.env"]}),
    ("claude-code", "Grep", {"pattern": "k", "path": "\ufeff ~/.env "}, "read", {"paths": ["~/.env"]}),
    ("claude-code", "Grep", {"glob": "a,b .env {c,d}"}, "read", {"paths": ["@", "@/a", "@/b", "@/.env", "@/{c,d}"]}),
    ("claude-code", "Glob", {"pattern": "*.py"}, "read", {"paths": ["@", "@/*.py"]}),
    ("claude-code", "Write", {"file_path": "a", "content": "c"}, "write", {"paths": ["@/a"], "content": "c"}),
    ("claude-code", "Edit", {"file_path": "a", "new_string": "c"}, "write", {"paths": ["@/a"], "content": "c"}),
    (
        "claude-code",
        "MultiEdit",
        {"file_path": "a", "edits": [{"new_string": "c"}]},
        "write",
        {"paths": ["@/a"], "content": "c"},
    ),
    ("claude-code", "NotebookEdit", {"notebook_path": "a"}, "write", {"paths": ["@/a"], "content": ""}),
    ("claude-code", "WebFetch", {"url": URL, "prompt": "p"}, "fetch", {"url": URL}),
    ("claude-code", "WebSearch", {"query": "q"}, "web_search", {"query": "q"}),
    ("claude-code", "Agent", {"prompt": "p"}, "Agent", {"prompt": "p"}),
    ("claude-code", "mcp__git__log", {"n": 1}, "git__log", {"n": 1}),
    ("codex", "Bash", {"command": "ls"}, "shell", {"command": "ls", "cwd": "@"}),
    ("codex", "apply_patch", {"command": PATCH}, "write", {"paths": ["@/a", "~/b", "@/c"], "content": PATCH}),
    ("codex", "view_image", {"path": "a"}, "read", {"paths": ["@/a"]}),
    ("codex", "tool_search", {"query": "q"}, "codex__tool_search", {"query": "q"}),
    ("codex", "mcp__git__show", {"n": 1}, "git__show", {"n": 1}),
    ("gemini", "run_shell_command", {"command": "ls", "dir_path": "a"}, "shell", {"command": "ls", "cwd": "@/a"}),
    ("gemini", "read_file", {"file_path": "%2Eenv"}, "read", {"paths": ["@/%2Eenv", "@/.env"]}),
    ("gemini", "read_many_files", {"include": ["a", "b/*"]}, "read", {"paths": ["@/a", "@/b/*"]}),
    ("gemini", "grep_search", {"pattern": "k", "include_pattern": "a"}, "read", {"paths": ["@", "@/a"]}),
    ("gemini", "list_directory", {"dir_path": ".."}, "read", {"paths": ["~"]}),
    ("gemini", "write_file", {"file_path": "a", "content": "c"}, "write", {"paths": ["@/a"], "content": "c"}),
    ("gemini", "web_fetch", {"prompt": f"Summarise {URL} briefly"}, "fetch", {"url": URL}),
    ("gemini", "google_web_search", {"query": "q"}, "web_search", {"query": "q"}),
]


@pytest.mark.parametrize(("client", "name", "given", "tool", "args"), CASES, ids=[f"{c[0]}-{c[1]}" for c in CASES])
def test_a_tool_is_judged_under_its_common_name(shared, client, name, given, tool, args):
    def placed(value):
        if isinstance(value, list):
            return [placed(item) for item in value]
        if isinstance(value, str) and value[:1] in ("@", "~"):
            return str(shared.project if value[0] == "@" else shared.home) + value[1:]
        return value

    assert shared.before(name, given, client) == {}
    decision = shared.log("decision")[-1]
    assert (decision["tool"], decision["args"]) == (tool, {name: placed(value) for name, value in args.items()})


def test_geminis_mcp_tools_get_the_same_name(shared):
    assert (
        shared.before("mcp_my_git_log", {}, "gemini", mcp_context={"server_name": "my_git", "tool_name": "log"}) == {}
    )
    assert shared.log("decision")[-1]["tool"] == "my_git__log"


def test_a_symbolic_link_is_resolved(shared):
    (shared.project / "notes").symlink_to(shared.home / ".env")
    shared.before("Read", {"file_path": "notes"})
    assert shared.log("decision")[-1]["args"] == {"paths": [str(shared.home / ".env"), str(shared.project / "notes")]}


@pytest.mark.parametrize("client", ["claude-code", "codex", "gemini"])
def test_the_workspace_stays_put_when_a_call_runs_elsewhere(shared, client):
    shared.prompt(client=client)
    shared.shell("ls", client, cwd="/")
    facts = {"client": client, "workspace": str(shared.project), "home": str(shared.home)}
    assert shared.log("decision")[-1]["facts"] == facts


@pytest.mark.parametrize(
    ("client", "name", "given", "reason"),
    [
        ("claude-code", "Bash", {"cmd": "ls"}, "`command` must be a string"),
        ("claude-code", "Read", {"file_path": "a\0"}, "NUL"),
        ("claude-code", "PowerShell", {"command": "ls"}, "Use the Bash tool"),
        ("codex", "apply_patch", {"command": "nothing"}, "names no file"),
        ("gemini", "web_fetch", {"prompt": f"{URL} and {URL}b"}, "exactly one URL"),
        ("gemini", "replace", {"file_path": "b.py", "old_string": "a", "new_string": "b"}, "absolute path"),
    ],
)
def test_input_that_cannot_be_mapped_is_denied(shared, client, name, given, reason):
    assert reason in refusal(shared.before(name, given, client))
