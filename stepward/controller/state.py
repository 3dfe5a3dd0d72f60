"""A run's state: the fold of its steps. Nothing else changes it, so a restart loses nothing."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from stepward.models import steps as s
from stepward.models.encoding import dumps
from stepward.models.release import ASK, ESCALATE
from stepward.models.reviews import Kind
from stepward.models.runs import Job, Precedents, Status

FAILURES = ("failed", "timeout")
INVALID = ("unknown_tool", "not_allowed", "invalid_arguments", "prerequisite_missing", "duplicate_write")


@dataclass(slots=True, eq=False)
class Call:
    index: int
    turn: "Turn"
    name: str
    wire_id: str | None
    proposed: Any  # As the model sent them.
    arguments: Any  # As they stand, after defaults and any reviewer's edit.
    result: s.Called | None = None
    counted: bool = False
    timeouts: int = 0
    granted: set[Kind] = field(default_factory=set)
    edited: bool = False
    child: str | None = None
    intent: s.Intent | None = None
    attempts: int = 0
    doubt: s.Doubted | None = None  # About the newest attempt.

    @property
    def succeeded(self) -> bool:
        return self.result is not None and self.result.error is None

    @property
    def spends(self) -> bool:
        """Whether the budget has still to pay for it."""
        return not self.counted and self.name not in (ESCALATE, ASK)

    def grants(self, arguments: dict[str, Any]) -> set[Kind]:
        """What people have agreed to, if these are still the arguments that they saw.

        A deploy can change a default. A reviewer's own values may come back normalised by their types.
        """
        same = arguments == self.arguments or (self.edited and arguments.keys() == self.arguments.keys())
        return self.granted if same else set()

    @property
    def error(self) -> str | None:
        return self.result.error.type if self.result and self.result.error else None


@dataclass(slots=True, eq=False)
class Turn:
    """A reply of the model that was kept."""

    parts: tuple[dict[str, Any], ...]
    allowed: tuple[str, ...] = ()
    phase: int = 0
    calls: list[Call] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Said:
    """Text on the user's side of the transcript. Ids in `given` text count as known."""

    text: str
    given: Any = None


@dataclass(slots=True)
class Tally:
    model_calls: int = 0
    tool_calls: int = 0
    seconds: float = 0
    usd: float = 0

    def add(self, model_calls: int = 0, tool_calls: int = 0, seconds: float = 0, usd: float = 0) -> None:
        self.model_calls += model_calls
        self.tool_calls += tool_calls
        self.seconds += seconds
        self.usd += usd


@dataclass(slots=True)
class Stint:
    """What has been used since the run began, or since a reviewer sent it back."""

    spent: Tally = field(default_factory=Tally)
    turns: list[Turn] = field(default_factory=list)
    failures: dict[str, int] = field(default_factory=dict)
    feedback: list[s.Feedback] = field(default_factory=list)
    discarded: list[s.Replied] = field(default_factory=list)  # In a row.
    cut_off: int = 0


