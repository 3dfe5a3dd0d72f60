"""One controller step: at most one model call, then the tool calls that it asked for."""

import asyncio
from typing import TYPE_CHECKING, Literal

from stepward.controller import effects as e
from stepward.controller import inbox, writes
from stepward.controller.decide import decide
from stepward.controller.state import State
from stepward.controller.summary import summarise
from stepward.errors import DatabaseUnavailable
from stepward.models.steps import Authorized, Concern, Delegated, Doubted, Intent, Stalled, Started, Step
from stepward.models.store.checkpoints import Checkpoint, Claim
from stepward.workers import consequences
from stepward.workers.active import ActiveRun, Lease, LeaseLost
from stepward.workers.outages import backoff

if TYPE_CHECKING:
    from stepward.workers.engine import Engine

# A run that was in hand at this many crashes in a row goes to a person.
BLAMED_AT = 4

Then = Literal["hold", "ready", "wait", "end"]


class _MailCameIn(Exception):
    pass


class StepRunner:
    run: ActiveRun

    def __init__(self, engine: "Engine", claim: Claim, lease: Lease) -> None:
        self._engine = engine
        self._claim = claim
        self._lease = lease
        self._stored = len(claim.steps)
        self._unsaved: list[Step] = []
        self._misfit: str | None = None
        self._saving = False

    async def take(self) -> None:
        await self._resume()
        try:
            await self._advance()
        except _MailCameIn:
            await self._save("ready", trust_state=False)
        except DatabaseUnavailable:  # In a look-up before a write. Saving waits for its return.
            await self._save("ready")
        except asyncio.CancelledError:
            if not self._saving:  # The worker is stopping: keep what is paid for, and give the run back.
                await self._save("ready")
            raise

    async def _resume(self) -> None:
        engine, claim = self._engine, self._claim
        job = claim.job
        state = State.of([*claim.earlier, (job, claim.steps)])
        release_id = state.release or engine.releases.choose(job)
        served = await engine.releases.get(job.flow, release_id)
        self._misfit = served.misfit
        flow, deps = engine.flows[job.flow], engine.deps
        self.run = ActiveRun(flow, served.release, state, self._lease, deps, engine.health, claim.now)
        if state.release is None:
            self._note(Started(release=release_id))
        self._note(*writes.after_crash(state))
        for mail in claim.mail:
            self._note(*inbox.receive(state, mail))
        if claim.crashes >= BLAMED_AT:
            if call := state.in_doubt:
                self._note(Doubted(call=call.index, tool=call.name, cause="unconfirmed"))
            self._note(Concern(reason="worker_crashes", message=f"{claim.crashes} workers died on this run."))

    async def _advance(self) -> None:
        run, called_model = self.run, False
        while not run.state.ended:
            effect = decide(run.release, run.state, run.now())
            if isinstance(effect, e.Record):
                self._note(*effect.steps)
            elif isinstance(effect, e.Wait):
                return await self._save("wait", effect.due_at, summary=effect.kind != "child")
            elif isinstance(effect, e.CallModel) and called_model:
                return await self._save("ready")
            else:
                called_model |= isinstance(effect, e.CallModel)
                # After a freeze, saving also finds out whether the run is still ours.
                if self._must_save_before(effect) or not self._lease.valid:
                    await self._save("hold")
                await self._perform(effect)
        return await self._save("end")

    def _must_save_before(self, effect: e.Effect) -> bool:
        """Nothing that cost money or time stays unsaved while something slow goes on."""
        flow = self.run.flow
        if isinstance(effect, e.Judge) and not flow.checks and not flow.approval and not self._claim.crashes:
            return False
        return any(not isinstance(step, Started | Authorized) for step in self._unsaved)

    async def _perform(self, effect: e.Effect) -> None:
        run, engine = self.run, self._engine
        performer = engine.performers[run.state.job.mode]
        match effect:
            case e.Judge() if effect.reason or not self._misfit:
                self._note(await performer.guards.judge(run, effect))
            case e.Write(call) | e.Reconcile(call) if self._misfit:
                self._note(
                    Doubted(call=call.index, tool=call.name, cause="unconfirmed", message=self._misfit)
                )
            case _ if self._misfit:
                self._note(self._unfit())
            case e.CallModel():
                self._note(await engine.gateway.call(run, effect))
            case e.Authorize():
                self._note(await performer.guards.authorize(run))
            case e.Read((call,)):
                self._note(*await performer.read(run, call))
            case e.Read(calls):
                await self._gather({asyncio.create_task(performer.read(run, call)) for call in calls})
            case e.Prepare(call):
                self._note(*await performer.prepare(run, call))
            case e.Write(call):
                self._note(*await performer.write(run, call))
            case e.Reconcile(call):
                self._note(*await performer.reconcile(run, call))
            case e.Delegate(call):
                self._note(*await performer.delegate(run, call))

    async def _gather(self, reads: set[asyncio.Task[list[Step]]]) -> None:
        """Each result is checkpointed as it arrives."""
        try:
            while reads:
                done, reads = await asyncio.wait(reads, return_when=asyncio.FIRST_COMPLETED)
                for read in done:
                    self._note(*read.result())
                if reads:
                    await self._save("hold")
        finally:
            for read in reads:
                read.cancel()

    def _unfit(self) -> Stalled:
        stalls = self.run.state.stalls
        waited = self.run.now() - stalls[0].at if stalls else 0
        message = f"No worker fits the release {self.run.state.release}: {self._misfit}."
        retry_in = backoff(0) + min(30, waited / 10)
        return Stalled(
            source="release", reason="release_unfit", message=message, retry_in=retry_in, attempted=False
        )

    def _note(self, *steps: Step) -> None:
        state = self.run.state
        for step in steps:
            if state.ended:
                return
            step = step.model_copy(update={"at": round(self.run.now(), 4)})
            # A wait that goes on is stored once, so that a long outage does not grow every run's trace.
            last = state.stalls[-1] if state.stalls else None
            if isinstance(step, Stalled) and not step.attempted and last and last.reason == step.reason:
                state.stalls.append(step)
            else:
                state.apply(step)
                self._unsaved.append(step)

    async def _save(
        self, then: Then, due_at: float | None = None, *, summary: bool = True, trust_state: bool = True
    ) -> None:
        run, engine, steps = self.run, self._engine, self._unsaved
        caused = consequences.of(run, steps, engine.subscribers)
        # While a child works, it is the child that says whether the run needs a person.
        summary = then != "hold" and trust_state and (summary or bool(caused.children))
        checkpoint = Checkpoint(
            self._claim,
            self._stored,
            steps,
            then,
            due_at,
            summarise(run.state) if summary else None,
            keep_subject=run.state.in_doubt is not None,
            unless_mail=bool(steps) and isinstance(steps[-1], Intent | Delegated),
            consequences=caused,
        )
        self._saving = True
        saved, asked_at = await engine.committer.save(checkpoint)
        self._saving = False
        if saved == "fenced":
            raise LeaseLost
        if saved == "mail":
            self._unsaved = steps[:-1]
            raise _MailCameIn
        self._lease.valid_until = max(self._lease.valid_until, asked_at + engine.settings.lease_seconds)
        self._stored += len(steps)
        self._unsaved = []
        engine.saved(run, checkpoint)
