import json
import subprocess

import pytest

FILES = {"claude-code": ".claude/settings.json", "codex": ".codex/hooks.json", "gemini": ".gemini/settings.json"}
OWN_HOOK = {"matcher": "Bash", "hooks": [{"type": "command", "command": "true"}]}


def install(machine, client, *options, **variables):
    return machine.cli("hook", "install", client, "--config", "../rules/policyengine.yaml", *options, **variables)


def write(file, text):
    file.parent.mkdir()
    file.write_text(text)


@pytest.mark.parametrize("client", FILES)
def test_installing_keeps_other_settings_and_can_be_repeated_and_undone(machine, client):
    file = machine.home / FILES[client]
    event = "BeforeTool" if client == "gemini" else "PreToolUse"
    original = "// mine\n" + json.dumps({"theme": "grün", "hooks": {event: [OWN_HOOK], "Stop": [OWN_HOOK]}})
    write(file, original)
    file.chmod(0o600)
    for _ in range(2):
        assert install(machine, client).returncode == 0
    settings = json.loads(file.read_text())
    own, added = settings["hooks"][event]
    assert (own, settings["theme"], file.stat().st_mode & 0o777) == (OWN_HOOK, "grün", 0o600)
    assert added["hooks"][0].get("onFailure") == ("block" if client == "claude-code" else None)
    assert [backup.read_text() for backup in file.parent.glob("*.bak")] == [original]
    assert machine.cli("hook", "uninstall", client).returncode == 0
    assert json.loads(file.read_text()) == json.loads(original.partition("\n")[2])


def test_the_installed_command_blocks_if_its_program_has_gone(machine):
    install(machine, "codex", CODEX_HOME=str(machine.home / "moved"))
    settings = json.loads((machine.home / "moved/hooks.json").read_text())
    command = settings["hooks"]["PreToolUse"][0]["hooks"][0]["command"]
    done = subprocess.run(f"{machine.home}/gone{command}", shell=True, capture_output=True, text=True)
    assert done.returncode == 2 and "could not run" in done.stderr


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("{", "invalid JSON"),
        ('{"hooks": []}', "must be an object"),
        ('{"disableAllHooks": true}', "switch the hook off"),
    ],
)
def test_settings_that_cannot_take_the_hook_are_left_alone(machine, text, reason):
    file = machine.home / FILES["claude-code"]
    write(file, text)
    done = install(machine, "claude-code")
    assert (done.returncode, file.read_text()) == (1, text)
    assert reason in done.stderr


def test_a_broken_policy_is_not_installed(machine):
    machine.write_policy("denny: {}")
    assert "policy.yaml" in install(machine, "gemini").stderr
    assert not (machine.home / ".gemini").exists()
