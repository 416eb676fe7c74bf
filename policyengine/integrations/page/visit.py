"""The context of one request, and template rendering."""

from __future__ import annotations

import re
from typing import Any
from urllib.parse import urlencode

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.datastructures import FormData, QueryParams
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, RedirectResponse, Response

from policyengine.engine import Engine
from policyengine.integrations import display
from policyengine.integrations.page import text
from policyengine.integrations.page.guard import Guard
from policyengine.integrations.page.identity import Person

_OWN_PATH = re.compile(r"/(recent|unknown|(approvals|unknown)/[a-z0-9]+)?")
_DRAFT = re.compile("comment-([a-z0-9]+)")


class Visit:
    """One request, with its authenticated approver and its parsed form."""

    def __init__(self, engine: Engine, guard: Guard, request: Request) -> None:
        self.engine = engine
        self.guard = guard
        self.request = request
        self.base: str = request.scope.get("root_path", "")  # where a host or a proxy has mounted the page
        self.person: Person | None = None
        self.form = FormData()

    @property
    def approver(self) -> Person:
        """The authenticated approver."""
        assert self.person is not None, "only the sign-in views run unauthenticated"
        return self.person

    @property
    def is_from_script(self) -> bool:
        """Whether the page's script made the request, and so wants JSON."""
        return self.request.headers.get("accept") == "application/json"

    @property
    def drafts(self) -> dict[str, str]:
        """The comments typed so far, by approval id. Without script, each form carries them to the next page."""
        named = ((_DRAFT.fullmatch(name), str(value)) for name, value in self.form.items())
        return {match[1]: value for match, value in named if match and value}

    def field(self, name: str) -> str:
        """Return a form field, or ""."""
        return str(self.form.get(name, ""))

    def fragment(self, template: str, **values: Any) -> str:
        """Render a template to text."""
        common = {
            "base": self.base,
            "person": self.person,
            "policy": self.engine.policy.name,
            "drafts": self.drafts,
            "back": own_location(self.field("back")),
        }
        return _templates.get_template(template).render(common, **values)

    def render(self, template: str, status: int = 200, **values: Any) -> Response:
        """Render a whole page."""
        csrf = self.guard.csrf_token(self.request)
        response = HTMLResponse(self.fragment(template, csrf=csrf, **values), status)
        self.guard.keep_csrf_token(self.request, response, csrf)
        return response

    def problem(self, status: int, message: str) -> Response:
        """Report an error, as a page or to the script."""
        if self.is_from_script:
            return JSONResponse({"notice": display.prose(message)}, status)
        return self.render("problem.html", status, message=message)

    def redirect(self, location: str) -> Response:
        """Redirect to one of the page's own locations."""
        return RedirectResponse(self.base + location, 303)


def location(path: str, **query: str | None) -> str:
    """Return a path with a query of the values that are set."""
    return f"{path}?{urlencode({name: value for name, value in query.items() if value})}".removesuffix("?")


def own_location(wanted: str) -> str:
    """Return a location that a form named if it is one of the page's own, and otherwise the list."""
    path, _, query = wanted.partition("?")
    return f"{path}?{QueryParams(query)}".removesuffix("?") if _OWN_PATH.fullmatch(path) else "/"


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(
    label=display.label,
    once_resolved=display.once_resolved,
    progress=display.progress,
    prose=display.prose,
    purpose=display.purpose,
    remember_offer=display.remember_offer,
    stamp=display.stamp,
    table=text.table,
    thousands="{:,}".format,
    until_resolved=display.until_resolved,
)
_templates.globals["max_comment"] = display.MAX_PROSE
