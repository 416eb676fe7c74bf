"""Holes are values that a record lacks. Reading one is a CEL error; a rule that does not need it still decides."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import partial
from typing import Any, NoReturn

from policyengine.authoring.replay import provenance
from policyengine.authoring.replay.gaps import Gaps
from policyengine.authoring.replay.records import Recorded
from policyengine.cel import CelError
from policyengine.dispatch.activation import Activation, resolve
from policyengine.dispatch.sources import USER, Lookup
from policyengine.policy.model import Condition, layered


class Holes:
    """Resolves CEL's names for one recorded call, and remembers the first hole that a rule read."""

    def __init__(self, record: Recorded, gaps: Gaps) -> None:
        self._record = record
        self._gaps = gaps
        self._first: str | None = None
        self.count = 0  # how many times a hole was read

    def miss(self, what: str) -> NoReturn:
        """Note that a rule read something that the record lacks, and fail that read."""
        self._first = self._first or what
        self.count += 1
        raise CelError(f"the record lacks {what}")

    def lacks(self, call: Activation) -> str | None:
        """Return the first thing that a rule read and the record does not hold, such as state behind a gap."""
        lost = [name for name in call.state.found_in_doubt if self._gaps.in_state(call.request.caller, name)]
        return self._first or (f"state.{lost[0]}" if lost else None)

    def prevents(self, call: Activation, condition: Condition) -> bool:
        """Return whether a condition fails to evaluate, and a hole may be the cause."""
        try:
            condition(call)
        except Exception:
            return self.lacks(call) is not None
        return False

    def resolve(self, call: Activation, name: str) -> Any:
        """Compute a name as dispatch does, with a hole wherever the record says nothing."""
        record = self._record
        if name in ("args", "result") or (name == "now" and record.time is None):
            self.miss(name)
        value = resolve(call, name)
        layer, _, root = name.rpartition("/")
        if root == "session":
            return self._session(call, layer, value)
        if root == "sources":
            return _Sources(partial(self._look_up, call, layer, value))
        if root == "facts":
            policy = call.request.policy
            return self._facts(value, policy.base_facts[layer] if layer else policy.facts)
        return value

    def _session(self, call: Activation, layer: str, session: Mapping[str, Any]) -> Mapping[str, Any]:
        record = self._record
        unknown = ["user"] if record.user is None else []
        if "labels" in session and provenance.may_lack_labels(call.request.caller, record, layer, session["labels"]):
            unknown.append("labels")
        return _PartialMap(self, "session", session, unknown) if unknown else session

    def _look_up(
        self, call: Activation, layer: str, sources: Mapping[str, Lookup], name: str, values: set[str]
    ) -> set[str]:
        found = sources[name](values)
        source = name if name == USER else layered(layer, name)
        if found != values and (missing := provenance.missing_from_source(call.request.caller, self._record, source)):
            self.miss(missing)
        return found

    def _facts(self, facts: Mapping[str, Any], declared: Collection[str]) -> Mapping[str, Any]:
        record = self._record
        missing = [name for name in declared if name not in record.facts]
        if record.unset_facts is None:  # a trace's author may have left out a fact that the host would give
            unset = [name for name in missing if name not in facts]
            return _PartialMap(self, "facts", facts, unknown=unset, absent=True) if unset else facts
        unknown = [name for name in missing if name not in record.unset_facts]
        return _PartialMap(self, "facts", facts, unknown) if unknown else facts


class _Sources(dict[str, Lookup]):
    def __init__(self, look_up: Callable[[str, set[str]], set[str]]) -> None:
        self._look_up = look_up

    def __missing__(self, name: str) -> Lookup:
        return partial(self._look_up, name)


class _PartialMap(Mapping[str, Any]):
    """A map with holes. With `absent`, those are known to have been unset, so `has()` can say so."""

    def __init__(
        self, holes: Holes, name: str, known: Mapping[str, Any], unknown: Collection[str], absent: bool = False
    ) -> None:
        self._holes = holes
        self._name = name
        self._known = known
        self._unknown = unknown
        self._absent = absent

    def __getitem__(self, key: str) -> Any:
        if key in self._unknown:
            self._holes.miss(f"{self._name}.{key}")
        return self._known[key]

    def __contains__(self, key: object) -> bool:
        if key in self._unknown and not self._absent:
            self._holes.miss(f"{self._name}.{key}")
        return key in self._known

    def __iter__(self) -> Iterator[str]:
        return (key for key in dict.fromkeys([*self._unknown, *self._known]) if key in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)
