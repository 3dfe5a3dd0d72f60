"""A handle on one run."""

from contextlib import suppress
from typing import TYPE_CHECKING, Any, Generic

from stepward.errors import Conflict, InvalidInput, NotFound
from stepward.flow.contract import Contract
from stepward.models.encoding import clean, dumps, label, plain
from stepward.models.reviews import Action, Kind
from stepward.models.runs import Outcome, OutputT, Status
from stepward.models.steps import Cancelling, Decided, Step
from stepward.models.store import inbox, reviews, runs
from stepward.producers.backend import Backend

if TYPE_CHECKING:
    from stepward.producers.traces import Trace


class Run(Generic[OutputT]):
    def __init__(self, backend: Backend, id: str, contract: Contract[Any, OutputT] | None = None) -> None:
        self.id = id
        self.backend = backend
        self._contract = contract

    def __repr__(self) -> str:
        return f"<Run {self.id}>"

    def typed(self, outcome: Outcome) -> Outcome[OutputT]:
        """With the contract, a completed run's output is an instance of its output model."""
        if self._contract and outcome.status is Status.COMPLETED and outcome.output is not None:
            output = self._contract.output_model.model_validate_json(dumps(outcome.output))
            outcome = outcome.model_copy(update={"output": output})
        return outcome

    def outcome(self) -> Outcome[OutputT]:
        """Where the run stands now."""
        with self.backend.database.read() as tx:
            found = runs.outcomes(tx, [plain(self.id) or ""]).get(self.id)
        if found is None or not self.backend.sees(found.tenant):
            raise NotFound(f"There is no run {plain(self.id)}")
        return self.typed(found)

    def wait(self, timeout: float | None = None) -> Outcome[OutputT]:
        """Return when the run ends, needs a person, or the time is up."""
        outcome = self.outcome()
        if outcome.status.settled:
            return outcome
        with self.backend.poller.watch(self.id) as settled, suppress(TimeoutError):
            return self.typed(settled.result(timeout))
        return self.outcome()

    def trace(self) -> "Trace":
        """Everything that happened, and why."""
        from stepward.producers import traces

        return traces.read(self.backend, self.id)

    def cancel(self, *, by: str | None = None) -> bool:
        """Stop the run and its children at the next safe point. False means that it had ended already.

        A write in flight finishes, and one of unknown outcome still goes to a reviewer.
        """
        mail: Step = Cancelling(by=by and label(by, "by"))
        with self.backend.database.write() as tx:
            job = self.backend.job(tx, self.id)
            family = runs.with_descendants(tx, job)
            if self.id not in inbox.lock(tx, [*family, *job.ancestors]):
                return False
            # A child that was born before the lock was taken shows up only now.
            wakeups = inbox.post(tx, dict.fromkeys(runs.with_descendants(tx, job), mail), job.ancestors)
        self.backend.publish(wakeups)
        return True

    def retry(self) -> "Run[OutputT]":
        """Run a failed or cancelled run again: live, from its input, on today's release.

        A write that it had made already goes to a reviewer before it is made again.
        """
        from stepward.producers import reruns

        return Run(self.backend, reruns.retry(self.backend, self.id), self._contract)

    def fork(self, *, at: int = 0, release: str | None = None, live: bool = False) -> "Run[OutputT]":
        """Start a rehearsal that keeps the steps before position `at`, or that starts over on `release`."""
        from stepward.producers import reruns

        return Run(self.backend, reruns.fork(self.backend, self.id, at, release, live), self._contract)

    def reply(self, text: str, *, key: str | None = None) -> None:
        """Answer the run's question. A reply whose `key` was used before does nothing.

        Text never confirms a write: the model is told what the customer said instead.
        """
        if not isinstance(text, str) or not text.strip():
            raise InvalidInput("The reply is not valid", {"text": "must not be empty"})
        self._answer("reply", clean(text, "reply"), key)

    def confirm(self, yes: bool = True, *, key: str | None = None, question: str | None = None) -> None:
        """Give the customer's yes or no to the write that the run has asked about.

        With `question`, the text that the customer saw, it is a Conflict if the run has asked another since.
        """
        if not isinstance(yes, bool):
            raise InvalidInput("The confirmation is not valid", {"yes": "must be True or False"})
        self._answer("approve" if yes else "reject", None, key, question)

    def _answer(self, action: Action, text: str | None, key: str | None, seen: str | None = None) -> None:
        key = None if key is None else label(key, "key")
        with self.backend.database.read() as tx:
            job = self.backend.job(tx, self.id)
        text = text and self.backend.interface(job.flow).redaction.text(text)
        with self.backend.database.write() as tx:
            inbox.lock(tx, [*runs.with_descendants(tx, job), *job.ancestors])
            asked = reviews.questions(tx, job)
            if key is not None and any(key == used for _, used in asked):
                return
            question = next((each for each, _ in asked if each.action is None), None)
            if question is None:
                raise Conflict(f"The run {self.id} is not waiting for the customer")
            if seen is not None and seen != question.message:
                raise Conflict(f"The run {self.id} has asked something else since that question")
            if action != "reply" and question.kind is not Kind.CONFIRM:
                raise Conflict(f"The run {self.id} asked a question, not for a confirmation. Reply in words.")
            wakeups = reviews.decide(
                tx, question, Decided(review=question.id, action=action, by="customer", text=text), key
            )
        if wakeups is None:
            raise Conflict("The time for an answer has passed, so the run is going to a reviewer")
        self.backend.publish(wakeups)
