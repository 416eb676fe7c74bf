"""The format of `*_test.yaml` files. The reader and the editors' JSON Schema both come from these models."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Annotated, Any, Literal, get_args

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from policyengine import Status
from policyengine.policy.kinds import CEL, parse_time
from policyengine.settings.section import Duration

START = datetime(2026, 1, 5, 12, tzinfo=UTC)  # a Monday noon, so that no test depends on the real time
LAST = "last"
# Enough to reach a daily limit one call at a time, in a few seconds. More is refused.
MAX_TIMES = 10_000


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("it must not be empty")
    return text


def _request(value: Any) -> Any:
    if value is not True and not (isinstance(value, str) and value.strip()):
        raise ValueError("write `true`, or the request's id in quotes")
    return value


_STRING = {"type": "string", "minLength": 1}
Text = Annotated[str, AfterValidator(_not_blank)]
Time = Annotated[
    datetime, BeforeValidator(parse_time), WithJsonSchema({**_STRING, "examples": ["2026-01-05T12:00:00Z"]})
]
_ONE_OR_LIST = BeforeValidator(lambda value: value if isinstance(value, list) else [value])
Names = Annotated[
    list[Text],
    _ONE_OR_LIST,
    WithJsonSchema({"anyOf": [_STRING, {"type": "array", "items": _STRING}]}),
]


class Model(BaseModel):
    """A strict, immutable part of a test file."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, use_attribute_docstrings=True, defer_build=True)


class SessionFields(Model):
    """The session that makes the calls. A field that is left out keeps its value."""

    id: Text | None = None
    """The session's id. By default, each user has one session."""
    user: Text | None = None
    """The user's name. The default is `tester`."""
    scopes: Names | None = None
    """The scopes that the host gives. The default is none."""
    facts: dict[str, Any] = {}
    """The facts that the host gives. Null removes one, unless its schema allows null."""


class CallStep(Model):
    """What the tool does if it runs, and the expected outcome."""

    returns: Any = None
    """The tool's result."""
    fails: Text | None = None
    """The tool raises `ToolError` with this message: it had no effect."""
    crashes: Text | None = None
    """The tool raises another exception with this message: its effect is unknown."""
    expect: Status
    """The call's status."""
    rule: Text | None = None
    """The rule that decides, such as `deny.read-first` or `scopes`. Required with `expect: denied`."""
    message: Names = []
    """Text that must be in what the model reads."""
    hides: Names = []
    """Text that must be neither in what the model reads nor in the result."""
    ran: bool | None = None
    """Whether the tool's handler runs."""
    error: bool = False
    """The rule denies because it cannot be evaluated. Without this, such a denial fails the test."""
    observed: Names | None = None
    """Exactly the rules with `observe: true` that would have acted."""
    remembered: Names | None = None
    """Exactly the `approve` rules that a remembered approval satisfies for this call."""
    excepted: Names | None = None
    """Exactly the exceptions that switch off a rule for this call."""
    filtered: Names | None = None
    """Exactly the `results` rules that change or withhold the result."""
    logged: Names | None = None
    """Exactly the arguments that the audit log would hold."""


class NewCall(CallStep):
    """A call that the model makes."""

    name: Text | None = None
    """A name by which later steps can refer to this call."""
    times: int = Field(1, ge=1, le=MAX_TIMES)
    """Make the call this many times, expecting the same of each."""


class Call(NewCall):
    """The model calls a tool."""

    call: Text
    """The tool's name."""
    args: dict[str, Any] = {}
    """The arguments."""


class Repeat(NewCall):
    """The model makes an earlier call again."""

    repeat: Text
    """`last`, or a call's `name`."""
    args: dict[str, Any] = {}
    """The arguments that differ this time."""


class Resume(CallStep):
    """The host resumes a pending call."""

    resume: Text
    """`last` for the latest call that was pending, or a call's `name`."""


class Answer(Model):
    """A person's answer to a pending call."""

    groups: Names = []
    """The approver's groups."""
    comment: str = ""
    """The approver's comment."""
    of: Text = LAST
    """The `name` of the call to answer. By default, the latest that was pending."""


class Approve(Answer):
    """A person approves a pending call."""

    approve: Text
    """The approver's id."""
    remember: bool = False
    """Let the approval also cover later calls, as the rule's `remember` allows."""
    expect: Literal["approved", "pending", "refused"] = "approved"
    """`pending` if another approval is still needed; `refused` if this person may not answer, or is too late."""


