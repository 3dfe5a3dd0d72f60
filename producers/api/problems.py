"""Errors as problem+json (RFC 9457)."""

import json
import logging
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi import Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel
from starlette.exceptions import HTTPException

from stepward.errors import Conflict, DatabaseUnavailable, InvalidInput, NotFound

MEDIA_TYPE = "application/problem+json"
EXPECTED = (HTTPException, RequestValidationError, InvalidInput, NotFound, Conflict, DatabaseUnavailable)

log = logging.getLogger("stepward.api")


class Fault(BaseModel):
    field: str
    message: str


class Problem(BaseModel):
    type: str = "about:blank"
    title: str
    status: int
    detail: str
    errors: list[Fault] = []


def problem(
    status: int,
    detail: str,
    fields: Mapping[str, str] | None = None,
    headers: Mapping[str, str] | None = None,
) -> Response:
    errors = [Fault(field=name, message=message) for name, message in (fields or {}).items()]
    body = Problem(title=HTTPStatus(status).phrase, status=status, detail=detail, errors=errors)
    return Response(json.dumps(body.model_dump()), status, headers, MEDIA_TYPE)


def answer(error: Exception) -> Response:
    """For one of `EXPECTED`."""
    match error:
        case HTTPException():
            return problem(error.status_code, str(error.detail), headers=error.headers)
        case RequestValidationError():
            # A location starts with "body", "query" or "header".
            fields = {
                ".".join(map(str, each["loc"][1:] or each["loc"]))[:200]: each["msg"]
                for each in error.errors()[:20]
            }
            return answer(InvalidInput("The request is not valid", fields))
        case InvalidInput():
            return problem(422, str(error), error.fields)
        case NotFound():
            return problem(404, str(error))
        case Conflict():
            return problem(409, str(error))
    log.warning("%s", error)  # It names the database, which callers need not know.
    return problem(503, "The database cannot be reached. Try again.", headers={"Retry-After": "1"})


def documented(*statuses: str) -> dict[int | str, dict[str, Any]]:
    """The schema is inline, so that it needs no place in the components of someone else's app."""
    schema = Problem.model_json_schema()
    schema["properties"]["errors"]["items"] = schema.pop("$defs")["Fault"]
    return {
        status: {"description": "A problem.", "content": {MEDIA_TYPE: {"schema": schema}}}
        for status in statuses
    }
