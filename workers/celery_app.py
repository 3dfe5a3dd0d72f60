"""Stepward's own Celery app. One task is one controller step, and its message holds only the run's id."""

import atexit
import gc
import logging
import os
import threading
import traceback
import warnings
from typing import Any

import click
from celery import Celery, bootsteps, signals
from celery.concurrency.thread import TaskPool
from celery.exceptions import SecurityWarning
from kombu.transport.virtual import QoS

from stepward.broker import FILE_TRANSPORT, TASK, Address
from stepward.errors import ConfigurationError, StepwardError
from stepward.models.wakeups import LANES, queue_name
from stepward.settings import Settings
from stepward.workers.bursts import Bursts
from stepward.workers.pool import Pool

# Once no lease is held, how long Celery and then the lifespans get to close. Celery hangs on a frozen Redis.
_EXIT_PATIENCE = 3


def create(settings: Settings) -> Celery:
    """Secrets stay out of the app's configuration, which Flower shows; Celery masks the broker's password."""
    address = Address.of(settings)
    app = Celery("stepward", set_as_current=False)
    app.conf.update(
        broker_url=address.url,
        broker_transport=address.transport,
        broker_transport_options=address.options,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        task_acks_late=True,
        task_ignore_result=True,
        task_publish_retry=False,
        task_default_queue="stepward",
        accept_content=["json"],
        worker_pool=f"{Pool.__module__}:Pool",
        worker_concurrency=settings.concurrency,
        # The file transport handles acknowledgements only between polls, so it needs messages in hand.
        worker_prefetch_multiplier=0 if address.transport == FILE_TRANSPORT else 1,
        worker_disable_rate_limits=True,
        worker_cancel_long_running_tasks_on_connection_loss=False,
        worker_enable_prefetch_count_reduction=False,
        worker_redirect_stdouts=False,
    )
    signals.setup_logging.connect(lambda **_: None, weak=False)  # Keeps Celery from setting up its own.
    # Nine lines at each start as root. Celery's worry is pickle, and we accept only JSON.
    warnings.filterwarnings("ignore", "You're running the worker with superuser", SecurityWarning)
    QoS.restore_at_shutdown = False  # Or kombu writes a pickle of unacknowledged messages to /tmp.

    class Stepward(bootsteps.StartStopStep):  # type: ignore[misc]
        def __init__(self, worker: Any, **options: Any) -> None:
            try:
                _attach(app, worker, settings)
            except StepwardError as error:
                raise SystemExit(f"Error: {error}") from None
            super().__init__(worker, **options)

    app.steps["worker"].add(Stepward)
    app.steps["consumer"].add(Bursts)
    return app


def _check_pool(pool: type) -> None:
    if pool is Pool:
        # Celery reads --pool=prefork as "whichever is configured", and only its parser knows the difference.
        command = click.get_current_context(silent=True)
        if not command or command.get_parameter_source("pool") != click.core.ParameterSource.COMMANDLINE:
            return
    elif issubclass(pool, TaskPool):
        return
    name = "prefork" if pool is Pool else pool.__module__.rpartition(".")[2]
    raise ConfigurationError(f"Stepward's workers cannot use the pool {name}. Leave out --pool.")


def _load(module: str | None) -> dict[str, Any]:
    """A mistake in the user's module is shown without the forty frames of Celery that led to it."""
    from stepward.flow.loading import load

    try:
        return load(module)
    except StepwardError:
        raise
    except Exception as error:
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [frame for frame in report.stack[2:] if "importlib" not in frame.filename]
        raise SystemExit("".join(report.format()).rstrip()) from None


def _attach(app: Celery, worker: Any, settings: Settings) -> None:
    from stepward import logs
    from stepward.workers.service import Service

    _check_pool(worker.pool_cls)
    logs.configure(settings)
    flows = _load(settings.app)
    service = Service(flows, settings, worker.concurrency)
    worker.pool_cls = type("Pool", (Pool,), {"service": service, "__module__": Pool.__module__})
    for flow in flows:
        for lane in LANES:
            app.amqp.queues.select_add(queue_name(lane, flow))

    @app.task(name=TASK, shared=False)  # type: ignore[untyped-decorator]
    def step(run_id: str) -> None:
        """Registers the task's name. The pool takes the step, and never calls this."""

    def leave() -> None:
        service.drain()
        threading.Event().wait(_EXIT_PATIENCE)
        closing = threading.Thread(target=service.close, name="stepward-close", daemon=True)
        closing.start()
        closing.join(_EXIT_PATIENCE)
        os._exit(0)

    def on_signal(**_: Any) -> None:
        threading.Thread(target=leave, name="stepward-exit", daemon=True).start()

    def on_ready(**_: Any) -> None:
        fields = {
            "flows": ",".join(flows),
            "slots": worker.concurrency,
            "database": str(service.engine.database),
        }
        logging.getLogger("stepward.worker").info("Worker ready", extra=fields)

    signals.worker_ready.connect(on_ready, weak=False)
    signals.worker_shutting_down.connect(on_signal, weak=False)
    signals.worker_shutdown.connect(lambda **_: service.close(), weak=False)
    atexit.register(service.stop_broker)
    atexit.register(service.close)
    gc.collect()
    gc.freeze()  # What is loaded by now stays, so the collector need not look at it again.
