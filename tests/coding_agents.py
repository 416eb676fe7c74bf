"""Runs Claude Code, Codex or Gemini CLI against a scripted model on loopback, with an empty environment.

`drive` starts this file as a program of its own, so that it can run in a network namespace that has only loopback.
"""

import json
import os
import shutil
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

PROGRAMS = {
    "claude-code": "@anthropic-ai/claude-code/cli-wrapper.cjs",
    "codex": "@openai/codex/bin/codex.js",
    "gemini": "@google/gemini-cli/bundle/gemini.js",
}
CODEX_SETTINGS = """
model = "gpt-5.5"
model_provider = "fake"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features.plugins = false
features.apps = false

[model_providers.fake]
name = "fake"
base_url = "URL/v1"
env_key = "FAKE_KEY"
wire_api = "responses"
"""
GEMINI_SETTINGS = {
    "security": {"auth": {"selectedType": "gemini-api-key"}},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
}


def drive(client, node_modules, options, *, home, calls, cwd=None):
    """Run a client while the model makes `calls`, one a turn. Returns the model's `requests` and the `stdout`."""
    command = [shutil.which("node"), str(node_modules / PROGRAMS[client]), *options]
    job = {"client": client, "command": command, "home": str(home), "cwd": str(cwd or home), "calls": calls}
    driver = [*loopback_only(), sys.executable, "-P", __file__, json.dumps(job)]
    return json.loads(subprocess.run(driver, check=True, stdout=subprocess.PIPE).stdout)


def loopback_only():
    """Return a command prefix that cuts off the network, or none where namespaces are not permitted."""
    prefix = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    permitted = shutil.which("unshare") and subprocess.run([*prefix, "true"], capture_output=True).returncode == 0
    return prefix if permitted else []


def anthropic_events(turn, call):
    if call:
        block = {"type": "tool_use", "id": f"toolu_{turn}", "name": call[0], "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(call[1])}
    else:
        block = {"type": "text", "text": ""}
        delta = {"type": "text_delta", "text": "Finished."}
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{turn}", "type": "message", "role": "assistant", "model": "fake", "content": []}
    return [
        {"type": "message_start", "message": {**message, "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use" if call else "end_turn"}, "usage": usage},
        {"type": "message_stop"},
    ]


def openai_events(turn, call):
    if not call:
        item = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Finished."}]}
    elif isinstance(call[1], str):
        item = {"type": "custom_tool_call", "call_id": f"call_{turn}", "name": call[0], "input": call[1]}
    else:
        item = {"type": "function_call", "call_id": f"call_{turn}", "name": call[0], "arguments": json.dumps(call[1])}
    return [
        {"type": "response.created", "response": {"id": f"response_{turn}"}},
        {"type": "response.output_item.done", "item": item},
        {"type": "response.completed", "response": {"id": f"response_{turn}"}},
    ]


def gemini_events(turn, call):
    part = {"functionCall": {"name": call[0], "args": call[1]}} if call else {"text": "Finished."}
    return [{"candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}]}]


ROUTES = {"/v1/messages": anthropic_events, "/v1/responses": openai_events, ":streamGenerateContent": gemini_events}


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        path = self.path.partition("?")[0]
        reply = next((reply for ending, reply in ROUTES.items() if path.endswith(ending)), None)
        if not reply or not request.get("tools"):
            self.send_error(404)
            return
        turn = len(self.server.requests)
        self.server.requests.append(request)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in reply(turn, self.server.calls[turn] if turn < len(self.server.calls) else None):
            name = f"event: {event['type']}\n" if "type" in event else ""
            self.wfile.write(f"{name}data: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass


def point_at_model(client, home, url):
    """Write the settings that send a client to the model, and return the environment variables that it needs."""
    if client == "codex":
        (home / ".codex").mkdir(exist_ok=True)
        (home / ".codex/config.toml").write_text(CODEX_SETTINGS.replace("URL", url))
        return {"FAKE_KEY": "dummy"}
    if client == "gemini":
        file = home / ".gemini/settings.json"
        file.parent.mkdir(exist_ok=True)
        file.write_text(json.dumps((json.loads(file.read_text()) if file.exists() else {}) | GEMINI_SETTINGS))
        return {"GOOGLE_GEMINI_BASE_URL": url, "GEMINI_API_KEY": "dummy", "GEMINI_CLI_TRUST_WORKSPACE": "true"}
    return {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_API_KEY": "dummy",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
        "ENABLE_TOOL_SEARCH": "true",  # the default with Anthropic's own API, but not with another base URL
        "MCP_TIMEOUT": "120000",
    }


def main(job):
    with ThreadingHTTPServer(("127.0.0.1", 0), Model) as model:
        model.calls = job["calls"]
        model.requests = []
        threading.Thread(target=model.serve_forever, daemon=True).start()
        environment = point_at_model(job["client"], Path(job["home"]), f"http://127.0.0.1:{model.server_port}")
        environment |= {"HOME": job["home"], "PATH": os.defpath}
        run = subprocess.run(
            job["command"],
            env=environment,
            cwd=job["cwd"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            timeout=240,
        )
    print(json.dumps({"requests": model.requests, "stdout": run.stdout}))


if __name__ == "__main__":
    main(json.loads(sys.argv[1]))
