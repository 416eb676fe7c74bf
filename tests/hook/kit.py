"""A fresh home folder with a project and a deployment, in which the hook runs as a client would run it."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from itertools import count
from pathlib import Path

CATALOG = Path(__file__).parents[2] / "policies/coding/tools.json"
POLICY = """
version: 1
name: hooked
catalog: tools.json
facts:
  client: {type: string}
  workspace: {type: string}
  home: {type: string}
scopes:
  all: {tools: '*', granted: true}
audit:
  everything: {tools: '*', args: '*', facts: [client, workspace, home]}
deny:
  forbidden: {tools: shell, when: args.command.contains('forbidden'), message: Not that one.}
"""
EVENTS = {
    "claude-code": ("UserPromptSubmit", "PreToolUse", "PostToolUse"),
    "codex": ("UserPromptSubmit", "PreToolUse", "PostToolUse"),
    "gemini": ("BeforeAgent", "BeforeTool", "AfterTool"),
}
SHELL = {"claude-code": "Bash", "codex": "Bash", "gemini": "run_shell_command"}


class Machine:
    def __init__(self, folder):
        self.home = folder.resolve()
        self.project = self.home / "project"
        self.rules = self.home / "rules"
        self.config = self.rules / "policyengine.yaml"
        self.state = self.home / ".local/state/policyengine/hook"
        self.project.mkdir()
        self.rules.mkdir()
        self.config.write_text("policy: .\nstore: sqlite:///../store.db\naudit: ../audit.jsonl\nsession: {user: ana}\n")
        (self.rules / "tools.json").write_text(CATALOG.read_text())
        self.write_policy()
        self._ids = count()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill_engines()

    def kill_engines(self):
        for file in self.state.glob("*.pid"):
            with suppress(ProcessLookupError, FileNotFoundError):
                os.kill(int(file.read_text()), signal.SIGKILL)
                file.unlink()

    def write_policy(self, more=""):
        (self.rules / "policy.yaml").write_text(POLICY + more)

    def use_coding_policy(self):
        shutil.copytree(CATALOG.parent, self.rules, dirs_exist_ok=True, ignore=lambda *_: ["policyengine.yaml"])

    def engines(self):
        return [int(text) for file in self.state.glob("*.pid") if (text := file.read_text())]

    def python(self, *words, input=None, **variables):
        environment = {"HOME": str(self.home), "PATH": os.defpath, **variables}
        command = [sys.executable, "-P", *map(str, words)]
        return subprocess.run(command, input=input, env=environment, cwd=self.project, capture_output=True, text=True)

    def cli(self, *words, **variables):
        return self.python("-m", "policyengine", *words, **variables)

    def send(self, client, text, *options, **variables):
        if client != "codex":
            variables[f"{client.partition('-')[0].upper()}_PROJECT_DIR"] = str(self.project)
        options = ("--config", self.config, "--timeout", "200", *options)
        done = self.python("-m", "policyengine_hook", client, *options, input=text, **variables)
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout or "{}")

    def event(self, client, name, *options, variables=None, **fields):
        common = {"session_id": "s", "cwd": str(self.project), "permission_mode": "default", "hook_event_name": name}
        return self.send(client, json.dumps(common | fields), *options, **(variables or {}))

    def prompt(self, text="go", client="claude-code"):
        return self.event(client, EVENTS[client][0], prompt=text)

    def before(self, tool, args, client="claude-code", *options, **fields):
        self._last = {"tool_name": tool, "tool_input": args}
        if client != "gemini":
            self._last["tool_use_id"] = f"call-{next(self._ids)}"
        return self.event(client, EVENTS[client][1], *options, **self._last, **fields)

    def after(self, response, client="claude-code"):
        return self.event(client, EVENTS[client][2], **self._last, tool_response=response)

    def shell(self, line, client="claude-code", *options, **fields):
        return self.before(SHELL[client], {"command": line}, client, *options, **fields)

    def log(self, kind):
        events = map(json.loads, (self.home / "audit.jsonl").read_text().splitlines())
        return [event for event in events if event["event"] == kind]


def refusal(reply):
    """Return the reason of a denial, or an empty text for any other reply."""
    if reply.get("decision") in ("deny", "block"):
        return reply["reason"]
    output = reply.get("hookSpecificOutput", {})
    return output["permissionDecisionReason"] if output.get("permissionDecision") == "deny" else ""


def wait_until(condition):
    while not condition():
        time.sleep(0.02)
