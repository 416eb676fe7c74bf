"""The fault run: racing workers, `kill -9` at random lines of dispatch, and a PostgreSQL crash midway.

Workers and handlers append to a journal of their own, and the engine's promises are checked against that.
Two policies share the store and use the same session ids and keys, and each session's requests overlap.
`python -m tests.engine.faults` makes the full run on SQLite, on PostgreSQL, and on PostgreSQL behind pgbouncer.
"""

import argparse
import json
import logging
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from multiprocessing.connection import wait
from pathlib import Path

import policyengine
from policyengine import PolicyEngineError, ToolError
from tests.engine.host import Host
from tests.postgres import Pgbouncer, Postgres

CAP, SENDS = 20, 3
POLICY = f"""
    idempotency:
      pay: {{tools: pay, key: args.order}}
      refund: {{tools: refund, key: args.order, inject: key, retry: true}}
      look: {{tools: get_order, key: '[session.id, session.request, call.digest]'}}
    limits:
      cap: {{tools: [pay, refund], per: session.id, amount: args.amount, max: {CAP}, count: effects}}
    approve:
      cancel: {{tools: cancel}}
    state:
      sent: {{tools: send, value: 'has(state.sent) ? state.sent + 1 : 1'}}
    deny:
      enough: {{tools: send, when: has(state.sent) && state.sent >= {SENDS}}}
    audit:
      all: {{tools: '*', args: '*'}}
"""
CALLS_A_SESSION = 120
POLICIES = ("shop", "depot")
STEPS = [
    *("judge", "SessionLock.try_acquire", "ask", "Approvals.answer", "Caller.start_request", "commit", "reserve"),
    *("_claim_key", "use", "AuditLog.write", "invoke", "Run.handle", "finalize", "record", "_record_key"),
    *("replace_marks", "_hand_over", "_take"),
]
SOURCE = str(Path(policyengine.__file__).parent)
now = partial(datetime.now, UTC)


