"""The context of one request, and template rendering."""

from __future__ import annotations

import re
from datetime import UTC, datetime
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from starlette.datastructures import FormData
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from policyengine.engine import Engine
from policyengine.integrations import display
from policyengine.integrations.page.guard import Guard
from policyengine.integrations.page.identity import Person


class Visit:
    def __init__(self, engine: Engine, guard: Guard, request: Request) -> None:
        self.engine, self.guard, self.request = engine, guard, request
        self.base: str = request.scope.get("root_path", "")  # where a host or a proxy has mounted the page
        self.person: Person | None = None
        self.form = FormData()

    @property
    def approver(self) -> Person:
        assert self.person is not None, "only the sign-in views run for a stranger"
        return self.person

    def field(self, name: str) -> str:
        return str(self.form.get(name, ""))

    def render(self, template: str, status: int = 200, **values: Any) -> Response:
        csrf = self.guard.form_value(self.request)
        common = {"base": self.base, "person": self.person, "policy": self.engine.policy.name, "csrf": csrf}
        page = _templates.get_template(template).render(common, now=datetime.now(UTC), **values)
        response = HTMLResponse(page, status)
        self.guard.keep_form_value(self.request, response, csrf)
        return response

    def problem(self, status: int, message: str) -> Response:
        return self.render("problem.html", status, message=message)

    def redirect(self, path: str) -> Response:
        return RedirectResponse(self.base + path, 303)


def _lines(value: str) -> str:
    r"""Start a new line after each `\n` in a JSON value, so that a file or a query can be read."""
    return re.sub(r"\\[\\n]", lambda escape: escape[0] + "\n" * (escape[0] == r"\n"), value)


_templates = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(
    arguments=display.arguments,
    label=display.label,
    prose=display.prose,
    span=display.span,
    stamp=display.stamp,
    standing=display.standing,
    lines=_lines,
    thousands="{:,}".format,
)
_templates.globals["max_comment"] = display.MAX_PROSE
