"""Judges the files that a call reaches without naming them: through a search, a glob or a symbolic link.

The policy sees only what a call names. So each such file is put to it as a dry run of `read` or `write`, and the call
is refused if the policy is stricter about that file than about the path that the call names.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from policyengine import Decision
from policyengine._text import printable
from policyengine.integrations.hook.line import Line
from policyengine.integrations.hook.paths import Budget, TooManyFilesError, as_text
from policyengine.integrations.hook.search import Search
from policyengine.integrations.hook.tools import Call, searches_of
from policyengine.session import Session

_STRICTNESS = {"approve": 1, "deny": 2}
_BATCH = 64  # paths in one dry run
_MAX_LISTED = 10  # paths in a refusal


def objection(session: Session, call: Call) -> str | None:
    """Return why a call is refused, or None."""
    budget = Budget()
    try:
        if call.tool != "shell":
            return _judge_searches(session, searches_of(call, budget), budget)
        line = Line(call.args["command"], call.args["cwd"], budget)
        return _judge_changes(session, line.changes()) or _judge_searches(session, line.searches(), budget)
    except TooManyFilesError as error:
        return f"Denied. {error} Name a smaller folder, exclude the large ones, or use rg, which skips ignored folders."


def _judge_changes(session: Session, changes: Iterable[tuple[str, str]]) -> str | None:
    for named, target in changes:
        if named == target:
            continue
        before, after = (session.decide("write", {"paths": [as_text(path)], "content": ""}) for path in (named, target))
        if _strictness(after) > _strictness(before):
            cause = f"A symbolic link leads this call to change {printable(target)}."
            return f"Denied ({after.rule}): {cause} If that is meant, name that path itself."
    return None


def _judge_searches(session: Session, searches: Iterable[Search], budget: Budget) -> str | None:
    refused: dict[str, Decision] = {}
    for search in searches:
        files = [file for file in search.files(budget) if file != search.named]
        if not files:
            continue
        allowed = _strictness(session.decide("read", {"paths": [search.named]}))
        for start in range(0, len(files), _BATCH):
            stricter = _stricter(session, files[start : start + _BATCH], allowed)
            refused |= {file: decision for file, decision in stricter if search.may_show(file)}
            if len(refused) > _MAX_LISTED:
                return _refusal(refused)
    return _refusal(refused) if refused else None


def _stricter(session: Session, files: Sequence[str], allowed: int) -> Iterator[tuple[str, Decision]]:
    """Yield the files that the policy is stricter about, found by bisection."""
    decision = session.decide("read", {"paths": [as_text(file) for file in files]})
    if _strictness(decision) <= allowed:
        return
    if len(files) == 1:
        yield files[0], decision
        return
    middle = len(files) // 2
    yield from _stricter(session, files[:middle], allowed)
    yield from _stricter(session, files[middle:], allowed)


def _strictness(decision: Decision) -> int:
    return _STRICTNESS.get(decision.effect, 0)


def _refusal(refused: dict[str, Decision]) -> str:
    rule = max(refused.values(), key=_strictness).rule
    files = ", ".join(map(printable, sorted(refused)[:_MAX_LISTED]))
    others = " and others" if len(refused) > _MAX_LISTED else ""
    return (
        f"Denied ({rule}): This call would also read {files}{others}. "
        "Exclude those files, or name only the folders or kinds of file that you need."
    )
