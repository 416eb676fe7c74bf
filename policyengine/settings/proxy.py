"""The deployment file's sections for `policyengine proxy`."""

from __future__ import annotations

from datetime import timedelta
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from policyengine.settings.section import Duration, Section, expand

if TYPE_CHECKING:
    from policyengine.settings import Settings

# Other clients' spellings of the same keys and values.
_KEYS = {
    "transport": "type",
    "transportType": "type",
    "serverUrl": "url",
    "httpUrl": "url",
    "tools": "includeTools",
    "disabledTools": "excludeTools",
}
_TYPES = {"local": "stdio", "remote": "http", "streamablehttp": "http"}
# These tell a client how to prompt, or are in a unit that differs by client. The policy and `proxy` decide instead.
_CLIENTS_OWN = {"autoApprove", "alwaysAllow", "trust", "timeout", "description", "name", "source"}


def _as_text(value: Any) -> Any:
    """`PORT: 5432` and `DEBUG: true` are meant as text."""
    return str(value).lower() if isinstance(value, int | float) else value


def _as_type(name: Any) -> Any:
    plain = str(name).lower().replace("-", "").replace("_", "")
    return _TYPES.get(plain, plain)


Transport = Annotated[Literal["stdio", "http", "sse"], BeforeValidator(_as_type, json_schema_input_type=str)]
Text = Annotated[str, BeforeValidator(_as_text, json_schema_input_type=str | float | bool)]
Words = Annotated[
    list[str],
    BeforeValidator(lambda it: it.split() if isinstance(it, str) else it, json_schema_input_type=str | list[str]),
]


class McpServer(Section):
    """An upstream server, as MCP clients write it. `${VAR}` and `${VAR:-default}` are filled in when it starts."""

    model_config = ConfigDict(extra="allow")  # every client adds keys of its own; the proxy names those that it skips

    type: Transport | None = None
    """`stdio`, `http` or `sse`. By default, `stdio` for a `command` and `http` for a `url`."""
    command: str | None = None
    """The program to start."""
    args: list[Text] = Field([], repr=False)
    env: dict[str, Text] = Field({}, repr=False)
    """Added to HOME, LOGNAME, PATH, SHELL, TERM and USER, which are all that the program inherits."""
    cwd: str = "."
    """Where the program runs, relative to the deployment file."""
    url: str | None = Field(None, repr=False)
    """The address of a remote server."""
    headers: dict[str, Text] = Field({}, repr=False)
    """Sent with each request. The caller's own token never is."""
    disabled: bool = False
    includeTools: list[str] = ["*"]
    """The tools to take, by the server's own names."""
    excludeTools: list[str] = []
    """The tools to leave out, by the server's own names."""

    @model_validator(mode="before")
    @classmethod
    def _respell(cls, entry: Any) -> Any:
        if not isinstance(entry, dict):
            return entry
        entry = {_KEYS.get(key, key): it for key, it in entry.items() if it is not None and key not in _CLIENTS_OWN}
        if entry.pop("enabled", True) is False:
            entry["disabled"] = True
        return entry

    @model_validator(mode="after")
    def _check(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("give either `command`, to start a server, or `url`, to reach one")
        if self.type and (self.type == "stdio") != bool(self.command):
            raise ValueError(f"a server of type `{self.type}` needs `{'url' if self.command else 'command'}`")
        return self


class StdioSession(Section):
    """Who is calling when no token says so."""

    id: str | None = None
    """Names the stdio session, so that it outlives a restart. By default, each process has a new one."""
    user: str | None = None
    """By default, the account that runs the proxy."""
    scopes: Words = []
    facts: dict[str, Any] = {}
    """These hold for every caller, over HTTP too."""


class TokenSettings(Section):
    """Which bearer tokens the proxy accepts over HTTP. Give one of `jwks_url`, `key` and `secret`."""

    issuer: str = Field(min_length=1)
    """The token's `iss`."""
    audience: str = Field(min_length=1)
    """The token's `aud`: usually the proxy's public URL."""
    jwks_url: str | None = None
    """Where the issuer publishes its keys."""
    key: str | None = None
    """The issuer's public key in PEM form, or the file that holds it."""
    secret: str | None = Field(None, repr=False)
    """A shared secret of at least 32 bytes, for HS256."""
    user_claim: str = "sub"
    scopes_claim: str | None = None
    """A claim that holds a list, or words with spaces between. By default `scope`, else `scp`."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if sum(map(bool, (self.jwks_url, self.key, self.secret))) != 1:
            raise ValueError("give exactly one of `jwks_url`, `key` and `secret`")
        return self


class ProxySettings(Section):
    """How the proxy listens, and how long it waits."""

    host: str = "127.0.0.1"
    port: int = Field(8750, ge=0, le=65535)
    url: str | None = None
    """The address that clients use, for OAuth discovery. By default the audience, if that is a URL."""
    auth: TokenSettings | None = None
    anonymous: bool = False
    """Serve HTTP with no tokens, on loopback only. Every caller is then `session.user`."""
    origins: Words = []
    """The web origins that may call. A request with any other `Origin` is refused."""
    elicitation: bool = True
    """Ask the user through the client where `by` lets them answer. Turn it off if no person is behind the client."""
    elicitation_wait: Duration = timedelta(seconds=50)
    """How long a call stays open, in all, once the user is asked. Clients commonly give up at 60 seconds."""
    approval_wait: Duration = timedelta(seconds=20)
    """How long a call waits for an answer in the queue before it returns `pending`."""
    startup_wait: Duration = timedelta(seconds=8)
    """How long the proxy waits for its servers before it starts without the slow ones."""
    connect_timeout: Duration = timedelta(seconds=60)
    """How long a server may take to start and list its tools."""
    call_timeout: Duration = timedelta(minutes=5)
    """How long a server may take over one call. After that the outcome is unknown."""


def expanded(settings: Settings, value: Any, *path: str | int) -> Any:
    """A setting's text, list or map with its variables filled in. `${env:NAME}` is how some editors write them."""
    if isinstance(value, list):
        return [expanded(settings, item, *path, index) for index, item in enumerate(value)]
    if isinstance(value, dict):
        return {key: expanded(settings, item, *path, key) for key, item in value.items()}
    try:
        if value and "${input:" in value:
            raise ValueError("only an editor can fill in ${input:...}: write ${NAME}, and set that variable")
        return value and expand(value.replace("${env:", "${"))
    except ValueError as error:
        raise settings.error(*path, message=str(error)) from None
