"""Checks the handlers that a host gives its engine."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Mapping

from policyengine._text import closest
from policyengine.catalog import Catalog
from policyengine.dispatch.runtime import Handler
from policyengine.policy import Policy
from policyengine.settings import Settings

Handlers = Mapping[str, Handler] | Iterable[Handler]  # by tool name, or functions that are named for their tools


def handlers_by_name(handlers: Handlers | None, settings: Settings) -> Mapping[str, Handler]:
    """Return the handlers as a map. Raises `PolicyError` if a list has functions without distinct names."""
    if isinstance(handlers, Mapping):
        return handlers
    functions = [handlers] if callable(handlers) else list(handlers or ())
    named = {getattr(function, "__name__", "<lambda>"): function for function in functions}
    if "<lambda>" in named or len(named) < len(functions):
        hint = "pass a map, as in handlers={'refund': function}"
        raise settings.error("handlers", message="each function in a list needs a name of its own", hint=hint)
    return named


def with_function_tools(handlers: Mapping[str, Handler], catalog: Catalog | None) -> Mapping[str, Handler]:
    """Return the host's handlers, which it may change later, and behind them the tools given as functions."""
    if catalog and catalog.handlers:
        return ChainMap(handlers, catalog.handlers)  # type: ignore[arg-type]  # it is never written to
    return handlers


def check_handler_names(handlers: Mapping[str, Handler], policy: Policy, settings: Settings) -> None:
    """Refuse a misspelled name. Any other name may be that of a tool that `set_tools` will bring."""
    unhandled = {name: tool for name, tool in policy.tools.items() if name not in handlers}
    spellings = {spelling: name for name, tool in unhandled.items() for spelling in (tool.local_name, name)}
    for name, handler in handlers.items():
        if not callable(handler):
            raise settings.error("handlers", message=f"the handler for `{name}` is not callable")
        if name not in policy.tools and name not in policy.quarantined and (meant := closest(name, spellings, 0.85)):
            message = f"there is no tool `{name}`"
            raise settings.error("handlers", message=message, hint=f"did you mean `{spellings[meant]}`?")
