"""A real `policyengine api` process on a free port."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

import httpx

from policyengine import Engine

TOKENS = {"web": "web-token-0123456789abcdef", "batch": "batch-token-0123456789abcdef"}

CONFIG = """
policy: policy.yaml
store: sqlite:///store.db
api:
  tokens:
    web: ${WEB_TOKEN}
    batch: ${BATCH_TOKEN}
"""

POLICY = """
version: 1
name: shop
catalog: tools.json
facts:
  open: {type: boolean, default: true}
defer:
  rare: {tools: archive, mode: always}
scopes:
  everyday: {tools: [look, mail, archive], granted: true}
  pay: {tools: pay}
deny:
  closed: {tools: '*', when: '!facts.open'}
  not-guests: {tools: look, when: session.user == 'guest'}
  look-first: {tools: archive, when: '!has(state.seen)'}
  named-by-user: {tools: mail, when: "!cameFrom(args.to, ['user'])"}
approve:
  large: {tools: pay, when: args.amount > 100}
idempotency:
  once: {tools: pay, key: '[session.id, session.request, call.digest]'}
state:
  seen: {tools: look, value: 'true'}
"""


def tool(name, **properties):
    properties = {key: {"type": kind} for key, kind in properties.items()}
    schema = {"type": "object", "properties": properties, "required": list(properties)}
    return {"name": name, "description": f"The {name} tool.", "input_schema": schema}


def write_deployment(folder, settings=""):
    tools = [tool("look"), tool("archive"), tool("mail", to="string"), tool("pay", amount="integer")]
    (folder / "tools.json").write_text(json.dumps(tools))
    (folder / "policy.yaml").write_text(POLICY)
    (folder / "policyengine.yaml").write_text(CONFIG + settings)
    return folder


class Server:
    def __init__(self, folder, process, client):
        self.folder = folder
        self.process = process
        self.client = client

    def send(self, path, session, host="web", **fields):
        headers = {"Authorization": f"Bearer {TOKENS[host]}"}
        return self.client.post(path, json={"session": session, **fields}, headers=headers)

    def post(self, path, session, **fields):
        response = self.send(path, session, **fields)
        assert response.status_code == 200, response.text
        return response.json()

    def operator(self):
        """Another process's view of the deployment. It has no tokens in its environment, and needs none."""
        return Engine.load(config=self.folder / "policyengine.yaml", audit="off")

    def events(self, session):
        lines = map(json.loads, (self.folder / "audit.jsonl").read_text().splitlines())
        return [line["event"] for line in lines if line.get("session") == f"web:{session['id']}"]


@contextmanager
def serving(folder):
    command = [sys.executable, "-m", "policyengine", "api", "--config", folder / "policyengine.yaml", "--port", "0"]
    environment = os.environ | {f"{host.upper()}_TOKEN": token for host, token in TOKENS.items()}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE, text=True) as process:
        try:
            announcement = process.stderr.readline()
            assert " is at http://127.0.0.1:" in announcement, announcement + process.stderr.read()
            headers = {"Authorization": f"Bearer {TOKENS['web']}"}
            with httpx.Client(
                base_url=announcement.split()[-1], headers=headers, timeout=60, trust_env=False
            ) as client:
                yield Server(folder, process, client)
        finally:
            process.terminate()
