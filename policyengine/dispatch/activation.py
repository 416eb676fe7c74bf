"""The names that a call's expressions read. Each is computed when it is first read."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, TypeVar

from msgspec import Struct, structs

from policyengine._json import NotJson, as_object, copies, digest_plain, plain
from policyengine._results import Result
from policyengine.catalog.spelling import Spelling
from policyengine.cel import CelError
from policyengine.cel import Names as Names
from policyengine.dispatch.executor import SYNC, SyncExecutor
from policyengine.dispatch.facts import FactContext, Fields
from policyengine.dispatch.leases import HostCode, SessionLock
from policyengine.dispatch.request import Request
from policyengine.dispatch.sources import SourceSets, labels_of
from policyengine.dispatch.spelling import Respeller
from policyengine.dispatch.state import StateView
from policyengine.dispatch.verdicts import Deny, RuleError, Wait
from policyengine.policy.model import Rule, ToolRules, layered
from policyengine.policy.respelling import RESPELLER
from policyengine.policy.sections import Idempotency
from policyengine.store import sessions

T = TypeVar("T")
Resolver = Callable[["Activation", str], Any]


class Context(Struct, frozen=True):
    """How a call is judged. The defaults describe a dry run, which takes no lock and is never committed."""

    lock: SessionLock | None = None
    executor: SyncExecutor = SYNC
    fact_results: Mapping[str, Any] | None = None  # from a pass that stopped for the session lock
    resolver: Resolver | None = None  # supplies names in place of `resolve`

    @property
    def dry_run(self) -> bool:
        return self.lock is None


DRY_RUN = Context()


class Activation(Struct, frozen=True, eq=False):
    """A validated call, in which its rules look up names."""

    request: Request
    rules: ToolRules
    sent: dict[str, Any]  # the private copy of the arguments that approvers see and the handler gets
    context: Context
    _names: dict[str, Any] = {}  # those that have been computed
    _memo: dict[object, Any] = {}

    def __getitem__(self, name: str) -> Any:
        names = self._names
        if name not in names:
            names[name] = (self.context.resolver or resolve)(self, name)
        return names[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def bind(self, **names: Any) -> Names:
        """Return a view in which these names are added or replaced."""
        return _Bound(self, self._names | names)

    @property
    def respeller(self) -> Respeller | None:
        """What rewrites other spellings of the call's values, if any has a format."""
        return self._names.get(RESPELLER)

    def as_sent(self) -> Activation | None:
        """Return the call as release 0.1.0 saw it, to find the records that it stored. None if nothing differs."""
        tool, arguments = self.rules.tool, self.request.arguments
        if tool.is_taken_as_sent:
            return None
        args = tool.defaults | plain(arguments)
        if args == self["args"] and not self.respeller:
            return None
        context = structs.replace(self.context, fact_results=self.fact_results)
        return Activation(self.repeated(), self.rules, arguments, context, {"args": args})

    def evaluate(self, rule: Rule, program: Callable[[Names], T], names: Names | None = None) -> T:
        """Run one of a rule's programs. Raises `RuleError` if it fails."""
        try:
            return program(self if names is None else names)
        except Exception as error:
            raise RuleError(rule, error) from error

    def with_result(self, result: Result | None, state: StateView, layer: str) -> Names:
        """Return the names for a rule that follows the handler. Without a result, reading it is an error."""
        call = {**self[layered(layer, "call")], "errored": result is not None and result.is_error}
        names = {layered(layer, "state"): state.of_layer(layer), layered(layer, "call"): call}
        if result is not None:
            tool = self.rules.tool
            names["result"] = (result.unwrapped if tool.wraps_result else result).conformed(tool.fits_result_schema)
        return self.bind(**names)

    def user_request(self) -> str:
        """Return the id of the user's request, and confirm that the session is the user's."""
        caller = self.request.caller
        if known := self.known_request:
            caller.confirm()
            return known
        stored = self._memo["request"] = caller.refresh()
        return stored

    @property
    def known_request(self) -> str | None:
        """The id of the user's request, unless the store has yet to be asked for it."""
        return self.request.user_request or self._memo.get("request")

    def repeated(self) -> Request:
        """Return the request for another pass, with the arguments that were copied and the same user's request."""
        arguments = self.sent if self.rules.tool.is_taken_as_sent else self.request.arguments
        return structs.replace(self.request, arguments=arguments, user_request=self.known_request)

    @property
    def state(self) -> StateView:
        """The session's state, as this call reads it."""
        if "state" not in self._memo:
            self._memo["state"] = StateView(self.request, self.context.lock)
        view: StateView = self._memo["state"]
        return view

    @property
    def state_wait(self) -> Wait | None:
        """What a rule or a fact that tried to read `state` must wait for. Until then it has decided nothing."""
        return self.state.wait if "state" in self._memo else None

    @property
    def fact_results(self) -> dict[str, Any]:
        """What each fact function has returned, so that one call of it serves every layer."""
        results: dict[str, Any] = self._memo.setdefault("facts", dict(self.context.fact_results or {}))
        return results

    @property
    def key_rules(self) -> list[Idempotency]:
        """The idempotency rules that match. Raises `RuleError`."""
        if "key_rules" not in self._memo:
            rules = self.rules.of(Idempotency)
            ignored = rules[0].ignore if len(rules) == 1 else frozenset()  # so its own `when` can read the digest
            names = self.bind(call=self.call_fields(ignored)) if rules else self
            self._memo["key_rules"] = [rule for rule in rules if self.evaluate(rule, rule.when, names)]
        matching: list[Idempotency] = self._memo["key_rules"]
        return matching

    @property
    def ignored(self) -> frozenset[str]:
        """The arguments that `call.digest` leaves out."""
        return self.key_rules[0].ignore if self.key_rules else frozenset()

    def digest(self, ignored: frozenset[str]) -> str:
        """Hash the arguments, less the `ignored` ones. Stored keys depend on these inputs, null defaults included."""
        if ignored not in self._memo:
            args = dict.fromkeys(self.rules.tool.null_defaults) | self["args"]
            self._memo[ignored] = digest_plain({name: value for name, value in args.items() if name not in ignored})
        hashed: str = self._memo[ignored]
        return hashed

    def call_fields(self, ignored: frozenset[str] | None = None) -> dict[str, Any]:
        """Return CEL's `call`. Each field has a cost, so it is there only if a rule reads it."""
        fields: dict[str, Any] = {}
        if self._reads("call", "digest"):
            fields["digest"] = self.digest(self.ignored if ignored is None else ignored)
        if self._reads("call", "seq"):
            caller = self.request.caller
            seq = self.request.seq
            fields["seq"] = seq or sessions.calls_made(caller.runtime.store, caller.key, self.user_request()) + 1
        return fields

    def session_fields(self, layer: str) -> Mapping[str, Any]:
        """Return CEL's `session`. The store is asked for the request or the labels only if a rule reads them."""
        caller = self.request.caller
        fields = caller.fields
        request = self.user_request() if self._reads("session", "request") else self.known_request
        if request not in (None, fields["request"]):
            fields = {**fields, "request": request}
        if "session.labels" in self.rules.reads:
            fields = {**fields, "labels": labels_of(caller, layer)}
        return fields

    def forget(self, name: str) -> None:
        """Discard a name's value in every layer, so that the next read computes it again."""
        for key in [key for key in self._names if key.rpartition("/")[2] == name]:
            del self._names[key]

    def _reads(self, name: str, field: str) -> bool:
        return f"{name}.{field}" in self.rules.reads or f"{name}.*" in self.rules.reads


