"""Structured logs, and the origin of a submission."""

import json
import logging
import re
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from stepward.settings import Settings

# Loggers whose lines below a warning are one for each message or request, or can hold their bodies.
_LIBRARIES = """aiohttp alembic amqp asyncio celery google google_genai httpcore httpx kombu multipart
    opentelemetry psycopg python_multipart redis sqlalchemy stripe urllib3 uvicorn""".split()  # noqa: SIM905
# These say nothing of a run: the broker carries ids alone.
_TRANSPORT = ("celery.worker.consumer", "celery.apps", "kombu", "amqp")
_REQUEST_ID = re.compile(r"[!-~]{1,200}")
_TRACEPARENT = re.compile(r"(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")

_origin: ContextVar[dict[str, str] | None] = ContextVar("stepward_origin", default=None)
_run: ContextVar[tuple[str | None, str | None]] = ContextVar("stepward_run", default=(None, None))


@contextmanager
def origin(*, request_id: str | None = None, traceparent: str | None = None) -> Iterator[None]:
    """Runs submitted inside carry this request id and trace link, and log lines carry the id.

    They are usually headers, so one that is malformed is ignored.
    """
    given = dict(_origin.get() or {})
    if request_id and _REQUEST_ID.fullmatch(request_id):
        given["request_id"] = request_id
    if traceparent and (match := _TRACEPARENT.match(traceparent.strip())):
        given["traceparent"] = f"00{match[0][2:]}"
    token = _origin.set(given)
    try:
        yield
    finally:
        _origin.reset(token)


def current_origin() -> dict[str, str]:
    """Fields for a run's Request. The caller's own span is the link, unless `origin` names one."""
    found = _origin.get() or {}
    current_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    if current_span and "traceparent" not in found and (span := current_span().get_span_context()).is_valid:
        return found | {"traceparent": f"00-{span.trace_id:032x}-{span.span_id:016x}-{span.trace_flags:02x}"}
    return found


def working_on(run_id: str, request_id: str | None) -> None:
    """What this task logs from now on carries these ids."""
    _run.set((run_id, request_id))


def describe(error: BaseException) -> str:
    """An error's type and place, for a log. Its text might quote a customer."""
    frames = traceback.extract_tb(error.__traceback__)[-4:]
    where = " > ".join(f"{frame.filename}:{frame.lineno}" for frame in frames)
    return type(error).__name__ + f" at {where}" * bool(where)


def configure(settings: Settings) -> None:
    """Send this process's logs to stderr, in place of any handlers that it had."""
    terminal = sys.stderr.isatty()
    as_text = settings.log_format == "text" or (settings.log_format == "auto" and terminal)
    handler = logging.StreamHandler()
    handler.addFilter(_withhold)
    handler.setFormatter(_Text(terminal) if as_text else _Json())
    level = logging.getLevelNamesMapping()[settings.log_level.upper()]
    logging.basicConfig(handlers=[handler], level=level, force=True)
    for name in _LIBRARIES:
        logging.getLogger(name).setLevel(max(level, logging.WARNING))
    logging.captureWarnings(True)


_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime"}


def _withhold(record: logging.LogRecord) -> bool:
    """Keep exceptions' text out of every line, and a library's arguments out of its own.

    A library's message is shown only if it is a constant in its source: one built at run time can hold
    anything, such as a request's body.
    """
    library = record.name.partition(".")[0] in (*_LIBRARIES, "py")
    if library:
        for name in vars(record).keys() - _STANDARD:
            delattr(record, name)
    if record.exc_info and record.exc_info[1]:
        record.error = describe(record.exc_info[1])
    record.exc_info = record.exc_text = record.stack_info = None
    if isinstance(record.msg, BaseException):
        record.msg = describe(record.msg)
    elif library and not record.name.startswith(_TRANSPORT):
        record.msg, record.args = _template(record), ()
        record.source = f"{record.pathname}:{record.lineno}"
    elif isinstance(record.args, tuple) and not library and record.name.partition(".")[0] != "stepward":
        record.args = tuple(type(a).__name__ if isinstance(a, BaseException) else a for a in record.args)
    return True


def _template(record: logging.LogRecord) -> str:
    if record.name == "py.warnings":
        place = re.match(r".*?:\d+: \w+", record.getMessage())
        return place[0] if place else "A warning"
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_filename == record.pathname and any(
            c is record.msg for c in frame.f_code.co_consts
        ):
            return str(record.msg).strip()
    return "A library's message is withheld, since it could quote a customer"


def _event(record: logging.LogRecord) -> dict[str, Any]:
    event = {
        "event": record.getMessage(),
        "timestamp": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")[:-6]
        + "Z",
        "level": record.levelname.lower(),
        "logger": record.name,
    }
    extra = {name: value for name, value in vars(record).items() if name not in _STANDARD}
    run_id, request_id = _run.get()
    fields = {"run_id": run_id, "request_id": (_origin.get() or {}).get("request_id", request_id)} | extra
    return event | {name: value for name, value in fields.items() if value is not None and name not in event}


class _Json(logging.Formatter):
    """There is a line for each run, on the engine's loop, so it goes through no chain of processors."""

    _encode = json.JSONEncoder(default=repr).encode

    def format(self, record: logging.LogRecord) -> str:
        return self._encode(_event(record))


class _Text(logging.Formatter):
    """One record is one line, and holds no terminal codes."""

    def __init__(self, colours: bool) -> None:
        from structlog.dev import ConsoleRenderer

        super().__init__()
        self._render = ConsoleRenderer(colors=colours, sort_keys=False, pad_event_to=0)

    def format(self, record: logging.LogRecord) -> str:
        event = {
            name: _CONTROL.sub(lambda match: repr(match[0])[1:-1], value) if isinstance(value, str) else value
            for name, value in _event(record).items()
        }
        return self._render(None, event["level"], event)