class Run:
    def __init__(self, folder, store, calls, seed=0, workers=8, kill_rate=0.08):
        self.calls, self.seed, self.workers, self.kill_rate = calls, seed, workers, kill_rate
        self.hosts, self.engines = {}, {}
        for name in POLICIES:
            (folder / name).mkdir()
            self.hosts[name] = Host(folder / name, store, name)
            self.engines[name] = self.hosts[name].load(POLICY, lease="0.5s", store_timeout="2s", clock=now)
        self.journal = folder / "journal"
        self.reports = {name: folder / name / "report" for name in POLICIES}
        self.kills = multiprocessing.RawArray("q", len(STEPS))
        self.descriptor = os.open(self.journal, os.O_CREAT | os.O_APPEND | os.O_WRONLY)

    def note(self, kind, **fields):
        os.write(self.descriptor, json.dumps({"kind": kind, **fields}).encode() + b"\n")

    def entries(self, kind, policy=None):
        entries = map(json.loads, self.journal.read_text().splitlines())
        return [entry for entry in entries if entry["kind"] == kind and policy in (None, entry.get("policy"))]

    def go(self, midway=None):
        """Keep the workers running until the calls are made. Each slot's counter has one writer, so needs no lock."""
        context = multiprocessing.get_context("fork")
        made, running = context.RawArray("q", self.workers), {}
        while running or sum(made) < self.calls:
            for slot in set(range(self.workers)) - running.keys() if sum(made) < self.calls else ():
                running[slot] = context.Process(target=self.work, args=[slot, made])
                running[slot].start()
            wait([process.sentinel for process in running.values()], timeout=0.1)
            for slot, process in list(running.items()):
                if process.exitcode is not None:
                    assert running.pop(slot).exitcode in (0, -signal.SIGKILL), "a worker crashed"
            if midway and sum(made) > self.calls // 2:
                midway = midway()
        time.sleep(0.5)  # lets the last leases lapse
        return self

    def work(self, slot, made):
        while sum(made) < self.calls:
            made[slot] += 1
            dice = random.Random(f"{self.seed}/{slot}/{made[slot]}")
            session = self.engines[dice.choice(POLICIES)].session(f"s{sum(made) // CALLS_A_SESSION}", user="ana")
            if not sys.gettrace() and dice.random() < self.kill_rate:
                least_hit = min(dice.sample(STEPS, len(STEPS)), key=lambda step: self.kills[STEPS.index(step)])
                self.die_in(least_hit, 1 + int(dice.expovariate(1 / 25)))
            with suppress(PolicyEngineError):
                self.finish_anothers_call(session.policy.name)
                self.step(session, dice)

    def die_in(self, step, lines):
        """Die a few lines after this step of dispatch next begins."""
        begun = False

        def trace(frame, event, _):
            nonlocal lines, begun
            file = frame.f_code.co_filename
            begun |= frame.f_code.co_qualname == step
            if not begun or not (file.startswith(SOURCE) or file == __file__):
                return None
            lines -= event == "line"
            if lines == 0:
                self.note("kill", step=step, at=f"{file}:{frame.f_lineno}")
                self.kills[STEPS.index(step)] += 1
                os.kill(os.getpid(), signal.SIGKILL)
            return trace

        sys.settrace(trace)

    def step(self, session, dice):
        tool, number = dice.choice(["pay", "pay", "refund", "cancel", "send", "get_order"]), dice.randrange(1, 7)
        order = f"{session.id}/{number if tool != 'cancel' else 0}"
        args = {"to": order} if tool == "send" else {"order": order} | ({} if tool == "cancel" else {"amount": number})
        about = {"policy": session.policy.name, "tool": tool, "session": session.id, "order": order, "amount": number}
        if tool == "get_order":  # equal arguments, which only the request tells apart
            session.new_request(order)
            args = {"order": session.id}
        if tool != "cancel" and dice.random() < 0.3:
            outcome = self.run_outside(session, tool, args, dice, about)
        elif tool != "cancel":
            outcome = session.call(tool, args, handler=partial(self.handle, dice, about))
        else:
            outcome = self.cancel(session, args, dice, about)
        self.note("reply", **about, status=outcome.status, recorded=outcome.recorded, result=outcome.result)

    def run_outside(self, session, tool, args, dice, about):
        """Begin a call, run it, and leave its report for any worker to finish, as this one then does too."""
        started = session.begin(tool, args, ticket=f"{dice.randrange(3)}/{session.request}", timeout="0.5s")
        if started.status != "started":
            return started
        try:
            report = {"result": self.handle(dice, about, **started.args)}
        except (ToolError, TimeoutError) as error:
            report = {"error": str(error), "nothing_happened": isinstance(error, ToolError)}
        self.reports[about["policy"]].write_text(json.dumps([session.id, started.call, report]))
        time.sleep(dice.random() / 200)
        return session.finish(started.call, **report)

    def finish_anothers_call(self, policy):
        with suppress(OSError, ValueError):  # there is no report yet, or it is half written
            session, call, report = json.loads(self.reports[policy].read_text())
            self.engines[policy].session(session, user="ana").finish(call, **report)

    def cancel(self, session, args, dice, about):
        """Ask, answer, and resume both this approval and one that another worker may be resuming too."""
        outcome = session.call("cancel", args, handler=partial(self.handle, dice, about))
        if outcome.status != "pending":
            return outcome
        with suppress(PolicyEngineError):
            self.engines[about["policy"]].approvals.approve(outcome.approval, by="ben")
            self.note("approved", approval=outcome.approval, **about)
        for _ in range(2):
            outcome = session.resume(outcome.approval, handler=partial(self.handle, dice, about))
        return outcome

    def handle(self, dice, about, key=None, **_):
        luck = dice.random()
        if luck < 0.1:
            raise ToolError("Refused.")
        self.note("effect", **about, key=key)
        time.sleep(dice.random() / 500)
        if luck < 0.13:
            raise TimeoutError
        return dice.getrandbits(32)

    def steps_never_hit(self):
        """Steps are found by function name, so a rename would otherwise leave one untested."""
        return sorted(set(STEPS) - {kill["step"] for kill in self.entries("kill")})

    def broken_promises(self):
        return [broken for policy in POLICIES for broken in self.broken_by(policy) + self.lost_records(policy)]

    def broken_by(self, policy):
        ran = self.entries("effect", policy)
        # The refund backend applies each injected key once, as the policy's `retry` assumes.
        effects = list({entry["key"] or index: entry for index, entry in enumerate(ran)}.values())
        count = Counter((it["tool"], it["order"]) for it in effects)
        broken = [
            f"ran twice: {it}" for it, times in count.items() if it[0] in ("pay", "refund", "get_order") and times > 1
        ]

        spent, sent = defaultdict(int), Counter(it["session"] for it in effects if it["tool"] == "send")
        for effect in effects:
            spent[effect["session"]] += effect["amount"] if effect["tool"] in ("pay", "refund") else 0
        broken += [
            f"exceeded a limit: {session}" for session, total in spent.items() if total > CAP or sent[session] > SENDS
        ]

        events = self.hosts[policy].events()
        answers = Counter(it["session"] for it in events if it["event"] == "approval" and it["status"] == "approved")
        cancels = Counter(it["session"] for it in effects if it["tool"] == "cancel")
        allowed = [it for it in events if it.get("effect") == "allow"]
        uses = Counter(it["approval"] for it in allowed if it["tool"] == "cancel")
        broken += [f"used an approval twice: {it}" for it in (cancels - answers) + (uses - Counter(set(uses)))]

        orders = (it["request"] if it["tool"] == "get_order" else it["args"].get("order") for it in allowed)
        logged = Counter((it["tool"], order or it["args"]["to"]) for it, order in zip(allowed, orders, strict=True))
        broken += [f"not in the log: {it}" for it in Counter((it["tool"], it["order"]) for it in ran) - logged]
        for unknown in self.engines[policy].keys.unknown():
            for other in set(POLICIES) - {policy}:
                with suppress(PolicyEngineError):
                    broken.append(f"reached another policy's key: {self.engines[other].keys.get(unknown.key)}")
        return broken

    def lost_records(self, policy):
        engine, lost = self.hosts[policy].load(clock=now), []
        for it in self.entries("reply", policy):
            if it["tool"] in ("pay", "refund") and it["status"] in ("ok", "duplicate") and it["recorded"]:
                args = {"order": it["order"], "amount": it["amount"]}
                repeat = engine.session(it["session"], user="ana").call(it["tool"], args)
                if (repeat.status, repeat.result) != ("duplicate", it["result"]):
                    lost.append(f"lost a record: {it}")
        answered = [it["approval"] for it in self.entries("approved", policy)]
        return lost + [f"lost an answer: {id}" for id in answered if engine.approvals.get(id).status == "pending"]

    def close(self):
        os.close(self.descriptor)
        for host in self.hosts.values():
            host.__exit__()


