"""Runs Claude Code against a scripted model on loopback, and prints the model's requests and Claude Code's result.

The one argument is JSON: `command` starts Claude Code, `home` is an empty folder, and `calls` are the model's turns.
This is a program of its own so that it can run in a network namespace that has nothing but loopback.
"""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

job = json.loads(sys.argv[1])
requests = []


def reply_events(turn):
    if turn < len(job["calls"]):
        name, arguments = job["calls"][turn]
        block = {"type": "tool_use", "id": f"toolu_{turn}", "name": name, "input": {}}
        delta = {"type": "input_json_delta", "partial_json": json.dumps(arguments)}
    else:
        block = {"type": "text", "text": ""}
        delta = {"type": "text_delta", "text": "Finished."}
    stop_reason = "tool_use" if block["type"] == "tool_use" else "end_turn"
    usage = {"input_tokens": 1, "output_tokens": 1}
    message = {"id": f"msg_{turn}", "type": "message", "role": "assistant", "model": "fake", "content": []}
    return [
        {"type": "message_start", "message": {**message, "usage": usage}},
        {"type": "content_block_start", "index": 0, "content_block": block},
        {"type": "content_block_delta", "index": 0, "delta": delta},
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage},
        {"type": "message_stop"},
    ]


class Model(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.path.partition("?")[0] != "/v1/messages" or not request.get("tools"):
            self.send_error(404)
            return
        events = reply_events(len(requests))
        requests.append(request)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        for event in events:
            self.wfile.write(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n".encode())

    def log_message(self, *_):
        pass


with ThreadingHTTPServer(("127.0.0.1", 0), Model) as model:
    threading.Thread(target=model.serve_forever, daemon=True).start()
    environment = {
        "HOME": job["home"],
        "PATH": os.defpath,
        "ANTHROPIC_BASE_URL": f"http://127.0.0.1:{model.server_port}",
        "ANTHROPIC_API_KEY": "dummy",
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1",
        "ENABLE_TOOL_SEARCH": "true",  # the default with Anthropic's own API, but not with another base URL
        "MCP_TIMEOUT": "120000",
    }
    run = subprocess.run(
        job["command"], env=environment, cwd=job["home"], stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, timeout=240
    )
print(json.dumps({"requests": requests, "result": json.loads(run.stdout)}))
