import json
import os
import time

import pytest

from policyengine import Engine, PolicyError
from policyengine.fleet.watch import Watcher
from policyengine.policy import parse_duration
from tests.engine.host import OPEN, TOOLS, in_processes
from tests.fleet.support import command, eventually

HEAD = f"version: 1\nname: shop\ncatalog: tools.json\n{OPEN}"


def publish(folder, rules, tools=TOOLS):
    """Update a folder as the kubelet updates a ConfigMap volume."""
    version = folder / f"..{time.time_ns()}"
    version.mkdir(parents=True)
    files = {"policy.yaml": HEAD, "rules.yaml": f"version: 1\n{rules}", "tools.json": json.dumps(tools)}
    for name, text in files.items():
        (version / name).write_text(text)
    (folder / "..new").symlink_to(version.name)
    os.replace(folder / "..new", folder / "..data")
    for name in files:
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")


def denying(name):
    return f"deny: {{{name}: {{tools: send, when: session.user == 'ana'}}}}"


@pytest.fixture
def watching(local):
    local.policy = local.folder / "policy"
    publish(local.policy, denying("first"))
    return local.session(tools=None, watch="0.05s")


def test_a_swap_is_loaded_and_a_broken_one_keeps_the_last_policy_and_shows_in_status(local, watching, capsys):
    publish(local.policy, denying("second"))
    eventually(lambda: watching.decide("send").rule == "deny.second")
    good = local.engine.policy.digest
    publish(local.policy, "deny: {third: {tools: sned}}")
    [rejected] = eventually(lambda: local.events("policy_rejected"))
    assert (rejected["policy"], rejected["findings"][0]["code"]) == (good, "unknown-tool")
    assert watching.decide("send").rule == "deny.second"
    [worker] = local.engine.status().workers
    assert (worker.policy, worker.pid, worker.id) == (good, os.getpid(), rejected["worker"])
    code, printed = command(capsys, local, "status", "--check")
    assert (code, "RELOAD FAILED" in printed, "sned" in printed) == (1, True, True)
    publish(local.policy, denying("second"))
    eventually(lambda: command(capsys, local, "status", "--check")[0] == 0)
    assert [event["event"] for event in local.events()][1:] == ["policy_loaded", "policy_rejected", "policy_loaded"]


def test_status_shows_a_rejected_policy_s_error_and_not_its_warnings(local, watching):
    unused = ", ".join(f"unused_{number}: '1'" for number in range(30))
    publish(local.policy, f"variables: {{{unused}}}\ndeny: {{third: {{tools: sned}}}}")
    failed = eventually(lambda: local.engine.status().workers[0].failed_reload)
    assert ("sned" in failed.error, "warning" in failed.error) == (True, False)


def test_a_changed_catalog_is_loaded(local, watching):
    publish(local.policy, denying("first"), TOOLS[1:])
    eventually(lambda: "pay" not in local.engine.policy.tools)


def test_a_forked_worker_goes_on_watching(local, watching):
    def work():
        publish(local.policy, denying("second"))
        return eventually(lambda: watching.decide("send").rule == "deny.second")

    assert in_processes(1, work) == [True]


def test_files_count_only_once_they_have_held_still_before_and_during_the_read(tmp_path):
    folder = tmp_path / "policy"
    publish(folder, "")
    verdicts = []
    during_read = []

    def reload(held_still):
        if during_read:
            (folder / during_read.pop()).write_text("version: 1")
        verdicts.append(held_still())

    tick = Watcher(folder, parse_duration("1h"), reload)._check
    for number in range(5):
        (folder / f"{number}.yaml").write_text("version: 1")
        tick()
    (folder / "0.yaml").unlink()
    tick()
    assert verdicts == []
    during_read.append("late.yaml")
    for _ in range(5):
        tick()
    assert verdicts == [False, True]


def test_a_failed_reload_is_logged_without_watch_too(local):
    engine = local.load("")
    local.policy.write_text("")
    with pytest.raises(PolicyError):
        engine.reload()
    engine.set_tools(TOOLS)
    assert len(local.events("policy_rejected")) == 1
    assert engine.status().workers[0].failed_reload


def test_status_lists_live_workers_and_counts_unsettled_calls(host, capsys):
    rules = "approve: {all: {tools: pay}}\nidempotency: {once: {tools: cancel, key: args.order}}"
    session = host.session(rules, clock=None)
    session.call("pay", {"amount": 1})
    session.call("cancel", {"order": "A"}, handler=lambda order: 1 / 0)
    with Engine.load(host.policy, tools=TOOLS, store=host.store, audit="off"):
        eventually(lambda: len(host.engine.status().workers) == 2)
    status = json.loads(command(capsys, host, "status", "--format", "json")[1])
    assert (len(status["workers"]), status["waiting"], status["unknown"]) == (1, {"shop": 1}, {"shop": 1})


def test_the_heartbeat_logs_an_expired_approval(local, monkeypatch):
    monkeypatch.setattr("policyengine.fleet.heartbeat.REPORT_INTERVAL", 0)
    local.session("approve: {all: {tools: pay, timeout: 1m}}").call("pay", {"amount": 1})
    local.wait(minutes=2)
    eventually(lambda: [event["status"] for event in local.events("approval")] == ["pending", "expired"])


def test_a_base_is_watched_and_parameters_survive_a_reload(local, monkeypatch):
    base = local.folder / "base.yaml"
    text = (
        "version: 1\nname: security\nbase: true\ncatalog: tools.json\nparameters: {cap: {type: number, default: 1}}\n"
    )
    (local.folder / "tools.json").write_text(json.dumps(TOOLS))
    base.write_text(text + "deny: {first: {tools: pay, when: args.amount > cap}}")
    monkeypatch.setenv("POLICYENGINE_PARAMETERS__CAP", "500")
    session = local.session("extends: {security: {policy: base.yaml}}", watch="0.05s")
    base.write_text(text + "deny: {second: {tools: pay, when: args.amount > cap}}")
    eventually(lambda: session.decide("pay", {"amount": 501}).rule == "security/deny.second")
    assert session.decide("pay", {"amount": 500}).effect == "allow"


def test_parameters_keep_their_types_in_the_deployment_file(local):
    config = local.folder / "policyengine.yaml"
    config.write_text("parameters: {cap: 2.5, code: '007', users: [ana]}\nwatch: off")
    declared = "{cap: {type: number}, code: {type: string}, users: {type: array}}"
    engine = local.load(f"parameters: {declared}", config=config)
    assert engine.policy.parameters[""] == {"cap": 2.5, "code": "007", "users": ["ana"]}
