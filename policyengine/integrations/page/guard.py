"""The page's request checks (host, CSRF, authentication), cookies and security headers."""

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
from policyengine.integrations.page.identity import Person, Proxy, Tokens, secrets_match
from policyengine.settings.serve import is_loopback, page_url

HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'self'; img-src 'self'; "
        "form-action 'self'; frame-ancestors 'none'; base-uri 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",  # under `no-referrer` a browser sends `Origin: null` with our own forms
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guard:
    """Checks each request before it reaches a view, and manages the sign-in and CSRF cookies."""

    def __init__(self, engine: Engine) -> None:
        settings = engine.settings
        self.tokens = Tokens(settings)
        self._proxy = Proxy(settings, settings.serve.sso) if settings.serve.sso else None
        self._url = urlsplit(page_url(settings) or "")
        if self.tokens and self._url.scheme == "http" and not is_loopback(self._url.hostname or ""):
            warn("`serve.url` is not https, so tokens are sent unencrypted: put a TLS proxy in front")
        # Cookies ignore ports, so each policy's page has its own names. `__Host-` keeps sibling domains out.
        self._secure = self._url.scheme == "https"
        prefix = f"{'__Host-' * self._secure}policyengine-{digest(engine.policy.name)[:8]}"
        self._sign_in_cookie = f"{prefix}-pass"
        self._csrf_cookie = f"{prefix}-form"

    def check_host(self, request: Request) -> None:
        """Refuse an unexpected Host header, which prevents DNS rebinding."""
        try:
            host = urlsplit("//" + request.headers.get("host", "")).hostname or ""
        except ValueError:
            host = ""
        if not is_loopback(host) and host != self._url.hostname:
            raise HTTPException(400, "The page is not served under this host name. Its operator can set `serve.url`.")

    def check_origin(self, request: Request) -> None:
        """Refuse a form that the browser says came from another site."""
        headers = request.headers
        host = headers.get("host")
        ours = (None, f"http://{host}", f"https://{host}", f"{self._url.scheme}://{self._url.netloc}")
        is_local = headers.get("sec-fetch-site", "same-origin") in ("same-origin", "none")
        if not is_local or headers.get("origin") not in ours:
            raise HTTPException(403, "Nothing was done: the form came from another site.")

    def check_csrf_token(self, request: Request, form: FormData) -> None:
        """Refuse a form without this browser's CSRF token."""
        expected = request.cookies.get(self._csrf_cookie)
        if not (expected and secrets_match(expected, str(form.get("csrf", "")))):
            raise HTTPException(403, "Nothing was done: the form is stale. Reload the page.")

    def identify(self, request: Request) -> Person | None:
        """Return the authenticated approver, if there is one."""
        if self._proxy and (person := self._proxy.identify(request)):
            return person
        return self.tokens.read_cookie(request.cookies.get(self._sign_in_cookie, ""))

    def csrf_token(self, request: Request) -> str:
        """Return the browser's CSRF token, or a new one."""
        return request.cookies.get(self._csrf_cookie) or secrets.token_urlsafe()

    def keep_csrf_token(self, request: Request, response: Response, value: str) -> None:
        """Set the CSRF cookie, unless the browser has it already."""
        if value != request.cookies.get(self._csrf_cookie):
            self._set(response, self._csrf_cookie, value, None)

    def sign_in(self, response: Response, signed: str) -> None:
        """Set the sign-in cookie."""
        self._set(response, self._sign_in_cookie, signed, self.tokens.lifetime)

    def sign_out(self, response: Response) -> None:
        """Clear the sign-in cookie."""
        self._set(response, self._sign_in_cookie, "", 0)

    def _set(self, response: Response, name: str, value: str, lifetime: int | None) -> None:
        # Lax, so that a link from Slack opens signed in. Nothing is changed by a GET.
        response.set_cookie(name, value, lifetime, secure=self._secure, httponly=True, samesite="lax")
