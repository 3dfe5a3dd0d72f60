"""Batches. Each has a name, so that a request sent twice carries one batch on and starts no second."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Any, BinaryIO, Literal

from fastapi import HTTPException, Query, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import StreamingResponse
from pydantic import AwareDatetime, BaseModel, ConfigDict, Field

from stepward.errors import InvalidInput
from stepward.models.batches import Accepted, Batch, Diff
from stepward.models.encoding import MAX_LABEL
from stepward.models.runs import Status
from stepward.producers.api.access import Caller, Producer, Reader
from stepward.producers.api.plumbing import Body, Cursor, Page, limited, new_router, page
from stepward.producers.batches import Mapping, StoredRuns
from stepward.producers.client import Client
from stepward.producers.submission import Submission

MAX_FILE = 256 * 1024 * 1024

Format = Literal["jsonl", "csv", "xlsx"]
_MEDIA_TYPES = {
    "jsonl": "application/jsonl",
    "csv": "text/csv",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}
_BYTES = {"schema": {"type": "string", "format": "binary"}}

AnyStatus = Annotated[Status, Field(strict=False)]
Time = Annotated[AwareDatetime, Field(strict=False)]

router = new_router("batches")


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str = Field(min_length=1, max_length=MAX_LABEL, description="Sending it again carries it on.")
    live: bool = Field(default=False, description="Execute writes and ask people. Each row needs a key.")
    limit: int | None = Field(default=None, ge=1, le=10**9, description="Run a sample of this many rows.")
    max_usd: float | None = Field(default=None, gt=0, description="Pause before spending more.")
    flex: bool = Field(default=False, description="Gemini's flex tier: half price, slower.")
    release: str | None = None


class Ticket(Body):
    input: Any = Field(description="A row that does not fit the flow is rejected, and the rest run.")
    key: str | None = None
    caller: Any = None
    subject: str | None = None
    metadata: dict[str, Any] | None = None


class EarlierRuns(Body):
    flow: str | None = None
    status: AnyStatus | None = None
    reason: str | None = None
    release: str | None = None
    since: Time | None = None
    until: Time | None = None


class NewBatch(Options, Body):
    rows: list[Ticket] | None = None
    from_runs: EarlierRuns | None = Field(default=None, description="Instead of `rows`: stored live runs.")


class FileOptions(Options):
    map: list[str] = Field(default=[], description="FIELD=SOURCE: a column, or a JMESPath expression.")
    set: list[str] = Field(default=[], description="FIELD=VALUE, for every row.")
    key: str | None = Field(default=None, description="Where the ticket's id is.")
    rows: str | None = Field(default=None, description="The sheet, or the tickets in a JSON envelope.")
    html: list[str] = Field(default=[], description="Fields to turn from HTML into text.")
    encoding: str | None = None
    tenant: str | None = Field(default=None, description="Act for this tenant alone.")


class Resuming(Body):
    max_usd: float | None = Field(default=None, description="Another cap.")
    uncapped: bool = False


class Retrying(Body):
    status: AnyStatus | None = None
    reason: str | None = None


class Retried(BaseModel):
    retried: int


def _options(caller: Caller, given: Options) -> dict[str, Any]:
    if given.live and given.release is not None and not caller.who.operator:
        # Or a producer could undo a rollback.
        raise HTTPException(403, "Only an admin of every tenant may choose the release of a live batch")
    return given.model_dump(include=set(Options.model_fields))


@router.post("/flows/{flow}/batches", status_code=202)
def create_batch(caller: Producer, flow: str, body: NewBatch) -> Accepted:
    """Start a batch from rows or from stored runs. It is a rehearsal unless `live`."""
    options = _options(caller, body)
    source: StoredRuns | list[Submission]
    if body.rows is not None and body.from_runs is None:
        source = [Submission(**dict(row)) for row in body.rows]
    elif body.from_runs is not None and body.rows is None:
        source = StoredRuns(**dict(body.from_runs))
    else:
        raise InvalidInput("The request is not valid", {"rows": "give this or from_runs, and not both"})
    return caller.client.batches.create(flow, source, **options)


@router.post(
    "/flows/{flow}/batches/file",
    status_code=202,
    openapi_extra={"requestBody": {"required": True, "content": {"application/octet-stream": _BYTES}}},
)
async def upload_batch(
    caller: Producer, flow: str, given: Annotated[FileOptions, Query()], request: Request
) -> Accepted:
    """Start a batch from a CSV, TSV, xlsx, JSON or JSON Lines file, which is the whole body."""
    options = _options(caller, given)
    if request.headers.get("content-type", "").lower().startswith("multipart/"):
        raise HTTPException(415, "Send the file itself as the body, not a form: curl --data-binary @FILE")
    mapping = Mapping.from_flags(**given.model_dump(exclude={*options, "tenant"}))
    with TemporaryDirectory(prefix="stepward-") as folder:
        path = Path(folder, "upload")
        with path.open("wb") as file:
            async for chunk in limited(request, MAX_FILE):
                file.write(chunk)
        return await run_in_threadpool(caller.client.batches.create, flow, path, mapping=mapping, **options)


@router.get("/batches")
def list_batches(
    caller: Reader,
    flow: str | None = None,
    cursor: Cursor = None,
    limit: Annotated[int, Query(ge=1, le=100)] = 20,
) -> Page[Batch]:
    """Newest first."""
    return page(caller.client.batches.list(flow=flow, before=cursor, limit=limit + 1), limit)


@router.get("/batches/{batch_id}")
def get_batch(caller: Reader, batch_id: str) -> Batch:
    """Its progress. Once it is `at_rest`, nothing more happens until somebody acts."""
    return caller.client.batches.get(batch_id)


@router.get(
    "/batches/{batch_id}/results",
    response_class=StreamingResponse,
    responses={200: {"content": dict.fromkeys(_MEDIA_TYPES.values(), _BYTES)}},
)
def get_batch_results(caller: Reader, batch_id: str, format: Format = "jsonl") -> Response:
    """A file with one row for each input row, in input order."""
    return download(caller.client, batch_id, format)


def download(client: Client, batch_id: str, format: Format) -> Response:
    """The file has no name on disk by the time it is sent, so a caller who hangs up leaves nothing."""
    with TemporaryDirectory(prefix="stepward-") as folder:
        path = Path(folder, f"results.{format}")
        client.batches.export(batch_id, path)
        size, file = path.stat().st_size, path.open("rb")
    headers = {"content-length": str(size)}
    headers["content-disposition"] = f'attachment; filename="{batch_id}.{format}"'
    return StreamingResponse(_chunks(file), headers=headers, media_type=_MEDIA_TYPES[format])


def _chunks(file: BinaryIO) -> Iterator[bytes]:
    with file:
        while chunk := file.read(1 << 18):
            yield chunk


@router.get("/batches/{batch_id}/diff/{other_id}")
def diff_batches(
    caller: Reader, batch_id: str, other_id: str, limit: Annotated[int, Query(ge=0, le=500)] = 100
) -> Diff:
    """How the same tickets ended in two batches. `changes` has the first `limit`."""
    return caller.client.batches.diff(batch_id, other_id, limit=limit)


@router.post("/batches/{batch_id}/pause")
def pause_batch(caller: Producer, batch_id: str) -> Batch:
    """No further step starts."""
    return caller.client.batches.pause(batch_id)


@router.post("/batches/{batch_id}/resume")
def resume_batch(caller: Producer, batch_id: str, body: Resuming | None = None) -> Batch:
    """One that has reached its cap needs a higher one, or `uncapped`."""
    return caller.client.batches.resume(batch_id, **dict(body or ()))


@router.post("/batches/{batch_id}/cancel")
def cancel_batch(caller: Producer, batch_id: str) -> Batch:
    """Runs that have not started end at once, and the others at their next safe point."""
    return caller.client.batches.cancel(batch_id, by=caller.who.name)


@router.post("/batches/{batch_id}/retry")
def retry_batch(caller: Producer, batch_id: str, body: Retrying | None = None) -> Retried:
    """Give ended rows a new run: by default the failures, and those that a cancellation cut short."""
    return Retried(retried=caller.client.batches.retry(batch_id, **dict(body or ())))
