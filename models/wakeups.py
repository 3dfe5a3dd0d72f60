"""Where a run queues, and the message that wakes it."""

from typing import Literal, NamedTuple

from stepward.models.runs import Job

LANES = ("live", "batch")


class Stream(NamedTuple):
    """Runs that share one window in the broker. It is stored as one string, to be one index column."""

    lane: str
    flow: str
    batch_id: str
    tenant: str

    @classmethod
    def of(cls, job: Job) -> "Stream":
        lane = "live" if job.mode == "live" and not job.batch_id else "batch"
        return cls(lane, job.flow, job.batch_id or "", job.tenant)

    @classmethod
    def parse(cls, text: str) -> "Stream":
        return cls(*text.split("|", 3))

    def __str__(self) -> str:
        return "|".join(self)

    @property
    def queue(self) -> str:
        return queue_name(self.lane, self.flow)


def queue_name(lane: str, flow: str) -> str:
    return f"{lane}.{flow}"


class Wakeup(NamedTuple):
    run_id: str
    stream: Stream
    kind: Literal["start", "turn", "resume", "recover"]
