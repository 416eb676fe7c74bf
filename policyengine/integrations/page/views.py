"""The page's views. Each runs in a thread, after the guard has checked the request."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, NamedTuple

from starlette.datastructures import QueryParams
from starlette.exceptions import HTTPException
from starlette.responses import JSONResponse, Response

from policyengine import Answer, Approval
from policyengine.audit import warn
from policyengine.errors import ApprovalError
from policyengine.integrations import display
from policyengine.integrations.page.cards import Card, call_name
from policyengine.integrations.page.visit import Visit, location, own_location

PER_PAGE = 20
_FILTERS = ("q", "tool", "user", "mine")
# Cards that one poll reports on. A list grows past a page as its calls are answered and others take their place.
_MAX_WATCHED = 100


class Notice(NamedTuple):
    """The result of what the approver just did."""

    text: str
    tone: str


class Listing(NamedTuple):
    """One page of a list, and the locations of this page, the first and the next."""

    records: list[Approval]
    filters: dict[str, str]
    here: str
    first: str | None
    next: str | None


def waiting(visit: Visit, query: Mapping[str, str] | None = None) -> Response:
    """List the waiting calls."""
    listing = _search(visit, "/", visit.request.query_params if query is None else query)
    return _tab(visit, "waiting.html", listing=listing, cards=[Card.of(visit, one) for one in listing.records])


def history(visit: Visit) -> Response:
    """List the calls that no longer wait, and the resolutions of unknown outcomes."""
    listing = _search(visit, "/recent", visit.request.query_params)
    return _tab(visit, "history.html", listing=listing, cards=[Card.of(visit, one) for one in listing.records])


def live(visit: Visit) -> Response:
    """Tell the script the counts, the state of the cards that it shows, and any new cards for its list."""
    query = visit.request.query_params
    shown = query.get("ids", "").split(",")[-_MAX_WATCHED:]
    listing = _search(visit, "/", QueryParams(query["list"].partition("?")[2])) if query.get("list") else None
    records = {record.id: record for record in listing.records} if listing else {}
    for id in set(shown) - records.keys():
        with suppress(ApprovalError):
            records[id] = visit.engine.approvals.get(id)
    cards = {id: Card.of(visit, record) for id, record in records.items()}
    update = {
        "counts": _counts(visit),
        "cards": {id: card.state() for id, card in cards.items()},
        "added": [visit.fragment("card.html", card=card) for id, card in cards.items() if id not in shown],
        "next": visit.base + listing.next if listing and listing.next else None,
    }
    return JSONResponse(update)


def approval(visit: Visit, id: str | None = None) -> Response:
    """Show one call in full."""
    record = visit.engine.approvals.get(id or visit.request.path_params["id"])
    return _tab(visit, "approval.html", card=Card.of(visit, record))


def approval_arguments(visit: Visit) -> Response:
    """Download a call's arguments."""
    return _download(visit.engine.approvals.get(visit.request.path_params["id"]).args)


def answer(visit: Visit) -> Response:
    """Record an answer, and say what became of it. The reply never puts another call's button under the pointer."""
    queue = visit.engine.approvals
    id = visit.request.path_params["id"]
    choice = _choice(visit, "answer", "approve", "remember", "reject")
    comment = visit.drafts.get(id, visit.field("comment")).replace("\r\n", "\n").strip()
    record = queue.get(id)
    if len(comment) > display.MAX_PROSE:
        status = 400
        sizes = f"the comment has {len(comment):,} characters, and the limit is {display.MAX_PROSE:,}"
        notice = Notice(f"Nothing was recorded: {sizes}. Shorten it and answer again.", "warning")
    else:
        given = Answer(choice != "reject", visit.approver.name, visit.approver.groups, comment, choice == "remember")
        try:
            record = queue.answer(id, given)
            status = 200
            done = f"You {'approved' if given.approved else 'rejected'} {call_name(record)}."
            notice = Notice(f"{done} {display.progress(record)}", "good" if given.approved else "bad")
        except ApprovalError as error:
            record = queue.get(id)
            status = 409
            notice = _refusal(record, given, error)
    card = Card.of(visit, record)
    if visit.is_from_script:
        return JSONResponse({"notice": notice.text, "card": card.state()}, status)
    was_sent = any((one.by, one.comment) == (visit.approver.name, comment) for one in record.answers)
    drafts = {other: draft for other, draft in visit.drafts.items() if other != id or not was_sent}
    return _tab(visit, "approval.html", status, card=card, notice=notice, drafts=drafts)


def go_back(visit: Visit) -> Response:
    """Return to the list that an answer was given from."""
    return _continue_to(visit, visit.field("back"))


def unknown(visit: Visit, notice: Notice | None = None) -> Response:
    """List the calls whose outcome is unknown."""
    since, _, key = visit.request.query_params.get("after", "").partition(" ")
    after = None
    with suppress(ValueError, OverflowError):
        after = (datetime.fromisoformat(since).astimezone(), key) if key.isascii() and key.isalnum() else None
    calls = visit.engine.keys.unknown(PER_PAGE + 1, after=after)
    last = calls[PER_PAGE - 1] if len(calls) > PER_PAGE else None
    following = location("/unknown", after=f"{last.since.isoformat()} {last.key}") if last else None
    listing = Listing([], {}, "/unknown", "/unknown" if after else None, following)
    return _tab(visit, "unknown.html", calls=calls[:PER_PAGE], listing=listing, notice=notice)


