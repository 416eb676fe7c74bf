"""Facts: values that the host supplies to rules, and that the model cannot influence."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from policyengine._json import NotJson, plain
from policyengine.cel import CelError
from policyengine.policy.model import Fact

Invoke = Callable[[str, Callable[..., Any]], Any]  # calls a fact's function, given its name


class Fields(dict[str, Any]):
    """A map whose entries are attributes too, so that Python reads `session.user` as CEL does."""

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(name) from None


@dataclass(frozen=True)
class FactContext:
    """The argument of a fact function."""

    tool: Fields
    args: dict[str, Any]
    session: Fields
    state: Mapping[str, Any]


def check_plain_facts(declared: Mapping[str, Fact], supplied: Mapping[str, Any]) -> dict[str, Any]:
    """Return the defaults, and the supplied values that fit their schemas. `Facts` calls or refuses the rest."""
    values = {name: fact.default for name, fact in declared.items() if fact.has_default and name not in supplied}
    for name in declared.keys() & supplied.keys():
        if not callable(supplied[name]):
            with suppress(CelError):
                values[name] = _checked(name, declared[name], supplied[name])
    return values


class Facts(Mapping[str, Any]):
    """CEL's `facts`. Calls each function when a rule first reads it, and remembers the value or the failure."""

    def __init__(
        self,
        declared: Mapping[str, Fact],
        supplied: Mapping[str, Any],
        known: Mapping[str, Any],
        invoke: Invoke | None,
    ) -> None:
        self._declared, self._supplied, self._invoke = declared, supplied, invoke
        self._known = dict(known)

    def __getitem__(self, name: str) -> Any:
        if name not in self._known:
            if name not in self:
                raise CelError(f"the host did not supply the fact `{name}`")
            try:
                self._known[name] = _checked(name, self._declared[name], self._fetch(name))
            except CelError as error:
                self._known[name] = error
        value = self._known[name]
        if isinstance(value, CelError):
            raise value
        return value

    def __contains__(self, name: object) -> bool:
        return name in self._known or (name in self._declared and name in self._supplied)

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._declared if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _fetch(self, name: str) -> Any:
        value = self._supplied[name]
        if not callable(value):
            return value
        if self._invoke is None:
            raise CelError(f"the fact `{name}` is a function, which only dispatch calls")
        try:
            return self._invoke(name, value)
        except Exception as error:  # its text may hold anything, and the model reads ours
            raise CelError(f"the fact `{name}` failed with {type(error).__name__}") from error


def _checked(name: str, fact: Fact, value: Any) -> Any:
    try:
        value = plain(value)
    except NotJson as error:
        raise CelError(f"the fact `{name}` is not JSON: {error}") from None
    if problem := fact.problem(value):
        raise CelError(f"the fact `{name}` does not fit its schema: {problem}")
    return value
