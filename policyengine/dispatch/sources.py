"""CEL's `session.labels`, the sets that `cameFrom` reads, and the recording of the user's text.

Labels and sources only grow, so they are read without the session lock. A label is written before its call runs, and
so before the model can read the result. A source that is read too early lacks a value, which only restricts.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial

from policyengine._words import fold_case, has_phrase, joined_addresses, words_in
from policyengine.dispatch.caller import Caller
from policyengine.policy.model import layered
from policyengine.store import sources as records

USER = "user"
# A value under `user`, where nothing else is stored. It says that the host gives this session's text itself.
_GIVEN_BY_HOST = "host"

Lookup = Callable[[set[str]], set[str]]


def labels_of(caller: Caller, layer: str) -> list[str]:
    """Return the session's labels in one layer, without the layer's prefix."""
    caller.confirm()
    stored = records.labels(caller.runtime.store, caller.key)
    if layer:
        return [name.removeprefix(f"{layer}/") for name in stored if name.startswith(f"{layer}/")]
    return stored


class SourceSets(dict[str, Lookup]):
    """One layer's sources. Each is a function that returns those of some strings that the source supplied."""

    def __init__(self, caller: Caller, layer: str) -> None:
        caller.confirm()
        self._caller = caller
        self._layer = layer

    def __missing__(self, name: str) -> Lookup:
        caller = self._caller
        if name == USER:
            return lambda values: {value for value in values if _user_said(caller, value)}
        return partial(records.values_among, caller.runtime.store, caller.key, layered(self._layer, name))


def _user_said(caller: Caller, value: str) -> bool:
    phrase = fold_case(value)
    if phrase == fold_case(caller.user):
        return True
    words = words_in(phrase)
    if not words:
        return False
    rarest = max(words, key=len)  # a guess, which affects only how many messages are read
    return any(has_phrase(text, phrase) for text in records.texts_with(caller.runtime.store, caller.key, rarest))


def record_user_text(caller: Caller, text: str | Iterable[str], implied: bool = False) -> None:
    """Add the user's messages to the source `user`, if a rule reads it.

    `implied` text was taken from a conversation by an agent loop or an adapter. It is ignored in a session whose host
    has given text itself, since only the host knows which part of a message the user wrote.
    """
    runtime = caller.runtime
    if f"sources.{USER}" not in runtime.policy.reads:
        return
    caller.confirm()
    host_gives_text = bool(records.values_among(runtime.store, caller.key, USER, [_GIVEN_BY_HOST]))
    if implied and host_gives_text:
        return
    messages = {fold_case(message) for message in ([text] if isinstance(text, str) else text)}
    messages |= {" ".join(sorted(addresses)) for addresses in map(joined_addresses, messages) if addresses}
    new = sorted(message for message in messages if not records.has_text(runtime.store, caller.key, message))
    if not new and (implied or host_gives_text):
        return
    runtime.on_store_use()
    with runtime.store.transaction(durable=not implied) as sql:
        if not implied:
            records.add_values(sql, caller.key, USER, [_GIVEN_BY_HOST])
        for message in new:
            records.add_text(sql, caller.key, message, words_in(message))
