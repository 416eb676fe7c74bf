"""Slack's Web API on loopback. It refuses a message past Slack's documented limits."""

import hashlib
import hmac
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode

TOKEN, SECRET, CHANNEL = "xoxb-not-a-real-token", "not-a-real-signing-secret", "C0APPROVALS"


def texts(value):
    """Every text object in some blocks."""
    if isinstance(value, dict) and value.get("type") in ("mrkdwn", "plain_text"):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from texts(item)


def wording(message):
    return "\n".join(text["text"] for text in texts(message["blocks"]))


def buttons(message):
    rows = [block["elements"] for block in message["blocks"] if block["type"] == "actions"]
    return {button["action_id"]: button for row in rows for button in row}


def signed(body, secret=SECRET, age=0):
    when = str(int(time.time()) - age)
    signature = hmac.new(secret.encode(), f"v0:{when}:{body}".encode(), hashlib.sha256).hexdigest()
    return {"content": body, "headers": {"X-Slack-Request-Timestamp": when, "X-Slack-Signature": f"v0={signature}"}}


def click(message, action, member, comment=None):
    """The body that Slack sends when a member presses one of a message's buttons."""
    box = next(block for block in message["blocks"] if block["type"] == "input")
    payload = {
        "type": "block_actions",
        "user": {"id": member},
        "container": {"type": "message", "channel_id": message["channel"], "message_ts": message["ts"]},
        "actions": [buttons(message)[action]],
        "state": {"values": {box["block_id"]: {box["element"]["action_id"]: {"value": comment}}}},
    }
    return urlencode({"payload": json.dumps(payload)})


class FakeSlack(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/api/"
        self.messages, self.whispers, self.requests = [], [], 0
        self.outage = None  # (status, body) for every request
        self.loses_replies = False
        self.responsive = threading.Event()
        self.responsive.set()
        self._lock = threading.Lock()

    def respond(self, method, content):
        blocks = content.get("blocks", [])
        if len(blocks) > 50 or not all(0 < len(text["text"]) <= 3000 for text in texts(blocks)):
            return {"ok": False, "error": "invalid_blocks"}
        if content["channel"] != CHANNEL:
            return {"ok": False, "error": "channel_not_found"}
        with self._lock:
            if method == "chat.postMessage":
                content["ts"] = f"{len(self.messages)}.0001"
                self.messages.append(content)
            elif method == "chat.update":
                self.messages[int(float(content["ts"]))] = content
            else:
                assert method == "chat.postEphemeral"
                self.whispers.append(content)
        return {"ok": True, "channel": CHANNEL, "ts": content.get("ts")}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        slack, body = self.server, self.rfile.read(int(self.headers["Content-Length"])).decode()
        slack.requests += 1
        slack.responsive.wait()
        content = json.loads(body) if "json" in self.headers["Content-Type"] else dict(parse_qsl(body))
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            status, reply = 200, json.dumps({"ok": False, "error": "invalid_auth"})
        else:
            status, reply = slack.outage or (200, json.dumps(slack.respond(self.path.rpartition("/")[2], content)))
        if not slack.loses_replies:
            self.send_response(status)
            self.send_header("Retry-After", "60")
            self.end_headers()
            self.wfile.write(reply.encode())

    def log_message(self, *_):
        pass
