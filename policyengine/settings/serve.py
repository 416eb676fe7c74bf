"""The deployment file's sections for the approval page and Slack.

Variables in secrets and addresses are expanded only by the process that uses them, so no other needs the secrets.
"""

from __future__ import annotations

from datetime import timedelta
from ipaddress import ip_address
from typing import TYPE_CHECKING

from pydantic import Field, HttpUrl, IPvAnyNetwork, ValidationError

from policyengine.settings.proxy import expanded
from policyengine.settings.section import Duration, Section

if TYPE_CHECKING:
    from policyengine.settings import Settings


class PageApprover(Section):
    """An approver who signs in to the page with a token."""

    token: str = Field(repr=False)
    """Their own secret, of 20 characters or more. Usually `${VAR}`."""
    groups: list[str] = []
    """What a rule's `by` sees as `approver.groups`."""


class SingleSignOn(Section):
    """A reverse proxy that authenticates approvers and names them in a header."""

    proxies: list[IPvAnyNetwork] = Field(min_length=1)
    """The proxy's addresses or networks. The headers are trusted only from these."""
    header: str = "X-Forwarded-Email"
    """The header that names the approver."""
    groups_header: str | None = None
    """The header that lists their groups, separated by commas."""
    allowed_groups: list[str] = []
    """If given, only members of these groups may use the page."""
    secret: str | None = Field(None, repr=False)
    """The proxy must send it in `X-Proxy-Secret`. Needed for a proxy on this machine, or at a shared address."""


class ServeSettings(Section):
    """The approval page."""

    host: str = "127.0.0.1"
    """The address to listen on. Any but loopback needs `url`."""
    port: int = Field(8700, ge=0, le=65535)
    url: str | None = None
    """Where people open the page, such as `https://approvals.example.com`."""
    approvers: dict[str, PageApprover] = {}
    """Approvers who sign in with a token, keyed by the name that rules and the audit log see."""
    sso: SingleSignOn | None = None
    sign_in_lasts: Duration = timedelta(hours=12)
    """How long until an approver must give their token again."""


class SlackMember(Section):
    """An approver in Slack."""

    id: str
    """Their member ID, such as `U0123456789`."""
    groups: list[str] = []
    """What a rule's `by` sees as `approver.groups`."""


class SlackSettings(Section):
    """Approvals in Slack."""

    token: str = Field(repr=False)
    """The app's bot token, with the `chat:write` scope. Usually `${VAR}`."""
    signing_secret: str = Field(repr=False)
    """The app's signing secret. Only the process that receives clicks reads it."""
    channel: str
    """The ID of the channel to post in."""
    approvers: dict[str, SlackMember] = Field(min_length=1)
    """The approvers, keyed by the name that rules and the audit log see."""
    wait: Duration = timedelta(seconds=30)
    """How long a call waits for an answer before it returns `pending`."""
    api_url: str = "https://slack.com/api/"
    """The Web API's address."""


def filled(settings: Settings, text: str, *path: str) -> str:
    """Return a setting's text with its variables expanded. Raises `PolicyError` if the result is empty."""
    value: str = expanded(settings, text, *path).strip()  # a secret mounted as a file often ends in a line break
    if not value:
        raise settings.error(*path, message="it is empty", hint="give it a value, or set the variable that it names")
    return value


def page_url(settings: Settings) -> str | None:
    """Return `serve.url` in normalized form, with no trailing slash."""
    return settings.serve.url and web_address(settings, settings.serve.url, "serve", "url")


def web_address(settings: Settings, text: str, *path: str) -> str:
    """Return a URL setting, expanded and normalized. Raises `PolicyError` for credentials, a query or a fragment."""
    try:
        url = HttpUrl(filled(settings, text, *path))
    except ValidationError:
        url = None
    if url is None or url.username or url.password or url.query or url.fragment:
        raise settings.error(*path, message="it is not a plain web address", hint="write it as https://HOST[/PATH]")
    return str(url).rstrip("/")


def is_loopback(host: str) -> bool:
    """Return whether a host name or address reaches only this machine."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