def crash(server):
    server.stop()
    server.start()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=12_000)
    parser.add_argument("--seed", type=int, default=0)
    options, failed = parser.parse_args(), False
    logging.getLogger("psycopg").setLevel(logging.ERROR)  # the pool reports each connection that the crash broke
    with Postgres() as server, Pgbouncer(server) as pooler:
        for name, database in {"sqlite": None, "postgres": server, "pgbouncer": pooler}.items():
            with tempfile.TemporaryDirectory() as folder:
                store = database.new_database() if database else f"sqlite:///{folder}/store.db"
                run = Run(Path(folder), store, options.calls, options.seed)
                run.go(partial(crash, server) if database else None)
                kills, broken = run.entries("kill"), run.broken_promises()
                broken += [f"never killed in {step}" for step in run.steps_never_hit()]
                print(f"{name}: {options.calls} calls, {len(run.entries('effect'))} effects")
                print(f"  replies: {dict(Counter(it['status'] for it in run.entries('reply')))}")
                print(f"  {len(kills)} kills, on {len({it['at'] for it in kills})} different lines")
                print(f"  kills by step: {dict(Counter(it['step'] for it in kills))}")
                print("\n".join(f"  {line}" for line in broken) or "  every promise held")
                failed |= bool(broken)
                run.close()
    return failed


if __name__ == "__main__":
    sys.exit(main())
