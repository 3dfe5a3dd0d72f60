"""What all routes share. None of it needs middleware, so it holds in a user's own app too."""

import json
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from typing import Annotated, Any, Generic, TypeVar

from fastapi import APIRouter, HTTPException, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.routing import APIRoute
from pydantic import BaseModel, ConfigDict, Field

from stepward.producers.api import problems

# Room for the largest input in any alphabet, unescaped.
MAX_BODY = 4 * 1024 * 1024
_HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]

Limit = Annotated[int, Query(ge=1, le=500)]
Cursor = Annotated[str | None, Query(pattern="^[a-z]+_", description="The `next_cursor` of the page before.")]


class Body(BaseModel):
    """A misspelt option is refused, since ignoring it could approve the wrong thing."""

    model_config = ConfigDict(extra="forbid", strict=True)


T = TypeVar("T")


class Page(BaseModel, Generic[T]):
    items: Sequence[T]
    next_cursor: str | None = Field(default=None, description="Null on the last page.")


def page(found: Sequence[Any], limit: int) -> Page[Any]:
    """Ask for one more than `limit`, to learn whether there is another page."""
    return Page(items=found[:limit], next_cursor=found[limit - 1].id if len(found) > limit else None)


async def limited(request: Request, limit: int) -> AsyncIterator[bytes]:
    """Starlette's own limit answers in plain text."""
    too_large = HTTPException(413, f"The body is larger than the limit of {limit:,} bytes")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and float(declared) > limit:
        raise too_large
    async for chunk in request.stream():
        limit -= len(chunk)
        if limit < 0:
            raise too_large
        yield chunk


class _Request(Request):
    """FastAPI reads the body before it checks who is asking, so the body's faults are kept until after."""

    fault: HTTPException | None = None

    async def body(self) -> bytes:
        if not hasattr(self, "_body"):
            try:
                self._body = b"".join([chunk async for chunk in limited(self, MAX_BODY)])
            except HTTPException as error:
                self._body, self.fault = b"?", error
            if self._body and not self.fault:
                self.fault = HTTPException(415, "Send JSON, with Content-Type: application/json")
        return self._body

    async def json(self) -> Any:
        """FastAPI calls this only for a JSON type. What is not valid stays bytes, which no model takes."""
        body = await self.body()
        if self.fault and self.fault.status_code == 413:
            return body
        try:
            self.fault = None
            return json.loads(body)
        except (ValueError, RecursionError) as error:
            cause = "it is nested too deeply" if isinstance(error, RecursionError) else error
            self.fault = HTTPException(400, f"The body is not valid JSON: {cause}")
            return body


class _Route(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handler(given: Request) -> Response:
            request = _Request(given.scope, given.receive)
            try:
                response = await handle(request)
            except RequestValidationError as error:
                response = problems.answer(request.fault or error)
            except problems.EXPECTED as error:
                response = problems.answer(error)
            response.raw_headers += _HEADERS
            return response

        return handler


def new_router(tag: str, prefix: str = "/v1") -> APIRouter:
    return APIRouter(
        prefix=prefix,
        tags=[tag],
        route_class=_Route,
        responses=problems.documented("4XX", "5XX"),
        generate_unique_id_function=lambda route: route.name,
    )
