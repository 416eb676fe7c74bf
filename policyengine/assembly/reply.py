"""Write the reply to a `tool_search` call."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence

from msgspec import Struct

from policyengine.assembly.wire import Offer, definition_text
from policyengine.catalog import CALL, Tool

_MISS = (
    "No tool matches. Search again with other words for the action and its object, in the language of the tools' "
    "names, or give names from the menu as `select:a,b`."
)


class Found(Struct, frozen=True):
    """A search's reply. Send `references` if there are any, and otherwise `text`: the API refuses a mix."""

    tools: list[Tool]
    text: str
    references: list[dict[str, str]] | None


def make_reply(
    query: str,
    hits: Sequence[Tool],
    offer: Offer,
    shown: Mapping[str, str],
    unavailable: Collection[str],
    named: Collection[str],
) -> Found:
    """Describe the hits. `named` holds the `unavailable` servers whose names this model may see."""
    usable = [tool for tool in hits if tool.server not in unavailable]
    loaded = [tool for tool in usable if offer.loaded.get(tool.name) == tool.fingerprint]
    fresh = [tool for tool in usable if tool not in loaded]
    lines = []
    if named:
        servers = ", ".join(sorted(named))
        lines.append(f"These servers are unavailable just now, so their tools cannot be used: {servers}.")
    elif unavailable and not hits:
        lines.append("Nothing was found, but a server is unavailable just now. Try other words, or again later.")
    if down := [tool for tool in hits if tool not in usable]:
        lines.append(f"Found, but unavailable: {_names(down)}.")
    if loaded:
        lines.append(f"Already loaded, so call directly: {_names(loaded)}.")
    if changed := [tool for tool in fresh if shown.get(tool.name, tool.fingerprint) != tool.fingerprint]:
        lines.append(f"Changed since you last saw them: {_names(changed)}.")
    lines += _definitions(fresh, offer)

    best_is_down = bool(hits) and hits[0].server in unavailable
    outage_matters = best_is_down or any(server.casefold() in query.casefold() for server in named)
    as_offered = all(offer.deferred.get(tool.name) == tool.fingerprint for tool in fresh)
    references = None
    if offer.deferral == "native" and fresh and as_offered and not outage_matters:
        references = [{"type": "tool_reference", "tool_name": tool.wire_name} for tool in usable]
    return Found(usable, "\n".join(lines) or _MISS, references)


def _definitions(tools: list[Tool], offer: Offer) -> list[str]:
    lines = []
    if offer.deferral == "append":
        if added := [tool for tool in tools if tool.name not in offer.loaded]:
            lines.append(f"Added to your tools: {_names(added)}.")
        tools = [tool for tool in tools if tool.name in offer.loaded]
    if tools:
        how = f"through {CALL}" if offer.deferral == "bridge" and offer.deferred else "by name"
        lines += [f"Call these {how}:", *map(definition_text, tools)]
    return lines


def _names(tools: list[Tool]) -> str:
    return ", ".join(tool.wire_name for tool in tools)