class Reject(Answer):
    """A person rejects a pending call."""

    reject: Text
    """The approver's id."""
    expect: Literal["rejected", "refused"] = "rejected"
    """`refused` if this person may not answer, or is too late."""


class Placement(Model):
    """What `tools[]` holds for a session like the current one. Each key takes names, globs and categories."""

    loaded: Names = []
    """Tools whose schemas are sent."""
    deferred: Names = []
    """Tools that wait behind `tool_search`."""
    hidden: Names = []
    """Tools that `visibility: scoped` leaves out."""


class Search(Model):
    """The model searches for tools."""

    search: Text
    """The query."""
    finds: Names
    """Tools that must be among the results."""


class SetSession(Model):
    """Changes the session."""

    session: SessionFields
    """Change the session's user, scopes, facts or id."""


class SetFacts(Model):
    """Changes facts."""

    facts: dict[str, Any]
    """Change some of the session's facts."""


class SetClock(Model):
    """Sets the clock."""

    now: Time
    """Set the clock."""


class Wait(Model):
    """Advances the clock."""

    wait: Duration
    """Advance the clock by a duration, such as 15m or 24h."""


class NewRequest(Model):
    """Starts a request."""

    new_request: Annotated[Literal[True] | Text, BeforeValidator(_request)]
    """The user's next turn begins: `true`, or the host's id for it."""


class UserSays(Model):
    """Starts a request with the user's message."""

    user_says: Text
    """The user's message, which `cameFrom` reads as the source `user`."""


class Restrict(Model):
    """Restricts the tools that later calls may use."""

    restrict: Names
    """Allow only these names, globs and categories from here on. '*' allows all again."""


Step = (
    Call
    | Repeat
    | Resume
    | Approve
    | Reject
    | Placement
    | Search
    | SetSession
    | SetFacts
    | SetClock
    | Wait
    | NewRequest
    | UserSays
    | Restrict
)

# The key that identifies each kind of step.
VERBS: dict[str, type[Step]] = {
    "call": Call,
    "repeat": Repeat,
    "resume": Resume,
    "approve": Approve,
    "reject": Reject,
    **dict.fromkeys(Placement.model_fields, Placement),
    "search": Search,
    "session": SetSession,
    "facts": SetFacts,
    "now": SetClock,
    "wait": Wait,
    "new_request": NewRequest,
    "user_says": UserSays,
    "restrict": Restrict,
}


Verdict = Literal["ok", "pending", "denied"]
VERDICTS = get_args(Verdict)
_VERDICT = {"enum": list(VERDICTS)}


class Invariant(Model):
    """A property of every possible call. Proving it needs the `diff` extra."""

    tools: Names
    """The names, globs and categories of the tools."""
    when: Annotated[Any, WithJsonSchema(CEL.schema)] = None
    """CEL: the calls that the invariant is about. By default, all."""
    expect: Annotated[
        list[Verdict], _ONE_OR_LIST, WithJsonSchema({"anyOf": [_VERDICT, {"type": "array", "items": _VERDICT}]})
    ]
    """The statuses that such a call may have."""


class Defaults(Model):
    """The values that every test in a file starts with."""

    version: Literal[1] = 1
    """The format's version."""
    session: SessionFields = SessionFields()
    """The session that makes the calls."""
    now: Time = START
    """The clock, which moves only when a step says so."""
    parameters: dict[str, Any] = {}
    """Values for the policy's parameters. They override `--config` and `--set`."""
    extender: Text | None = None
    """For a base: the name of a policy whose exceptions apply."""
    results: dict[str, Any] = {}
    """What each tool returns unless a step has `returns`."""


class File(Defaults):
    """Tests of a policy, run by `policyengine test`."""

    model_config = ConfigDict(json_schema_extra={"anyOf": [{"required": ["tests"]}, {"required": ["invariants"]}]})

    setup: list[Step] = []
    """Steps that run before each test's own."""
    tests: dict[str, Annotated[list[Step], Field(min_length=1)]] = Field(default_factory=dict, min_length=1)
    """Each test's name and its steps. Every test has a store of its own."""
    invariants: dict[str, Invariant] = Field(default_factory=dict, min_length=1)
    """Each invariant's name and what it claims."""