def unknown_call(visit: Visit) -> Response:
    """Show one call whose outcome is unknown, in full."""
    return _tab(visit, "call.html", call=visit.engine.keys.get(visit.request.path_params["key"]))


def unknown_arguments(visit: Visit) -> Response:
    """Download the arguments of a call whose outcome is unknown."""
    return _download(visit.engine.keys.get(visit.request.path_params["key"]).args)


def resolve(visit: Visit) -> Response:
    """Resolve an unknown outcome."""
    happened = _choice(visit, "happened", "yes", "no") == "yes"
    call = visit.engine.keys.get(visit.request.path_params["key"])
    visit.engine.keys.resolve(call.key, happened=happened, by=visit.approver.name)
    finding = f"{call_name(call)} {'happened' if happened else 'did not happen'}"
    return unknown(
        visit, Notice(f"The outcome is resolved: {finding}. {display.once_resolved(call, happened)}", "good")
    )


def ask_for_token(visit: Visit, refused: bool = False) -> Response:
    """Show the sign-in form in place of any other view."""
    if visit.is_from_script:
        return visit.problem(401, "You are signed out.")
    url = visit.request.url
    wanted = visit.field("next") or f"{url.path.removeprefix(visit.base)}?{url.query}"
    lapsed = visit.request.method == "POST" and not refused
    values = {"takes_tokens": bool(visit.guard.tokens), "refused": refused, "lapsed": lapsed}
    return visit.render("sign-in.html", 401, next=own_location(wanted), **values)


def sign_in(visit: Visit) -> Response:
    """Exchange a token for the sign-in cookie."""
    signed = visit.guard.tokens.issue_cookie(visit.field("token"))
    if signed is None:
        warn(f"a wrong token was given from {visit.request.client.host if visit.request.client else 'somewhere'}")
        return ask_for_token(visit, refused=True)
    visit.person = visit.guard.tokens.read_cookie(signed)
    response = _continue_to(visit, visit.field("next"))
    visit.guard.sign_in(response, signed)
    return response


def sign_out(visit: Visit) -> Response:
    """Clear the sign-in cookie."""
    response = visit.redirect("/")
    visit.guard.sign_out(response)
    return response


def to_list(visit: Visit) -> Response:
    """Redirect someone who has opened a form's address, such as `/sign-in`, to the list."""
    return visit.redirect("/")


def not_found(visit: Visit) -> Response:
    """Answer any other address."""
    return visit.problem(404, "There is no such page.")


def _search(visit: Visit, path: str, query: Mapping[str, str]) -> Listing:
    filters = {name: query.get(name, "").strip() for name in _FILTERS}
    after = query.get("after")
    records, following = visit.engine.approvals.search(
        filters["q"],
        tool=filters["tool"] or None,
        user=filters["user"] or None,
        by=visit.approver.name if filters["mine"] else None,
        groups=visit.approver.groups,
        history=path == "/recent",
        after=after,
        limit=PER_PAGE,
    )
    return Listing(
        records,
        filters,
        here=location(path, **filters, after=after),
        first=location(path, **filters) if after else None,
        next=location(path, **filters, after=following) if following else None,
    )


def _refusal(record: Approval, given: Answer, error: ApprovalError) -> Notice:
    if any((one.by, one.approved) == (given.by, given.approved) for one in record.answers):  # such as a double click
        return Notice(f"You had already answered {call_name(record)}. {display.summary(record)}", "warning")
    cause = (
        f"{display.label(str(error), display.MAX_PROSE)}." if record.status == "pending" else display.summary(record)
    )
    return Notice(f"Your answer to {call_name(record)} was not recorded. {cause}", "warning")


def _continue_to(visit: Visit, wanted: str) -> Response:
    """Go to one of the page's locations. A redirect would lose the drafts, so with any it is rendered here."""
    path, _, query = own_location(wanted).partition("?")
    with suppress(ApprovalError):
        if visit.drafts and path == "/":
            return waiting(visit, QueryParams(query))
        if visit.drafts and path.startswith("/approvals/"):
            return approval(visit, path.rpartition("/")[2])
    return visit.redirect(own_location(wanted))


def _counts(visit: Visit) -> dict[str, int]:
    return {"waiting": visit.engine.approvals.count(), "unknown": visit.engine.keys.count()}


def _tab(visit: Visit, template: str, status: int = 200, notice: Notice | None = None, **values: Any) -> Response:
    return visit.render(template, status, counts=_counts(visit), notice=notice, **values)


def _choice(visit: Visit, name: str, *choices: str) -> str:
    if visit.field(name) not in choices:
        raise HTTPException(400, f"The form's `{name}` must be one of: {', '.join(choices)}.")
    return visit.field(name)


def _download(args: dict[str, Any]) -> Response:
    headers = {"Content-Disposition": 'attachment; filename="arguments.json"'}
    return Response(display.as_json(args), headers=headers, media_type="application/json")
