"""A small host application: a few tools whose handlers keep their own record of what ran."""

import json
import multiprocessing
import textwrap
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from functools import partial

from policyengine import Engine

TEXT, NUMBER = {"type": "string"}, {"type": "number"}


def tool(name, required=(), /, **properties):
    schema = {"type": "object", "properties": properties, "required": list(required)}
    return {"name": name, "description": f"The {name.replace('_', ' ')} tool.", "input_schema": schema}


TOOLS = [
    tool("pay", ["amount"], amount=NUMBER, order={"type": ["string", "null"]}, reason=TEXT, meta={"type": "object"}),
    tool("refund", ["order", "amount"], order=TEXT, amount=NUMBER, key=TEXT),
    tool("get_order", ["order"], order=TEXT),
    tool("cancel", ["order"], order=TEXT),
    tool(
        "send",
        to=TEXT,
        urgent={"type": "boolean"},
        region={"type": ["string", "null"]},
        copies={**NUMBER, "default": 1},
    ),
]
OPEN = "scopes: {all: {tools: '*', granted: true}}\n"


class Host:
    def __init__(self, folder, store, name="shop"):
        self.folder, self.store, self.name = folder, store, name
        self.policy, self.log = folder / "policy.yaml", folder / "audit.jsonl"
        self.now = datetime(2030, 1, 1, tzinfo=UTC)
        self.engines = []
        (folder / "ran").touch()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for engine in self.engines:
            engine.close()

    def write(self, rules):
        rules = textwrap.dedent(rules)
        self.policy.write_text(f"version: 1\nname: {self.name}\n{'' if 'scopes:' in rules else OPEN}{rules}")

    def load(self, rules=None, **options):
        """A new engine, as another worker would have. Without `rules`, it reads the policy that is there."""
        if rules is not None:
            self.write(rules)
        handlers = {it["name"]: partial(self.handle, it["name"]) for it in TOOLS}
        defaults = {"tools": TOOLS, "handlers": handlers, "store": self.store, "audit": self.log, "clock": self.clock}
        self.engines.append(Engine.load(self.policy, **defaults | options))
        return self.engines[-1]

    def session(self, rules=None, facts=None, **options):
        self.engine = self.load(rules, **options)
        return self.engine.session("chat", user="ana", facts=facts)

    def clock(self):
        return self.now

    def wait(self, **span):
        self.now += timedelta(**span)

    def handle(self, name, /, **args):
        with (self.folder / "ran").open("a") as file:
            file.write(json.dumps([name, args]) + "\n")
        return {"done": name, **args}

    @property
    def ran(self):
        return [tuple(json.loads(line)) for line in (self.folder / "ran").read_text().splitlines()]

    def events(self, kind=None):
        events = [json.loads(line) for line in self.log.read_text().splitlines()]
        return [event for event in events if kind in (None, event["event"])]


def raising(error):
    def handler(**_):
        raise error

    return handler


def in_threads(count, work):
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(lambda _: work(), range(count)))


def in_processes(count, work):
    """Run `work` in forked processes that start together. One that dies gives None."""
    context = multiprocessing.get_context("fork")
    barrier, pipes = context.Barrier(count), []

    def run(sender):
        barrier.wait()
        sender.send(work())

    for _ in range(count):
        receiver, sender = context.Pipe(duplex=False)
        process = context.Process(target=run, args=[sender])
        process.start()
        sender.close()
        pipes.append((process, receiver))
    results = []
    for process, receiver in pipes:
        try:
            results.append(receiver.recv())
        except EOFError:
            results.append(None)
        process.join()
    return results
