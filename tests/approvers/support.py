"""A small deployment, and the parts that tests of its approval channels share."""

import json
import socket
import threading
import time
from contextlib import contextmanager

import uvicorn

POLICY = """\
version: 1
name: shop
catalog: tools.json
scopes:
  all: {tools: '*', granted: true}
approve:
  refunds:
    tools: refund
    by: approver.id != session.user
    message: Refund of ${args.amount} on order ${args.order}.
  large:
    tools: refund
    when: args.amount > 1000
    by: "'finance' in approver.groups"
  mail:
    tools: send
    message: "Send: ${has(args.body) ? args.body : 'nothing'}"
  payouts:
    tools: payout
    description: Money that leaves the company needs two people.
    quorum: 2
    by: approver.id != session.user
    remember: {key: args.account, for: 1h}
idempotency:
  charges: {tools: charge, key: args.order, inject: request_key}
  top-ups: {tools: top_up, key: args.order, inject: request_key, retry: true}
"""
ORDER = {"order": {"type": "string"}, "amount": {"type": "integer"}}
PAYOUT_FIELDS = {
    "account": {"type": "string"},
    "amount": {"type": "integer"},
    "close_account": {"type": "boolean", "default": True},
}
SCHEMAS = {
    "refund": {"properties": ORDER | {"reason": {"type": "string"}}, "required": list(ORDER)},
    "charge": {"properties": ORDER | {"request_key": {"type": "string"}}, "required": ["order"]},
    "top_up": {"properties": ORDER | {"request_key": {"type": "string"}}, "required": ["order"]},
    "payout": {"properties": PAYOUT_FIELDS, "required": ["account", "amount"]},
    "send": {"properties": {"body": {"type": "string"}}, "additionalProperties": True},
}
TOOLS = [{"name": name, "input_schema": {"type": "object", **schema}} for name, schema in SCHEMAS.items()]
TOKENS = {name: f"{name}-0123456789abcdefghij" for name in ("ana", "ben", "cho")}
APPROVERS = {name: {"token": token, "groups": ["finance"] * (name == "cho")} for name, token in TOKENS.items()}
REFUND = {"order": "A-17", "amount": 40}
PAYOUT = {"account": "DE-89", "amount": 900}

CONTROLS = "\x1b\x07\x9b\x7f\r\u202e\u2066\u200b\u2028\u3164\U000e0041"
HOSTILE = (
    '</pre><script>alert(1)</script><img src=x onerror="alert(1)"> <!channel> <@U0BEN> @here '
    f"<https://example.com|your bank> ``` *bold* &lt; \x1b[2J {CONTROLS}\nApprove? [y/n] 在庫"
)


def write_deployment(folder, **sections):
    (folder / "policy.yaml").write_text(POLICY)
    (folder / "tools.json").write_text(json.dumps(TOOLS))
    config = folder / "policyengine.yaml"
    config.write_text(json.dumps({"policy": "policy.yaml", "store": "sqlite:///store.db", **sections}))
    return config


def ask(engine, tool="refund", args=REFUND, user="ana"):
    outcome = engine.session(user=user).call(tool, args)
    assert outcome.status == "pending", outcome.text
    return outcome.approval


def lose_outcome(engine, order="A-17", tool="charge"):
    def cut_off(**_):
        raise ConnectionResetError

    assert engine.session(user="ana").call(tool, {"order": order}, handler=cut_off).status == "unknown"
    return engine.keys.unknown()[-1].key


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "it never came true"
        time.sleep(0.02)
    return value


@contextmanager
def serving(app):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        server = uvicorn.Server(uvicorn.Config(app, log_config=None, proxy_headers=False, ws="none"))
        thread = threading.Thread(target=server.run, args=[[listener]])
        thread.start()
        try:
            eventually(lambda: server.started)
            yield f"http://127.0.0.1:{listener.getsockname()[1]}"
        finally:
            server.should_exit = True
            thread.join()
