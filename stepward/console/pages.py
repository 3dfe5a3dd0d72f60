"""What every page shares: templates, security headers, posted forms, and errors as pages."""

import hashlib
import logging
from collections.abc import Callable, Coroutine
from pathlib import Path
from typing import Annotated, Any
from urllib.parse import parse_qsl, urlencode

import jinja2
from fastapi import APIRouter, Depends, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.routing import APIRoute
from starlette.requests import ClientDisconnect

from stepward import logs
from stepward.console import tickets, words
from stepward.producers.api import problems
from stepward.producers.api.plumbing import MAX_BODY, limited

SESSION = "stepward.session"
ROWS = 50

_HEADERS = {
    "content-security-policy": "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    "cache-control": "no-store",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cross-origin-opener-policy": "same-origin",
}
_TROUBLE = {
    403: ("You cannot do that here", None),
    404: ("There is nothing here", "The link may be wrong, or what it led to has been deleted."),
    409: ("Something has changed", None),
    503: ("Stepward cannot reach its database", "Wait a moment, then reload this page."),
}
_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_HERE = Path(__file__).parent
_ASSETS = {path.name: path.read_bytes() for path in sorted((_HERE / "static").iterdir())}
_VERSION = hashlib.sha256(b"".join(_ASSETS.values())).hexdigest()[:10]

log = logging.getLogger("stepward.console")


def url(path: str, **query: Any) -> str:
    given = {name: value for name, value in query.items() if value}
    return f"{path}?{urlencode(given)}" if given else path


_templates = jinja2.Environment(
    loader=jinja2.FileSystemLoader(_HERE / "templates"),
    autoescape=True,
    auto_reload=False,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals |= {"url": url, "words": words, "tickets": tickets, "version": _VERSION}


def compile_templates() -> None:
    for name in _templates.list_templates():
        _templates.get_template(name)


def render(request: Request, template: str, status: int = 200, /, **values: Any) -> Response:
    session = request.scope.get(SESSION)
    shared = {"me": session and session.token, "csrf": session and session.csrf}
    return HTMLResponse(_templates.get_template(f"{template}.html").render(shared | values), status)


def redirect(path: str, **query: Any) -> Response:
    return RedirectResponse(url(path, **query), 303)


async def _posted(request: Request) -> dict[str, str]:
    """Browsers send every line break as CRLF."""
    if request.method != "POST":
        return {}
    # Without this, another site could sign a visitor in as somebody else: that form has no session yet.
    site, origin = request.headers.get("sec-fetch-site"), request.headers.get("origin")
    if site != "same-origin" if site else origin and origin.partition("://")[2] != request.url.netloc:
        raise HTTPException(403, "That form was sent from another site, so nothing was done")
    body = b"".join([chunk async for chunk in limited(request, MAX_BODY)]).decode(errors="replace")
    return {name: value.replace("\r\n", "\n") for name, value in parse_qsl(body, keep_blank_values=True)}


Posted = Annotated[dict[str, str], Depends(_posted)]


def _trouble(request: Request, error: Exception) -> Response:
    problem = problems.Problem.model_validate_json(bytes(problems.answer(error).body))
    if problem.status == 401:
        back = request.url.path + (f"?{request.url.query}" if request.url.query else "")
        if request.method == "POST":
            return redirect("/sign-in", expired=1)
        return redirect("/sign-in", next=None if back == "/" else back)
    title, detail = _TROUBLE.get(problem.status, ("That did not work", None))
    return render(request, "trouble", problem.status, title=title, detail=detail or problem.detail)


def _secured(response: Response) -> Response:
    for name, value in _HEADERS.items():
        response.headers.setdefault(name, value)
    return response


class _Route(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handler(request: Request) -> Response:
            try:
                return _secured(await handle(request))
            except problems.EXPECTED as error:
                return _secured(_trouble(request, error))
            except ClientDisconnect:
                raise
            except Exception as error:
                log.error("A page failed: %s", logs.describe(error))
                reference = logs.current_origin().get("request_id")
                detail = f"The fault is ours. Whoever runs Stepward can find it in the log, under {reference}"
                return _secured(render(request, "trouble", 500, title="Something went wrong", detail=detail))

        return handler


def new_router() -> APIRouter:
    return APIRouter(route_class=_Route)


async def no_such_page(request: Request, error: Exception) -> Response:
    if "text/html" in request.headers.get("accept", "") and not request.url.path.startswith("/v1/"):
        return _secured(_trouble(request, error))
    return problems.answer(error)


assets = new_router()


@assets.get("/static/{name}")
async def asset(name: str) -> Response:
    """Pages ask for these with a hash of their content, so they can be kept for good."""
    if name not in _ASSETS:
        raise HTTPException(404)
    headers = {"cache-control": "public, max-age=31536000, immutable"}
    return Response(_ASSETS[name], headers=headers, media_type=_TYPES[Path(name).suffix])
