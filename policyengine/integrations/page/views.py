"""The page's views. Each runs in a thread, after the guard has checked the request."""

from __future__ import annotations

import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response

from policyengine import Answer, Approval
from policyengine.audit import warn
from policyengine.errors import ApprovalError, PolicyError
from policyengine.integrations import display
from policyengine.integrations.page.visit import Visit

PER_PAGE = 20
# Characters of arguments on a card in a list. A call with more is approved from its own page, which shows them.
CARD_ROOM = 1500
# Characters on a call's own page: about what a phone's browser can lay out. The rest is in the download.
PAGE_ROOM = 2**21
_RETURNS_TO = re.compile(r"/(recent|unknown|(approvals|unknown)/[a-z0-9]+)?")


@dataclass(frozen=True)
class Paging:
    number: int
    last: int

    @classmethod
    def of(cls, visit: Visit, total: int) -> Paging:
        last = max(1, -(-total // PER_PAGE))
        return cls(min(_page_number(visit), last), last)

    @property
    def offset(self) -> int:
        return (self.number - 1) * PER_PAGE


def waiting(visit: Visit) -> Response:
    queue = visit.engine.approvals
    paging, answered = Paging.of(visit, queue.count()), None
    cards = [(record, _obstacle(visit, record)) for record in queue.pending(PER_PAGE, paging.offset)]
    with suppress(ApprovalError):
        answered = queue.get(visit.request.query_params.get("answered", ""))
    return _tab(visit, "waiting.html", cards=cards, paging=paging, answered=answered, room=CARD_ROOM)


def recent(visit: Visit) -> Response:
    return _tab(visit, "recent.html", records=visit.engine.approvals.recent(PER_PAGE), room=CARD_ROOM // 3)


def approval(visit: Visit) -> Response:
    record = visit.engine.approvals.get(visit.request.path_params["id"])
    return _tab(visit, "approval.html", record=record, obstacle=_obstacle(visit, record), room=PAGE_ROOM)


def approval_arguments(visit: Visit) -> Response:
    return _download(visit.engine.approvals.get(visit.request.path_params["id"]).args)


def answer(visit: Visit) -> Response:
    approved, person = _choice(visit, "answer", "approve", "reject"), visit.approver
    comment = visit.field("comment").replace("\r\n", "\n").strip()
    if len(comment) > display.MAX_PROSE:
        raise HTTPException(400, f"A comment may have {display.MAX_PROSE:,} characters at most.")
    given = Answer(approved, person.name, person.groups, comment)
    record = visit.engine.approvals.answer(visit.request.path_params["id"], given)
    return visit.redirect(f"/?answered={record.id}&page={_page_number(visit)}")


def unknown(visit: Visit) -> Response:
    keys = visit.engine.keys
    paging, resolved = Paging.of(visit, keys.count()), "resolved" in visit.request.query_params
    calls = keys.unknown(PER_PAGE, paging.offset)
    return _tab(visit, "unknown.html", calls=calls, paging=paging, resolved=resolved, room=CARD_ROOM)


def unknown_call(visit: Visit) -> Response:
    return _tab(visit, "call.html", call=visit.engine.keys.get(visit.request.path_params["key"]), room=PAGE_ROOM)


def unknown_arguments(visit: Visit) -> Response:
    return _download(visit.engine.keys.get(visit.request.path_params["key"]).args)


def resolve(visit: Visit) -> Response:
    happened = _choice(visit, "happened", "yes", "no")
    visit.engine.keys.resolve(visit.request.path_params["key"], happened=happened, by=visit.approver.name)
    return visit.redirect(f"/unknown?resolved&page={_page_number(visit)}")


def ask_for_token(visit: Visit, refused: bool = False) -> Response:
    wanted = visit.field("next") or visit.request.url.path.removeprefix(visit.base)
    lapsed = visit.request.method == "POST" and not refused
    values = {"next": _safe(wanted), "takes_tokens": bool(visit.guard.tokens), "refused": refused, "lapsed": lapsed}
    return visit.render("sign-in.html", 401, **values)


def sign_in(visit: Visit) -> Response:
    if (signed := visit.guard.tokens.trade(visit.field("token"))) is None:
        warn(f"a wrong token was given from {visit.request.client.host if visit.request.client else 'somewhere'}")
        return ask_for_token(visit, refused=True)
    response = visit.redirect(_safe(visit.field("next")))
    visit.guard.sign_in(response, signed)
    return response


def sign_out(visit: Visit) -> Response:
    response = visit.redirect("/")
    visit.guard.sign_out(response)
    return response


def not_found(visit: Visit) -> Response:
    return visit.problem(404, "There is no such page.")


def _tab(visit: Visit, template: str, **values: Any) -> Response:
    counts = {"waiting": visit.engine.approvals.count(), "unknown": visit.engine.keys.count()}
    return visit.render(template, counts=counts, **values)


def _obstacle(visit: Visit, record: Approval) -> str | None:
    """Why this person cannot answer. One record whose rule fails must not take the page down."""
    if record.status != "pending":
        return None
    try:
        if visit.engine.approvals.may_answer(record.id, visit.approver.name, visit.approver.groups):
            return None
    except (ApprovalError, PolicyError) as error:
        return f"This call cannot be answered: {error}"
    return "The policy needs someone else to answer this one."


def _choice(visit: Visit, name: str, yes: str, no: str) -> bool:
    if visit.field(name) not in (yes, no):
        raise HTTPException(400, f"The form's `{name}` must be `{yes}` or `{no}`.")
    return visit.field(name) == yes


def _page_number(visit: Visit) -> int:
    text = visit.field("page") or visit.request.query_params.get("page", "")
    return int(text) if re.fullmatch("[1-9][0-9]{0,8}", text) else 1


def _safe(path: str) -> str:
    """Signing in leads only to one of the page's own addresses."""
    return path if _RETURNS_TO.fullmatch(path) else "/"


def _download(args: dict[str, Any]) -> Response:
    headers = {"Content-Disposition": 'attachment; filename="arguments.json"'}
    return Response(display.as_json(args), headers=headers, media_type="application/json")
