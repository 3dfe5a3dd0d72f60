"""Signing in and out. A session is a cookie that scripts cannot read, and each form proves itself ours."""

import hmac
import re
from typing import Any

from fastapi import HTTPException, Request, Response

from stepward.console.pages import SESSION, Posted, new_router, redirect, render
from stepward.models.access import Principal, Role
from stepward.producers.tokens import SESSION_SECONDS, Credential, Tokens

_LOOPBACK = ("127.0.0.1", "::1", "localhost")
_OUR_PATH = re.compile(r"/(?!/)[\w/?&=%.+~-]*", re.ASCII)

public, private = new_router(), new_router()


def _tokens(request: Request) -> Tokens:
    tokens: Tokens = request.app.state.tokens
    return tokens


def _cookie(request: Request) -> dict[str, Any]:
    """Safari drops a Secure cookie on http://127.0.0.1, where nothing leaves the machine anyway."""
    address = request.url
    proxied = any(name.startswith(("x-forwarded-", "forwarded")) for name in request.headers)
    local = address.scheme == "http" and address.hostname in _LOOPBACK and not proxied
    # Cookies ignore ports, so two local consoles would otherwise sign each other out.
    name = f"stepward-{address.port}" if local else "__Host-stepward"
    return {"key": name, "secure": not local, "httponly": True, "samesite": "lax"}


def _session(request: Request) -> Credential | None:
    secret = request.cookies.get(_cookie(request)["key"])
    return _tokens(request).session(secret) if secret else None


def authenticate(request: Request, posted: Posted) -> Principal | None:
    session = request.scope[SESSION] = _session(request)
    if session is None:
        return None
    if request.method == "POST" and not hmac.compare_digest(
        posted.get("csrf", "").encode(), session.csrf.encode()
    ):
        raise HTTPException(403, "That page is from an earlier sign-in, so nothing was done. Reload it")
    return session.token


def _enter(request: Request, session: Credential, back: str) -> Response:
    if earlier := _session(request):
        _tokens(request).sign_out(earlier.secret)
    response = redirect(back if _OUR_PATH.fullmatch(back) else "/")
    response.set_cookie(value=session.secret, max_age=SESSION_SECONDS, **_cookie(request))
    return response


@public.get("/sign-in")
def sign_in_page(request: Request, code: str = "", next: str = "", expired: str = "") -> Response:
    if code and (session := _tokens(request).redeem(code)):
        return _enter(request, session, next)
    if code and _session(request):
        return redirect("/")
    if code:
        fault = "That link has been used, or is too old. Ask for a new one, or sign in with a token."
        return render(request, "sign_in", 401, fault=fault, next=next)
    fault = "You were signed out, so nothing was done. Sign in and try again." if expired else ""
    return render(request, "sign_in", fault=fault, next=next)


@public.post("/sign-in")
def sign_in(request: Request, posted: Posted) -> Response:
    back = posted.get("next", "")
    if session := _tokens(request).sign_in(posted.get("token", "").strip()):
        return _enter(request, session, back)
    fault = "That token does not open the console. Check that you copied all of it, or ask for a new one."
    return render(request, "sign_in", 401, fault=fault, next=back)


@private.post("/sign-out")
def sign_out(request: Request) -> Response:
    _tokens(request).sign_out(request.scope[SESSION].secret)
    response = redirect("/sign-in")
    response.delete_cookie(**_cookie(request))
    return response


@private.get("/")
def home(request: Request) -> Response:
    return redirect("/reviews" if request.scope[SESSION].token.has(Role.REVIEWER) else "/runs")
