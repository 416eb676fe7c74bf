"""The API's request and response bodies. These types both validate requests and generate the OpenAPI document."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from policyengine import Effect
from policyengine.assembly.wire import FORMS
from policyengine.policy import parse_duration
from policyengine.session import Deferral, Format

# Leaves room for the host's name within the engine's limit on a session id.
MAX_NAME = 900

Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME)]


class HostSession(Struct, forbid_unknown_fields=True):
    """The conversation that a request belongs to. All of it must come from the host, and none from the model."""

    id: Annotated[Name, Meta(description="The conversation's id. Rules and the audit log see `HOST:ID`.")]
    user: Annotated[Name, Meta(description="The user whom the host has authenticated.")]
    scopes: Annotated[list[str], Meta(description="The scopes that the user holds.")] = []
    facts: Annotated[dict[str, Any], Meta(description="Values for the policy's `facts`.")] = {}
    request: Annotated[Name | None, Meta(description="The id of the user's current turn.")] = None
    text: Annotated[str | None, Meta(description="What the user wrote, for the source `user`.")] = None


class SessionBody(Struct, forbid_unknown_fields=True):
    """What every request holds."""

    session: HostSession


class ToolsRequest(SessionBody):
    """A request for the tool definitions to send to the model."""

    format: Format = "anthropic"
    deferral: Annotated[Deferral | None, Meta(description="By default `native` for Anthropic, else `bridge`.")] = None

    def __post_init__(self) -> None:
        deferrals = FORMS[self.format]
        if self.deferral and self.deferral not in deferrals:
            raise ValueError(f"`deferral` must be {' or '.join(deferrals)} for the format `{self.format}`")


class DecideRequest(SessionBody):
    """A tool call to judge."""

    tool: Annotated[str, Meta(description="The name that the model called.")]
    args: Annotated[dict[str, Any] | str, Meta(description="The model's arguments, or its JSON text.")] = {}


class CallRequest(DecideRequest):
    """A tool call to start."""

    ticket: Annotated[Name | None, Meta(description="The host's id for this call, which makes a retry safe.")] = None
    timeout: Annotated[str, Meta(description="How long the host has to finish the call, as in `30s` or `1h`.")] = "5m"

    def __post_init__(self) -> None:
        try:
            parse_duration(self.timeout)
        except ValueError as error:
            raise ValueError(f"`timeout`: {error}") from None


class FinishRequest(SessionBody):
    """How a started call ended. Give either `result` or `error`."""

    result: Annotated[Any, Meta(description="What the tool returned, which may be null.")] = UNSET
    error: Annotated[str | None, Meta(description="Why the tool failed.")] = None
    nothing_happened: Annotated[bool, Meta(description="With `error`: the call certainly had no effect.")] = False

    def __post_init__(self) -> None:
        if self.error is not None:
            if self.reported_result is not None:
                raise ValueError("give `result` or `error`, but not both")
        elif self.nothing_happened:
            raise ValueError("`nothing_happened` needs `error`")
        elif isinstance(self.result, UnsetType):  # JavaScript drops an undefined `error`, which must not mean success
            raise ValueError("give `result`, which may be null, or `error`")

    @property
    def reported_result(self) -> Any:
        """The result, or None if there is none."""
        return None if isinstance(self.result, UnsetType) else self.result


class ToolsResponse(Struct):
    """The `tools[]` for the model, which stays the same for the session's life unless the deferral is `append`."""

    tools: list[dict[str, Any]]


class DecideResponse(Struct):
    """What would happen to the call, and which rule decides it."""

    effect: Effect
    rule: str | None
    message: str


class CallResponse(Struct):
    """What has happened to a call. Run the tool only if `status` is `started`."""

    status: Literal["started", "ok", "failed", "denied", "pending", "duplicate", "unknown"]
    call: Annotated[str | None, Meta(description="The id of a call that has been started.")]
    tool: Annotated[str | None, Meta(description="With `started`: the tool to run, by its name in the catalog.")]
    args: Annotated[dict[str, Any] | None, Meta(description="With `started`: the arguments to run it with.")]
    approval: Annotated[str | None, Meta(description="The approval that the call waits for, or used.")]
    rule: Annotated[str | None, Meta(description="The rule that decided.")]
    text: Annotated[str, Meta(description="What the model should read.")]
    result: Annotated[Any, Meta(description="The result, after the policy's `results` rules.")]
    references: Annotated[
        list[dict[str, Any]] | None,
        Meta(description="From `tool_search` under native deferral: send these blocks in place of `text`."),
    ]


class ErrorResponse(Struct):
    """Why a request was refused."""

    error: Annotated[str, Meta(description="A stable code, such as `invalid_json`.")]
    message: Annotated[str, Meta(description="The cause and the next step, for a person.")]
