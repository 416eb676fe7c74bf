"""The format of `*_test.yaml` files. The reader and the editors' JSON Schema both come from these models."""

from __future__ import annotations

from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from policyengine import Status
from policyengine.policy.kinds import parse_time
from policyengine.settings.section import Duration

START = datetime(2026, 1, 5, 12, tzinfo=UTC)  # a Monday noon, so that no test depends on when it is run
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
Names = Annotated[
    list[Text],
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
    WithJsonSchema({"anyOf": [_STRING, {"type": "array", "items": _STRING}]}),
]


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, use_attribute_docstrings=True, defer_build=True)


class Who(Part):
    """Who is calling. What is left out stays as it was."""

    id: Text | None = None
    """Another id is another conversation. Each user has one to begin with."""
    user: Text | None = None
    """The user's name. At first, `tester`."""
    scopes: Names | None = None
    """The scopes that the host gives. At first, none."""
    facts: dict[str, Any] = {}
    """The facts that the host gives. Null takes one away, unless its schema allows null."""


class Attempt(Part):
    """What the tool does if it runs, and what should become of the call."""

    returns: Any = None
    """The tool's result."""
    fails: Text | None = None
    """The tool raises `ToolError` with this message: nothing happened."""
    crashes: Text | None = None
    """The tool raises another exception with this message: nobody knows what happened."""
    expect: Status
    """The call's status."""
    rule: Text | None = None
    """The rule that decides, such as `deny.read-first` or `scopes`. Required with `expect: denied`."""
    message: Names = []
    """Text that must be in what the model reads."""
    ran: bool | None = None
    """Whether the tool's handler runs."""
    error: bool = False
    """The rule denies because it cannot be evaluated. Without this, such a denial fails the test."""
    observed: Names | None = None
    """Exactly the rules with `observe: true` that would have acted."""
    logged: Names | None = None
    """Exactly the arguments that the audit log would hold."""


class Request(Attempt):
    name: Text | None = None
    """A name by which later steps can refer to this call."""
    times: int = Field(1, ge=1, le=MAX_TIMES)
    """Make the call this many times, expecting the same of each."""


class Call(Request):
    """The model calls a tool."""

    call: Text
    """The tool's name."""
    args: dict[str, Any] = {}
    """The arguments."""


class Repeat(Request):
    """The model makes an earlier call again."""

    repeat: Text
    """`last`, or a call's `name`."""
    args: dict[str, Any] = {}
    """The arguments that differ this time."""


class Resume(Attempt):
    """The host goes on with a call that was pending."""

    resume: Text
    """`last` for the latest call that was pending, or a call's `name`."""


class Reply(Part):
    groups: Names = []
    """The approver's groups."""
    comment: str = ""
    """The approver's comment."""
    of: Text = LAST
    """The `name` of the call to answer. By default, the latest that was pending."""


class Approve(Reply):
    """A person says yes."""

    approve: Text
    """The approver's id."""
    expect: Literal["approved", "pending", "refused"] = "approved"
    """`pending` if another yes is still needed; `refused` if this person may not answer, or is too late."""


class Reject(Reply):
    """A person says no."""

    reject: Text
    """The approver's id."""
    expect: Literal["rejected", "refused"] = "rejected"
    """`refused` if this person may not answer, or is too late."""


class Sees(Part):
    """What `tools[]` holds for a session like the current one. Each key takes names, globs and categories."""

    loaded: Names = []
    """Tools whose schemas are sent."""
    deferred: Names = []
    """Tools that wait behind `tool_search`."""
    hidden: Names = []
    """Tools that `visibility: scoped` leaves out."""


class Search(Part):
    """The model searches for tools."""

    search: Text
    """The query."""
    finds: Names
    """Tools that must be among the results."""


class Switch(Part):
    session: Who
    """Change who is calling."""


class Facts(Part):
    facts: dict[str, Any]
    """Change some of the session's facts."""


class Now(Part):
    now: Time
    """Set the clock."""


class Wait(Part):
    wait: Duration
    """Move the clock on, such as by 15m or 24h."""


class NewRequest(Part):
    new_request: Annotated[Literal[True] | Text, BeforeValidator(_request)]
    """The user's next turn begins: `true`, or the host's id for it."""


class Restrict(Part):
    restrict: Names
    """Allow only these names, globs and categories from here on. '*' allows all again."""


Step = Call | Repeat | Resume | Approve | Reject | Sees | Search | Switch | Facts | Now | Wait | NewRequest | Restrict

# The key that makes a step of each kind.
VERBS: dict[str, type[Step]] = {
    "call": Call,
    "repeat": Repeat,
    "resume": Resume,
    "approve": Approve,
    "reject": Reject,
    **dict.fromkeys(Sees.model_fields, Sees),
    "search": Search,
    "session": Switch,
    "facts": Facts,
    "now": Now,
    "wait": Wait,
    "new_request": NewRequest,
    "restrict": Restrict,
}


class Head(Part):
    """What every test of a file starts from."""

    version: Literal[1] = 1
    """The format's version."""
    session: Who = Who()
    """Who is calling."""
    now: Time = START
    """The clock, which moves only when a step says so."""
    results: dict[str, Any] = {}
    """What each tool returns where a step does not say."""


class File(Head):
    """Tests of a policy, run by `policyengine test`."""

    setup: list[Step] = []
    """Steps that run before each test's own."""
    tests: dict[str, Annotated[list[Step], Field(min_length=1)]] = Field(min_length=1)
    """Each test's name and its steps. Every test has a store of its own."""
