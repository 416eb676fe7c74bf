import subprocess
import sys

from prometheus_client.parser import text_string_to_metric_families
from starlette.applications import Starlette
from starlette.testclient import TestClient

from policyengine import Answer
from policyengine.integrations.monitoring import routes

POLICY = """
    facts: {risk: {type: number}}
    deny: {risky: {tools: cancel, when: facts.risk > 1}}
    approve: {all: {tools: pay}}
    audit: {all: {tools: '*', args: '*'}}
"""


def test_metrics_parse_and_hold_no_user_session_or_argument(local):
    def approver(record):
        return Answer(True, "private-approver") if record.args["amount"] == 1 else None

    engine = local.load(POLICY, metrics=True, audit="off", approver=approver)
    session = engine.session("private-session", user="private-user", facts={"risk": lambda _: 1 / 0})
    session.call("send", {"to": "private-argument"})
    session.call("cancel", {"order": "private-order"})
    session.call("private_made_up_tool")
    session.call("pay", {"amount": 1})
    session.call("pay", {"amount": 2})
    engine.reload()
    engine.blocks.add(user="private-user", by="ops")
    text = TestClient(Starlette(routes=routes(engine))).get("/metrics").text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]

    def total(name, **labels):
        return sum(s.value for s in samples if s.name == f"policyengine_{name}" and labels.items() <= s.labels.items())

    assert "private" not in text
    assert total("decisions_total", effect="deny", rule="deny.risky", errored="true", policy="shop") == 1
    assert total("decisions_total", effect="allow", errored="false") == 2
    assert total("outcomes_total", status="ok") == total("call_duration_seconds_count") == 2
    assert total("wait_duration_seconds_count", reason="approval") == 2
    assert total("reloads_total", result="loaded") == total("approvals_waiting") == total("blocks_active") == 1


def test_health_is_always_served_and_metrics_only_when_on(local):
    engine = local.load("")
    client = TestClient(Starlette(routes=routes(engine)))
    assert [client.get(path).status_code for path in ("/healthz", "/metrics")] == [200, 404]
    engine.close()
    assert client.get("/healthz").status_code == 503


def test_the_host_s_provider_gets_them_even_if_it_is_set_after_loading(local):
    local.write("")
    script = f"""
from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from policyengine import Engine

engine = Engine.load({str(local.policy)!r}, store="memory", audit="off")
reader = InMemoryMetricReader()
metrics.set_meter_provider(MeterProvider([reader]))
engine.session(user="ana").call("nothing")
print([metric.name for metric in reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics])
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert "policyengine.decisions" in printed
    assert "policyengine.calls.unknown" in printed