class State:
    def __init__(self, job: Job, steps: Iterable[s.Step] = (), earlier: "State | None" = None) -> None:
        self.job = job
        self.history: list[Said | Turn] = earlier.closed_history() if earlier else []
        self.history.append(Said(dumps(job.input), job.input))
        self.seq = 0
        self.release: str | None = None
        self.authorized: s.Authorized | None = None
        self.routed: s.Routed | None = None
        self.router_reply: s.Replied | None = None
        self.phase = 0
        self.calls: list[Call] = []
        self.stint = Stint()
        self.own = Tally()
        self.children = Tally()
        self.tokens = 0
        self.flags: list[str] = []
        self.deadline = job.request.deadline
        self.partial: s.Replied | None = None  # A reply that the model has still to continue.
        self.answer: str | None = None  # One that is not judged yet.
        self.draft: str | None = None
        self.stalls: list[s.Stalled] = []  # Since the last progress.
        self.concern: s.Concern | None = None
        self.asked: s.Asked | None = None
        self.verdict: tuple[s.Asked, s.Decided] | None = None  # A reviewer's last word on the run.
        self.guided = False  # A reviewer has sent the run back.
        self.written: list[tuple[str, Any]] = []  # By this run and its relatives.
        self.written_earlier: list[tuple[str, Any]] = (
            [*earlier.written_earlier, *earlier.written] if earlier else []
        )
        self.reviewed: set[str] = set(earlier.reviewed) if earlier else set()
        self.barred: dict[str, Turn | None] = {}  # Tools that a person turned down, and in which turn.
        self.proposals: list[s.Proposed] = []
        self.cancelling = False
        self.ended: s.Ended | None = None
        self._busy_until = 0.0
        if job.request.lineage:
            self._inherit(job.request.lineage.precedents)
        for step in steps:
            self.apply(step)

    @classmethod
    def of(cls, conversation: Iterable[tuple[Job, Iterable[s.Step]]]) -> "State":
        """The state of the last of these runs, each of which follows the one before."""
        state = None
        for job, steps in conversation:
            state = cls(job, steps, state)
        assert state
        return state

    @property
    def pending(self) -> list[Call]:
        return [call for call in self.calls[-1].turn.calls if call.result is None] if self.calls else []

    @property
    def in_doubt(self) -> Call | None:
        """The write whose intent is recorded and whose outcome is not."""
        return next((call for call in self.pending if call.intent), None)

    @property
    def status(self) -> Status:
        if self.ended:
            return self.ended.status
        return self.asked.kind.status if self.asked else Status.RUNNING

    @property
    def applied(self) -> bool | None:
        """Whether the route's last forced phase has succeeded. None when nothing was forced."""
        return self.phase >= len(self.routed.phases) if self.routed and self.routed.phases else None

    def all_calls(self) -> Iterator[Call]:
        """Those of the whole conversation."""
        return (call for entry in self.history if isinstance(entry, Turn) for call in entry.calls)

    def succeeded(self) -> list[s.Called]:
        return [call.result for call in self.all_calls() if call.result and not call.result.error]

    def precedents(self) -> Precedents | None:
        if not (self.written or self.reviewed or self.barred):
            return None
        return Precedents(
            written=tuple(self.written), reviewed=tuple(sorted(self.reviewed)), declined=tuple(self.barred)
        )

    def closed_history(self) -> list[Said | Turn]:
        """The history as the conversation's next turn sees it: with what the customer was really told."""
        self._skip_pending()
        history = list(self.history)
        if self.ended and self.ended.output is not None:
            if isinstance(history[-1], Turn) and not history[-1].calls:
                history.pop()
            history.append(Turn(({"text": dumps(self.ended.output)},)))
        elif self.draft:
            history.append(Said("That answer was not sent."))
        return history

    def apply(self, step: s.Step) -> None:
        self.seq += 1
        if self.stalls and not isinstance(step, s.Stalled) and not self._beside_a_stall(step):
            self.stalls = []
        match step:
            case s.Replied():
                self._replied(step)
            case s.Called():
                self._called(step)
            case s.Started():
                self.release = step.release
            case s.Authorized():
                self.authorized = step
            case s.Ended():
                self.ended, self.asked = step, None
            case s.Routed():
                self.routed, self.router_reply = step, None
                self._flag([step.flag] if step.flag else [])
            case s.Stalled():
                self._stalled(step)
            case s.Intent():
                call = self._touch(step.call)
                call.intent, call.arguments, call.doubt = step, step.arguments, None
                call.attempts += 1
                self.draft = None  # It was written before this, so nobody should be able to approve it.
            case s.Doubted():
                self.calls[step.call].doubt = step
            case s.Proposed():
                self._touch(step.call)
                self.proposals.append(step)
            case s.Delegated():
                call = self._touch(step.call)
                call.child, call.arguments = step.child, step.input
            case s.Feedback():
                self.answer = None
                self.stint.feedback.append(step)
                self.history.append(Said(step.message))
            case s.Concern():
                self.concern = self.concern or step
                self._flag([step.flag] if step.flag else [])
            case s.Asked():
                self._asked(step)
            case s.Decided():
                self._decided(step)
            case s.Cancelling():
                self.cancelling = True
            case s.Returned():
                self._flag(step.flags)
                self._inherit(step.precedents)

    def _inherit(self, precedents: Precedents | None) -> None:
        if precedents:
            self.written = list(precedents.written)
            self.reviewed.update(precedents.reviewed)
            self.barred = dict.fromkeys(precedents.declined) | self.barred

    def _beside_a_stall(self, step: s.Step) -> bool:
        """A result of one read is no progress for a parallel read that is waiting."""
        if isinstance(step, s.Intent):
            return self.stalls[-1].call == step.call
        return isinstance(step, s.Called) and self.stalls[-1].call not in (None, step.call)

    def _flag(self, flags: Iterable[str]) -> None:
        self.flags += [flag for flag in flags if flag not in self.flags]

    def _spend(self, model_calls: int = 0, tool_calls: int = 0, seconds: float = 0, usd: float = 0) -> None:
        self.own.add(model_calls, tool_calls, seconds, usd)
        self.stint.spent.add(model_calls, tool_calls, seconds, usd)

    def _active(self, end: float, seconds: float) -> float:
        """Calls that overlap count once."""
        active = max(0, min(seconds, end - self._busy_until))
        self._busy_until = max(self._busy_until, end)
        return active

    def _touch(self, index: int) -> Call:
        call = self.calls[index]
        if call.spends:
            self._spend(tool_calls=1)
        call.counted = True
        return call

    def _replied(self, step: s.Replied) -> None:
        # On the flex tier, a call's time is mostly a queue at Google.
        seconds = 0 if self.job.request.tier == "flex" else step.seconds
        self._spend(model_calls=1, seconds=seconds, usd=step.usd)
        self.tokens += step.input_tokens + step.output_tokens + step.thought_tokens
        parts = (*self.partial.parts, *step.parts) if self.partial else step.parts
        self.partial = None
        if step.router:
            self.router_reply = step
        elif step.fault:
            self.stint.discarded.append(step)
            self.stint.cut_off += step.fault == "max_tokens"
        elif step.continuation:
            self.partial = step.model_copy(update={"parts": parts})
        else:
            self.stint.discarded = []
            turn = Turn(parts, step.allowed, self.phase)
            for made in (part["functionCall"] for part in parts if "functionCall" in part):
                given = made.get("args")
                given = {} if given is None else given
                turn.calls.append(Call(len(self.calls), turn, made["name"], made.get("id"), given, given))
                self.calls.append(turn.calls[-1])
            if not turn.calls:
                self.answer = self.draft = text_of(parts)
            self.history.append(turn)
            self.stint.turns.append(turn)

    def _called(self, step: s.Called) -> None:
        call = self._touch(step.call)
        call.result = step
        if step.spend:
            spend = step.spend.model_dump()
            self.children.add(**spend)
            self.stint.spent.add(**spend)
        elif step.seconds and call.error != "timeout":
            self._spend(seconds=self._active(step.at, step.seconds))
        if call.error in FAILURES:
            self.stint.failures[call.name] = self.stint.failures.get(call.name, 0) + 1
        elif not step.error and (call.intent or step.via == "rehearsal"):
            call.arguments = step.arguments
            self.written.append((call.name, step.arguments))
        phases = self.routed.phases if self.routed else ()
        if not step.error and call.turn.phase == self.phase < len(phases) and call.name in phases[self.phase]:
            self.phase += 1

    def _stalled(self, step: s.Stalled) -> None:
        self.stalls.append(step)
        if step.call is not None:
            call = self.calls[step.call]
            call.timeouts += step.reason == "tool_timeout"
            if call.attempts == 1 and not call.doubt:  # The tool said that nothing happened.
                call.intent, call.attempts = None, 0

    def _asked(self, step: s.Asked) -> None:
        self.asked, self.answer, self.verdict = step, None, None
        if step.call is not None:
            call = self._touch(step.call)
            if step.arguments is not None:
                call.granted, call.arguments = call.grants(step.arguments), step.arguments
        if step.kind is Kind.ESCALATION:
            self.concern = self.router_reply = None
            self._skip_pending()

    def _skip_pending(self) -> None:
        error = s.ToolError(type="not_run", message="This call was not run.")
        for call in self.pending:
            call.result = s.Called(call=call.index, tool=call.name, arguments=call.arguments, error=error)

    def _decided(self, step: s.Decided) -> None:
        assert self.asked
        asked, self.asked = self.asked, None
        call = None if asked.call is None else self.calls[asked.call]
        if not asked.kind.for_customer and self.deadline and self.deadline <= step.at:
            self.deadline = None
        if call and asked.kind is Kind.APPROVAL:
            self.reviewed.add(call.name)
        if step.action == "send_back":
            self._skip_pending()
            self.stint, self.guided = Stint(), True
            self.history.append(Said(f"A reviewer sent this back with guidance: {step.text}", step.text))
        elif step.action == "resolve" or (call is None and step.action in ("approve", "reject")):
            self.verdict = (asked, step)
        elif call and step.action == "approve":
            if step.arguments is not None and step.arguments != call.arguments:
                call.arguments, call.edited = step.arguments, True
                call.granted &= {Kind.REPEAT_WRITE}  # What others agreed to was another call.
            call.granted.add(asked.kind)
        elif call and step.action == "reject":
            self.barred[call.name] = call.turn


def text_of(parts: Iterable[dict[str, Any]]) -> str:
    return "".join(part["text"] for part in parts if "text" in part and not part.get("thought"))
