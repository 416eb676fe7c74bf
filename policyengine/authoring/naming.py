"""Guesses what a tool does from its name and annotations."""

from __future__ import annotations

import re

from policyengine.catalog import Tool


def _any_of(words: str) -> frozenset[str]:
    return frozenset(words.split())


# For lint, which warns only of a tool that clearly writes.
_READS = _any_of("get list search read find fetch query show describe view check count lookup preview calculate is has")
_DRAFTS = _any_of("draft propose suggest compose")
_DELETES = _any_of("delete remove drop destroy purge erase wipe truncate terminate revoke")
_SENDS = _any_of("send email mail post publish tweet broadcast sms")
_PAYS = _any_of("pay refund charge transfer purchase buy withdraw payout")
_CHANGES = _any_of("create add insert update edit modify adjust write book cancel submit merge push commit reply")
_CHANGES |= _any_of("patch put move rename upload")
_WRITES = _CHANGES | _DELETES | _SENDS | _PAYS
_VERBS = _READS | _DRAFTS | _WRITES  # the first of these in a name says what the tool does
_MANY = _any_of("bulk batch all mass")
_MONEY = _any_of("payment payments money funds")
_ACCOUNTS = _any_of("account bank wallet savings")

# For the starter policy, which takes a tool for a write unless it clearly reads.
_READING = frozenset({"get", "list", "search", "read", "find", "show", "describe", "retrieve", "lookup"})
_READING_IF_CLAIMED = _READING | {"status", "diff", "log", "view", "query"}
_JOINING = frozenset({"and", "or", "then"})  # get_or_create
_PAYING = frozenset({"pay", "refund", "charge", "purchase", "buy", "withdraw", "payout"})
_MESSAGING = frozenset({"email", "mail", "reply", "tweet", "sms"})
_ISSUING = frozenset({"send", "post", "create", "add", "submit", "make", "issue", "place", "process", "transfer"})
_DELIVERED = _PAYING | _MESSAGING | {"payment", "money", "funds", "transfer", "order", "message", "comment", "invite"}


def split_words(name: str) -> list[str]:
    """Split a name in snake case or camel case into lower-case words."""
    return [word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)]


def write_words(tool: Tool) -> list[str]:
    """Return the words of a tool's name if it seems to write, or else an empty list."""
    words = split_words(tool.local_name)
    if words[:2] == ["api", "post"]:  # a name made from an OpenAPI operation holds HTTP's verb
        words[1] = "create" if _READS.isdisjoint(words) else "get"
    verb = next((word for word in words if word in _VERBS), "")
    hands_off = words[:2] == ["transfer", "to"] and _ACCOUNTS.isdisjoint(words)  # as agents pass a conversation on
    return words if verb in _WRITES and not hands_off and not tool.annotations["readOnlyHint"] else []


def risk_of(words: list[str]) -> str:
    """Name the risk that a write's words suggest, such as "a delete", or return "" if there is none."""
    verb = next((word for word in words if word in _WRITES), "")
    if verb in _DELETES:
        return "a delete"
    if verb in _PAYS or (verb in ("create", "submit", "send") and words[-1] in _MONEY | _PAYS):
        return "a payment"
    if verb in _SENDS:
        return "an outside send"
    return "" if _MANY.isdisjoint(words) else "a bulk write"


def only_reads(tool: Tool) -> bool:
    """Whether a tool seems only to read. A wrong guess skips approval, so the name must confirm `readOnlyHint`."""
    words = _words(tool)
    claim = tool.definition.get("annotations", {}).get("readOnlyHint")
    verbs = _READING_IF_CLAIMED.intersection(words) if claim else _READING.intersection(words[:1])
    return bool(verbs) and claim is not False and _JOINING.isdisjoint(words) and not write_words(tool)


def delivers(tool: Tool) -> bool:
    """Whether a tool seems to move money or send a message.

    An equal call to such a tool is almost always a retry. For other writes it is often meant: a file is written back
    to what it was, or a second commit has the same message.
    """
    words = _words(tool)
    if not words or only_reads(tool) or tool.annotations["idempotentHint"]:
        return False
    return words[0] in _PAYING | _MESSAGING or (words[-1] in _DELIVERED and not _ISSUING.isdisjoint(words[:-1]))


def _words(tool: Tool) -> list[str]:
    name = tool.local_name.split("__")[-1].removeprefix(f"{tool.server}_")  # as in slack_list_channels
    return split_words(name)
