"""Renders an approval record as a Slack message. Text from a model or a user is never interpreted as markup."""

from __future__ import annotations

import html
from collections.abc import Callable
from functools import partial
from typing import Any

from policyengine import Approval
from policyengine._text import escape
from policyengine.integrations import display

Block = dict[str, Any]

# Slack rejects a text of over 3,000 characters, escapes included. A longer one is truncated, with a note.
MAX_TEXT = 2990
_DEFAULTS_ROOM = 1000
_CUT = "Not everything is shown here."


def render(record: Approval, page: str | None) -> dict[str, Any]:
    """Build the content for `chat.postMessage` or `chat.update`. `page` is the approval page's URL, if any."""
    waiting = record.status == "pending"
    title = "Approval needed" if waiting else display.standing(record).capitalize()
    heading = f"{title}: `{_code(display.label(record.tool))}`"
    room = _room(lambda room: _code(str(display.arguments(record.args, room))))
    arguments = display.arguments(record.args, room)
    defaults = display.arguments(record.defaults, _DEFAULTS_ROOM)
    offer = display.remember_offer(record) if waiting else ""
    elsewhere = f"See it with `policyengine approvals show {record.id}`"
    if page:
        elsewhere = f"<{escaped(page)}/approvals/{record.id}|Open it on the approval page>"
    blocks = [
        _section(_markup(f"*{heading}*\nAsked by `{_code(display.label(record.user))}`")),
        *_prose(record.message),
        *_prose("\n".join(filter(None, map(display.purpose, record.requirements)))),
        _section(_markup(f"```{_code(str(arguments))}```")),
        *([] if arguments.complete else [_section(_markup(f"*{_CUT}* {elsewhere}."))]),
        *_prose(f"Defaults that will apply:\n{defaults}" if record.defaults else ""),
        *_prose("\n".join(map(display.verdict, record.answers))),
        *_prose(offer and f"“Approve and remember” also covers {offer}."),
        {"type": "context", "elements": [_markup(_footer(record)), _markup(elsewhere)]},
        *(_controls(record, arguments.complete, bool(offer)) if waiting else []),
    ]
    return {"text": heading, "blocks": blocks, "parse": "none"}  # `text` is what a notification shows


def read_comment(payload: dict[str, Any]) -> str:
    """Return the text that was in the message's comment box at the time of a click."""
    box = payload.get("state", {}).get("values", {}).get("comment", {})
    return str(box.get("comment", {}).get("value") or "")


def escaped(text: str) -> str:
    """Escape the three characters that Slack treats as control characters."""
    return html.escape(text, quote=False)


def _code(text: str) -> str:
    """Escape text for a code span, where the backtick is the only markup."""
    return escaped(text).replace("`", escape("`"))


def _room(written: Callable[[int], str]) -> int:
    """Estimate how many source characters fit in `MAX_TEXT`. `written` renders the text cut to a given length."""
    room = MAX_TEXT
    while len(written(room)) > MAX_TEXT:
        room = room * 4 // 5
    return room


def _prose(text: str) -> list[Block]:
    shortened = partial(display.prose, text)
    written = escaped(shortened(_room(lambda room: escaped(shortened(room)))))
    return [_section(_plain(written))] if written.strip() else []


def _footer(record: Approval) -> str:
    names = record.rules
    if record.status == "pending":
        names = [display.tally(one) for one in record.requirements if one.rule in record.waiting_on]
    rules = f"`{_code(display.label(', '.join(names), display.MAX_PROSE // 2))}`"
    if record.status != "pending":
        return f"Rule {rules}"
    time = f"<!date^{int(record.expires.timestamp())}^{{date_short_pretty}} {{time}}|{display.stamp(record.expires)}>"
    return f"Waiting on {rules} until {time}"


def _controls(record: Approval, complete: bool, may_remember: bool) -> list[Block]:
    def button(action: str, text: str) -> Block:
        return {"type": "button", "action_id": action, "text": _plain(text), "value": record.id}

    approvals = [button("approve", "Approve") | {"style": "primary"}]
    if may_remember:
        approvals.append(button("remember", "Approve and remember"))
    reject = button("reject", "Reject") | {"style": "danger"}
    if not complete:
        confirm = {
            "title": _plain("Approve the whole call?"),
            "text": _plain(f"{_CUT} The call runs with all of its arguments."),
            "confirm": _plain("Approve"),
            "deny": _plain("Go back"),
        }
        approvals = [approve | {"confirm": confirm} for approve in approvals]
    box = {"type": "plain_text_input", "action_id": "comment", "max_length": display.MAX_PROSE}
    return [
        {"type": "input", "block_id": "comment", "optional": True, "label": _plain("Comment"), "element": box},
        {"type": "actions", "block_id": "answer", "elements": [*approvals, reject]},
    ]


def _section(text: Block) -> Block:
    return {"type": "section", "text": text}


def _plain(text: str) -> Block:
    return {"type": "plain_text", "text": text, "emoji": False}


def _markup(text: str) -> Block:
    return {"type": "mrkdwn", "text": text, "verbatim": True}  # verbatim: no automatic links or mentions