class _Bound(dict[str, Any]):
    def __init__(self, parent: Activation, names: Mapping[str, Any]) -> None:
        super().__init__(names)
        self._parent = parent

    def __missing__(self, name: str) -> Any:
        value = self[name] = self._parent[name]
        return value


def activate(request: Request, context: Context = DRY_RUN) -> Activation | Deny:
    """Find the tool's rules, then copy the arguments and validate them against its schema."""
    if request.refusal:
        return request.refusal
    try:
        rules = request.policy.rules[request.tool]
    except KeyError:
        if request.tool in request.policy.quarantined:
            message = "This tool is quarantined: its definition is invalid or no longer matches the policy."
            return Deny("unknown_tool", message)
        return Deny("unknown_tool", "There is no such tool.")
    tool, arguments = rules.tool, request.arguments
    try:
        sent, seen, _ = copies(arguments if type(arguments) is dict else as_object(arguments))
    except NotJson as error:
        return Deny("schema", f"The arguments are refused: {error}.")
    if not tool.is_valid(seen):
        return Deny("schema", f"The arguments do not fit the schema: {tool.problem(seen)}")
    if not tool.is_taken_as_sent:
        return with_arguments(structs.replace(request, arguments=sent), rules, context)
    return Activation(request, rules, sent, context, {"args": seen})


def with_arguments(request: Request, rules: ToolRules, context: Context) -> Activation:
    """Return an activation for a private copy of valid arguments, in canonical form and with their defaults."""
    tool = rules.tool
    spellings: list[Spelling] = []
    sent = tool.canonical(request.arguments, spellings) if tool.canonical else request.arguments
    names: dict[str, Any] = {"args": tool.with_defaults(plain(sent))}
    if spellings:
        names[RESPELLER] = Respeller(spellings)
    return Activation(request, rules, sent, context, names)


def resolve(activation: Activation, name: str) -> Any:
    """Compute one of CEL's names. A base's rules read names of their own, such as `security/state`."""
    request = activation.request
    layer, _, bare_name = name.rpartition("/")
    match bare_name:
        case "session":
            return activation.session_fields(layer)
        case "facts":
            return request.caller.facts(request.policy, partial(_invoke_fact, activation), layer)
        case "state":
            return activation.state.of_layer(layer)
        case "sources":
            return SourceSets(request.caller, layer)
        case "now":
            return request.caller.runtime.clock()
        case "call":
            return activation.call_fields(frozenset() if layer else None)  # `ignore` cannot bend a base's digest
    if name == RESPELLER:
        return None
    raise KeyError(name)


def _invoke_fact(activation: Activation, name: str, function: Callable[[FactContext], Any]) -> Any:
    if name in activation.fact_results:
        return activation.fact_results[name]
    tool = activation.rules.tool
    about = Fields(name=tool.name, server=tool.server, description=tool.description, annotations=tool.annotations)
    session = activation.session_fields("")
    # The function gets a copy of the arguments, so it cannot change what later rules see or what runs.
    context = FactContext(about, plain(activation["args"]), Fields(session), activation.state.of_layer(""))
    with HostCode(activation.context.lock):
        value = activation.context.executor.resolve(function(context))
    if activation.state_wait:  # the function may have caught the error, and its value must not be reused
        raise CelError("`state` cannot be read yet")
    activation.fact_results[name] = value
    return value
