"""The review desk's operations. Each act records who and when, and of two at once exactly one wins."""

from collections.abc import Sequence
from typing import Any

from stepward.errors import Conflict, InvalidInput, NotFound
from stepward.models.encoding import clean, label, plain
from stepward.models.release import ESCALATE
from stepward.models.reviews import Act, Action, Kind, Review
from stepward.models.steps import Asked, Called, Decided
from stepward.models.store import reviews
from stepward.producers import validation
from stepward.producers.backend import Backend

CLAIM_SECONDS = 15 * 60
LONGEST_CLAIM = 24 * 3600

_USUAL: tuple[Action, ...] = ("approve", "reject", "resolve", "send_back")


def actions_for(review: Review) -> tuple[Action, ...]:
    if review.action:
        return ()
    if review.kind is Kind.UNKNOWN_WRITE:
        return ("happened", "did_not_happen")
    return _USUAL if review.tool or isinstance(review.draft, dict) else _USUAL[1:]


class Reviews:
    def __init__(self, backend: Backend) -> None:
        self._backend = backend

    def list(
        self,
        *,
        queue: str | None = None,
        run_id: str | None = None,
        flow: str | None = None,
        kind: str | None = None,
        reason: str | None = None,
        decided: bool = False,
        after: str | None = None,
        limit: int | None = None,
    ) -> Sequence[Review]:
        """Open items, the oldest run's first. `after` is the last id of the page before."""
        validation.one_of(kind, tuple(Kind), "kind")
        validation.cursor(after, "rev", "after")
        given = {
            "queue": queue,
            "run_id": run_id,
            "flow": flow,
            "kind": kind,
            "reason": reason,
            "after": after,
        }
        filters: dict[str, Any] = {name: plain(value and str(value)) for name, value in given.items()}
        if limit is not None and not (isinstance(limit, int) and 0 < limit < 2**31):
            raise InvalidInput("The limit is not valid", {"limit": "must be a positive whole number"})
        with self._backend.database.read() as tx:
            return reviews.search(tx, limit or 2**31, decided=decided, tenant=self._backend.tenant, **filters)

    def get(self, id: str) -> Review:
        with self._backend.database.read() as tx:
            review = reviews.get(tx, plain(id) or "")
        if review is None or review.kind.for_customer or not self._backend.sees(review.tenant):
            hint = ". That is a run's id: list its reviews to get theirs." * str(id).startswith("run_")
            raise NotFound(f"There is no review {plain(id)}{hint}")
        return review

    def audit(self, id: str) -> Sequence[Act]:
        review = self.get(id)
        with self._backend.database.read() as tx:
            return reviews.audit(tx, review.id)

    def evidence(self, id: str) -> Sequence[Called]:
        """The tool results that the run held when it asked. An approved write runs on these and no others."""
        from stepward.producers import traces

        review = self.get(id)
        trace = traces.read(self._backend, review.run_id)
        asked = (n for n, step in enumerate(trace.steps) if isinstance(step, Asked) and step.review == id)
        return [called for called in trace.state(next(asked)).succeeded() if called.tool != ESCALATE]

    def claim(self, id: str, *, by: str, seconds: float = CLAIM_SECONDS) -> Review:
        """Keep other reviewers off the item until the claim lapses."""
        if not (isinstance(seconds, int | float) and 0 <= seconds <= LONGEST_CLAIM):
            raise InvalidInput("The claim is not valid", {"seconds": f"must be from 0 to {LONGEST_CLAIM}"})
        review = self.get(id)
        with self._backend.database.write() as tx:
            won = reviews.claim(tx, review.id, label(by, "by"), seconds)
        if not won:
            raise self._too_late(id, by)
        return self.get(id)

    def release(self, id: str, *, by: str) -> Review:
        return self.claim(id, by=by, seconds=0)

    def claim_next(self, *, by: str, queue: str | None = None, after: str | None = None) -> Review | None:
        """Claim the oldest item that nobody else has."""
        filters: dict[str, Any] = {"queue": plain(queue), "after": plain(after), "free_for": label(by, "by")}
        while True:
            with self._backend.database.write() as tx:
                free = reviews.search(tx, 1, tenant=self._backend.tenant, **filters)
                if not free:
                    return None
                if reviews.claim(tx, free[0].id, filters["free_for"], CLAIM_SECONDS):
                    return reviews.get(tx, free[0].id)

    def schema(self, review: Review, of: str) -> dict[str, Any]:
        """Today's JSON Schema of the item's "arguments", or of its run's "output"."""
        interface = self._backend.interface(review.flow)
        return interface.output if of == "output" else interface.arguments.get(review.tool or "", {})

    def approve(self, id: str, *, by: str, arguments: dict[str, Any] | None = None) -> Review:
        """Approve the write, or the draft. `arguments` changes some or all of the write's arguments."""
        review = self.get(id)
        if arguments is None:
            if review.tool is None and "approve" in actions_for(review):
                self._checked(review, review.draft, "output")
            return self._decide(review, "approve", by)
        if review.arguments is None or not isinstance(arguments, dict):
            raise InvalidInput(
                "Only a write has arguments to edit, as an object. To change an answer, resolve it."
            )
        return self._decide(
            review, "approve", by, arguments=self._checked(review, review.arguments | arguments, "arguments")
        )

    def reject(self, id: str, *, by: str, reason: str) -> Review:
        """A rejected write is final, and the model goes on without it. Any other item ends its run."""
        review = self.get(id)
        return self._decide(review, "reject", by, text=self._text(review, reason, "reason"))

    def resolve(self, id: str, *, by: str, output: Any) -> Review:
        """End the run with this output."""
        review = self.get(id)
        return self._decide(review, "resolve", by, output=self._checked(review, output, "output"))

    def send_back(self, id: str, *, by: str, guidance: str) -> Review:
        """Let the model try again, with guidance and a fresh budget."""
        review = self.get(id)
        return self._decide(review, "send_back", by, text=self._text(review, guidance, "guidance"))

    def settle(self, id: str, *, by: str, happened: bool) -> Review:
        """Say whether a write of unknown outcome happened."""
        if not isinstance(happened, bool):
            raise InvalidInput("The answer is not valid", {"happened": "must be True or False"})
        return self._decide(self.get(id), "happened" if happened else "did_not_happen", by)

    def _text(self, review: Review, text: str, what: str) -> str:
        if not isinstance(text, str) or not text.strip():
            raise InvalidInput(f"The {what} is not valid", {what: "must not be empty"})
        return self._backend.interface(review.flow).redaction.text(clean(text, what))

    def _checked(self, review: Review, value: Any, what: str) -> Any:
        """The worker validates it again with the flow's own code."""
        data = clean(value, what)
        validation.check(data, self.schema(review, what), what)
        return self._backend.interface(review.flow).redaction.apply(data) if what == "output" else data

    def _decide(self, review: Review, action: Action, by: str, **details: Any) -> Review:
        if review.action:
            raise self._too_late(review.id, by)
        if action not in actions_for(review):
            unknown = review.kind is Kind.UNKNOWN_WRITE
            choices = (
                "settle it, by saying whether the write happened"
                if unknown
                else ", ".join(actions_for(review))
            )
            raise InvalidInput(f"That is not an answer to this {review.kind} item. You can {choices}.")
        decided = Decided(review=review.id, action=action, by=label(by, "by"), **details)
        with self._backend.database.write() as tx:
            wakeups = reviews.decide(tx, review, decided)
        if wakeups is None:
            raise self._too_late(review.id, by)
        self._backend.publish(wakeups)
        return self.get(review.id)

    def _too_late(self, id: str, by: str) -> Conflict:
        review = self.get(id)
        if review.action:
            return Conflict(f"This item is closed already: {review.action}, by {review.decided_by}")
        if review.claimed_by not in (None, by):
            return Conflict(f"{review.claimed_by} has claimed this item")
        return Conflict("This item has expired, or its run is being cancelled")
