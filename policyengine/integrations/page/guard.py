"""What every request must pass before it sees the queue, and the headers on every reply."""

from __future__ import annotations

import secrets
from urllib.parse import urlsplit

from starlette.datastructures import FormData
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from policyengine._json import digest
from policyengine.audit import warn
from policyengine.engine import Engine
from policyengine.integrations.page.identity import Person, Proxy, Tokens, same
from policyengine.settings.serve import is_loopback, page_url

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; frame-ancestors 'none'; "
        "base-uri 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # under `no-referrer` a browser sends `Origin: null` with our own forms
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guard:
    def __init__(self, engine: Engine) -> None:
        settings = engine.settings
        self.tokens = Tokens(settings)
        self._proxy = Proxy(settings, settings.serve.sso) if settings.serve.sso else None
        self._url = urlsplit(page_url(settings) or "")
        if self.tokens and self._url.scheme == "http" and not is_loopback(self._url.hostname or ""):
            warn("`serve.url` is not https, so tokens will cross the network in the clear")
        # Cookies ignore ports, so each policy's page has its own names. `__Host-` keeps sibling domains out.
        self._secure = self._url.scheme == "https"
        prefix = f"{'__Host-' * self._secure}policyengine-{digest(engine.policy.name)[:8]}"
        self._pass_cookie, self._form_cookie = f"{prefix}-pass", f"{prefix}-form"

    def check_host(self, request: Request) -> None:
        """Another site's name, pointed at this address, must not get a page that its scripts could read."""
        try:
            host = urlsplit("//" + request.headers.get("host", "")).hostname or ""
        except ValueError:
            host = ""
        if not is_loopback(host) and host != self._url.hostname:
            raise HTTPException(400, "The page is not served under this name. Whoever runs it can set `serve.url`.")

    def check_form(self, request: Request, form: FormData) -> None:
        """A form must come from this page, by the browser's own account and by the value that the page put in it."""
        host, headers = request.headers.get("host"), request.headers
        ours = (None, f"http://{host}", f"https://{host}", f"{self._url.scheme}://{self._url.netloc}")
        local = (
            headers.get("sec-fetch-site", "same-origin") in ("same-origin", "none") and headers.get("origin") in ours
        )
        expected = request.cookies.get(self._form_cookie)
        if not (local and expected and same(expected, str(form.get("csrf", "")))):
            raise HTTPException(403, "The form is stale or came from another site, so nothing was done. Reload it.")

    def identify(self, request: Request) -> Person | None:
        named = self._proxy and self._proxy.named(request)
        return named or self.tokens.holder(request.cookies.get(self._pass_cookie, ""))

    def form_value(self, request: Request) -> str:
        return request.cookies.get(self._form_cookie) or secrets.token_urlsafe()

    def keep_form_value(self, request: Request, response: Response, value: str) -> None:
        if value != request.cookies.get(self._form_cookie):
            self._set(response, self._form_cookie, value, None)

    def sign_in(self, response: Response, signed: str) -> None:
        self._set(response, self._pass_cookie, signed, self.tokens.lifetime)

    def sign_out(self, response: Response) -> None:
        self._set(response, self._pass_cookie, "", 0)

    def _set(self, response: Response, name: str, value: str, lifetime: int | None) -> None:
        # Lax, so that a link from Slack opens signed in. Nothing is changed by a GET.
        response.set_cookie(name, value, lifetime, secure=self._secure, httponly=True, samesite="lax")
