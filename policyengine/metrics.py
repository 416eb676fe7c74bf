"""OpenTelemetry metrics, derived from the audit events. No attribute holds a user, a session or an argument."""

from __future__ import annotations

import sys
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from policyengine.dispatch.runtime import Runtime
from policyengine.errors import StoreError

Gauges = dict[str, Callable[[], int]]  # by a name in `_GAUGES`

# Seconds, from a cached lookup to a person's answer.
_BUCKETS = [0.001, 0.005, 0.025, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300]
# After the store fails, gauges leave it alone for this long, which covers the rest of one collection.
_COLLECTION_SECONDS = 1
_GAUGES = {
    "approvals.waiting": "Calls that wait for approval.",
    "calls.unknown": "Calls whose outcome is unknown.",
    "blocks.active": "Blocks in force.",
    "reload.failing": "1 if the last reload was rejected, so that an older policy is in force.",
}


class Metrics:
    """One engine's metrics. They go to the host's meter provider if it has one, and to Prometheus if that is on."""

    def __init__(self, runtime: Runtime, gauges: Gauges) -> None:
        self._runtime = runtime
        self._gauges = gauges
        self._instruments: list[_Instruments] = []
        self._connecting = threading.Lock()
        self._has_host_provider = False
        self._registry: Any = None
        self._store_failed_at = float("-inf")

    def serve_prometheus(self) -> None:
        """Collect metrics for `prometheus_text`. Raises `ImportError` without the `metrics` extra."""
        from opentelemetry.exporter.prometheus import PrometheusMetricReader
        from opentelemetry.sdk.metrics import MeterProvider
        from prometheus_client import CollectorRegistry

        self._registry = CollectorRegistry()
        reader = PrometheusMetricReader(disable_target_info=True, scope_info_enabled=False, registry=self._registry)
        self._connect(MeterProvider([reader], shutdown_on_exit=False))

    def prometheus_text(self) -> bytes:
        """Return the metrics in Prometheus's text format. The gauges read the store."""
        from prometheus_client import generate_latest

        return generate_latest(self._registry)

    def find_host_provider(self) -> None:
        """Start recording to the host's global provider, once it has set one. Never imports OpenTelemetry."""
        if self._has_host_provider or "opentelemetry.metrics" not in sys.modules:
            return
        provider = sys.modules["opentelemetry.metrics"].get_meter_provider()
        is_placeholder = type(provider).__module__.startswith("opentelemetry.metrics")
        if not is_placeholder and self._connecting.acquire(blocking=False):  # never released: it connects once
            self._has_host_provider = True
            self._connect(provider)

    def close(self) -> None:
        """Stop reporting the gauges."""
        _reporting.discard(self)

    def _connect(self, provider: Any) -> None:
        self._instruments.append(_Instruments(provider))
        _reporting.add(self)
        if len(self._instruments) == 1:
            self._runtime.audit.observe(self._record_event)
            self._runtime.on_wait = self._record_wait

    def _read_gauge(self, name: str) -> int | None:
        """Return None while the store is down. If each gauge waited for it, the whole collection would time out."""
        if time.monotonic() - self._store_failed_at < _COLLECTION_SECONDS:
            return None
        try:
            return self._gauges[name]()
        except StoreError:
            self._store_failed_at = time.monotonic()
            return None

    def _record_event(self, event: str, fields: dict[str, Any]) -> None:
        policy = self._runtime.policy
        labels: dict[str, Any] = {"policy": policy.name}
        if event in ("decision", "outcome", "approval"):
            labels["tool"] = fields["tool"] if fields["tool"] in policy.tools else ""  # a model can make a name up
        for instruments in self._instruments:
            instruments.record(event, fields, labels)

    def _record_wait(self, reason: str, seconds: float) -> None:
        for instruments in self._instruments:
            instruments.waits.record(seconds, {"policy": self._runtime.policy.name, "reason": reason})


class _Instruments:
    def __init__(self, provider: Any) -> None:
        meter = provider.get_meter("policyengine")
        counter = meter.create_counter
        histogram = partial(meter.create_histogram, unit="s", explicit_bucket_boundaries_advisory=_BUCKETS)
        self.provider = provider
        self.decisions = counter("policyengine.decisions", description="Calls checked against the policy.")
        self.outcomes = counter("policyengine.outcomes", description="Handlers that have ended.")
        self.approvals = counter("policyengine.approvals", description="Approvals requested, answered or ended.")
        self.reloads = counter("policyengine.reloads", description="Changes of policy or catalog, and rejections.")
        self.durations = histogram("policyengine.call.duration", description="How long handlers ran.")
        self.waits = histogram("policyengine.wait.duration", description="How long calls waited before running.")
        for name, description in _GAUGES.items():
            callback = partial(_observe, provider, name)
            meter.create_observable_gauge(f"policyengine.{name}", [callback], description=description)

    def record(self, event: str, fields: dict[str, Any], labels: dict[str, Any]) -> None:
        if event == "decision":
            verdict = {
                "effect": fields["effect"],
                "rule": fields.get("rule") or "",
                "errored": fields.get("errored", False),
            }
            self.decisions.add(1, labels | verdict)
        elif event == "outcome" and "resolved_by" not in fields:
            self.outcomes.add(1, labels | {"status": fields["status"]})
            if "duration_ms" in fields:
                self.durations.record(fields["duration_ms"] / 1000, labels)
        elif event == "approval":
            self.approvals.add(1, labels | {"status": fields["status"]})
        elif event in ("policy_loaded", "policy_rejected"):
            self.reloads.add(1, labels | {"result": event.removeprefix("policy_")})


# A provider keeps only the first callback for a gauge's name, so that callback reports for every engine.
_reporting: weakref.WeakSet[Metrics] = weakref.WeakSet()


def _observe(provider: Any, name: str, _options: object) -> Iterator[Any]:
    from opentelemetry.metrics import Observation

    for metrics in list(_reporting):
        if any(instruments.provider is provider for instruments in metrics._instruments):
            value = metrics._read_gauge(name)
            if value is not None:
                yield Observation(value, {"policy": metrics._runtime.policy.name})
