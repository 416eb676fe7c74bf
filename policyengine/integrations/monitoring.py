"""The `/healthz` and `/metrics` routes that every server has. Neither needs authentication, or shows a call."""

from __future__ import annotations

from functools import partial

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from policyengine.engine import Engine

_HEADERS = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff"}


def routes(engine: Engine) -> list[Route]:
    """Return `/healthz`, and `/metrics` if the `metrics` setting is on, for a Starlette or FastAPI app."""
    health = Route("/healthz", partial(_health, engine))
    return [health, Route("/metrics", partial(_metrics, engine))] if engine.settings.metrics else [health]


def _health(engine: Engine, _: Request) -> Response:
    if engine.is_healthy():
        return JSONResponse({"status": "ok"}, 200, _HEADERS)
    return JSONResponse({"status": "store unavailable"}, 503, _HEADERS)


def _metrics(engine: Engine, _: Request) -> Response:
    return Response(engine.prometheus_metrics(), 200, _HEADERS, "text/plain; version=0.0.4; charset=utf-8")
