"""The page's routes, and the checks and error handling that wrap every view."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, closing, nullcontext
from functools import partial
from pathlib import Path

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, Response
from starlette.routing import Route

from policyengine.audit import warn
from policyengine.engine import Engine
from policyengine.errors import ApprovalError, PolicyEngineError
from policyengine.integrations import monitoring
from policyengine.integrations.page import views
from policyengine.integrations.page.guard import HEADERS, Guard
from policyengine.integrations.page.visit import Visit

View = Callable[[Visit], Response]

# A form holds a page's comments. A larger body gets 413 unread.
MAX_FORM = 2**20
_VIEWS: list[tuple[str, str, View]] = [
    ("GET", "/", views.waiting),
    ("GET", "/recent", views.history),
    ("GET", "/live", views.live),
    ("GET", "/approvals/{id}", views.approval),
    ("GET", "/approvals/{id}/arguments.json", views.approval_arguments),
    ("POST", "/approvals/{id}", views.answer),
    ("GET", "/unknown", views.unknown),
    ("GET", "/unknown/{key}", views.unknown_call),
    ("GET", "/unknown/{key}/arguments.json", views.unknown_arguments),
    ("POST", "/unknown/{key}", views.resolve),
    ("POST", "/back", views.go_back),
    ("GET", "/back", views.to_list),
    ("GET", "/sign-in", views.to_list),
    ("POST", "/sign-in", views.sign_in),
    ("POST", "/sign-out", views.sign_out),
    ("GET", "/{anything:path}", views.not_found),
]


def create_app(engine: Engine) -> Starlette:
    """Create the page's ASGI app from the `serve` settings. With a `slack` section, it also serves `/slack`.

    Raises `PolicyError` if either section is invalid.
    """
    guard = Guard(engine)
    # Monitoring and Slack skip the host check and authentication. Neither can read the queue.
    routes = [*monitoring.routes(engine), *map(_asset, ("style.css", "live.js", "icon.svg"))]
    slack = None
    if engine.settings.slack:
        from policyengine.integrations.slack import SlackCallbacks

        slack = SlackCallbacks(engine)
        routes.append(Route("/slack", slack, methods=["POST"]))
    for method, path, view in _VIEWS:
        routes.append(Route(path, partial(_serve, engine, guard, view), methods=[method], max_body_size=MAX_FORM))

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        with closing(slack) if slack else nullcontext():
            yield

    return Starlette(routes=routes, lifespan=lifespan)


async def _serve(engine: Engine, guard: Guard, view: View, request: Request) -> Response:
    visit = Visit(engine, guard, request)
    try:
        guard.check_host(request)
        visit.person = guard.identify(request)
        if request.method == "POST":
            guard.check_origin(request)
            visit.form = await request.form(max_files=0)
            guard.check_csrf_token(request, visit.form)
        if visit.person is None and view is not views.sign_in:
            view = views.ask_for_token
        response = await run_in_threadpool(view, visit)
    except HTTPException as error:
        response = visit.problem(error.status_code, error.detail)
    except ApprovalError as error:
        response = visit.problem(409 if request.method == "POST" else 404, _sentence(error))
    except PolicyEngineError as error:
        warn(str(error))
        response = visit.problem(503, _sentence(error))
    response.headers.update(HEADERS)
    return response


def _sentence(error: Exception) -> str:
    text = str(error)
    return f"{text[:1].upper()}{text[1:]}."


def _asset(name: str) -> Route:
    headers = HEADERS | {"Cache-Control": "no-cache"}  # an upgrade must not pair new pages with an old script
    return Route(f"/{name}", lambda _: FileResponse(Path(__file__).with_name(name), headers=headers), name=name)
