"""What steps cause outside their run: reviews, deliveries, ledger entries, children and mail to a parent."""

from collections.abc import Sequence

from stepward.controller import budget
from stepward.controller.summary import summarise
from stepward.models.encoding import dumps
from stepward.models.reviews import Kind, Review
from stepward.models.runs import Job, Lineage, Request
from stepward.models.steps import Asked, Called, Delegated, Ended, Intent, Returned, Spend, Stalled, Step
from stepward.models.store import ledger
from stepward.models.store.checkpoints import Consequences
from stepward.models.store.runs import outcome_of
from stepward.workers.active import ActiveRun

ESCALATIONS = (Kind.ESCALATION, Kind.UNKNOWN_WRITE, Kind.REPEAT_WRITE)


def of(run: ActiveRun, steps: Sequence[Step], always: Sequence[str]) -> Consequences:
    """`always` names the targets that hear of every end and every question, whatever the flow."""
    caused, job = Consequences(), run.state.job
    for step in steps:
        match step:
            case Called() | Stalled() if job.ticket and step.call is not None:
                call = run.state.calls[step.call]
                if call.error or (isinstance(step, Stalled) and not call.intent):
                    caused.unwritten.append(f"{job.id}-{call.index}")
            case Intent() if job.ticket:
                caused.written.append(ledger.entry(job, step.tool, step.key))
            case Delegated():
                caused.children.append(_child(run, step))
            case Asked():
                about = {"id": step.review, "run_id": job.id, "root_id": job.root_id}
                caused.reviews.append(step.model_dump() | about | {"tenant": job.tenant, "flow": job.flow})
                hook = "on_outcome" if step.kind.for_customer else "on_escalate" * (step.kind in ESCALATIONS)
                _deliver(
                    run,
                    caused,
                    hook,
                    always,
                    Review.model_validate(caused.reviews[-1] | {"created_at": step.at}),
                )
            case Ended():
                if job.request.lineage:
                    caused.returned = _returned(run, step, job.request.lineage)
                if job.mode == "live" and (always or run.flow.hooks):
                    _deliver(run, caused, "on_outcome", () if job.ancestors else always, None)
    return caused


def _deliver(
    run: ActiveRun, caused: Consequences, hook: str, always: Sequence[str], review: Review | None
) -> None:
    """The helpdesk knows only the root run, so a child's question is reported as the root's too."""
    state, job = run.state, run.state.job
    lineage = job.request.lineage
    targets = [(job.id, job.flow, hook)] if hook in run.flow.hooks else []
    if review and lineage and hook in lineage.root_hooks:
        targets.append((job.root_id, job.root_flow, hook))
    targets += [(job.root_id, job.root_flow, target) for target in always]
    for position, (run_id, flow, target) in enumerate(targets):
        fields = job.model_dump(include={"tenant", "mode", "subject", "batch_id"}) | {
            "key": job.key or job.ticket
        }
        outcome = outcome_of(summarise(state) | fields | {"id": run_id, "flow": flow})
        caused.deliveries.append(
            {
                "id": f"msg_{job.id.partition('_')[2]}_{state.seq}_{position}",
                "run_id": run_id,
                "seq": state.seq,
                "tenant": job.tenant,
                "flow": flow,
                "target": target,
                "payload": dumps({"outcome": outcome, "review": review}),
            }
        )


def _child(run: ActiveRun, step: Delegated) -> Job:
    job = run.state.job
    above = job.request.lineage
    lineage = Lineage(
        ancestors=(*job.ancestors, job.id),
        call=step.call,
        root_flow=job.root_flow,
        root_hooks=above.root_hooks if above else tuple(run.flow.hooks),
        budget=budget.left(run.release, run.state),
    )
    inherited = job.request.model_dump(include={"caller", "metadata", "tier", "traceparent", "request_id"})
    request = Request(**inherited, deadline=run.state.deadline, lineage=lineage)
    changes = {"id": step.child, "flow": step.flow, "input": step.input, "key": None, "request": request}
    return job.model_copy(update=changes)


def _returned(run: ActiveRun, ended: Ended, lineage: Lineage) -> Returned:
    state = run.state
    spend = {name: getattr(state.own, name) + getattr(state.children, name) for name in Spend.model_fields}
    return Returned(
        call=lineage.call,
        status=ended.status,
        reason=ended.reason,
        output=ended.output,
        flags=tuple(state.flags),
        spend=Spend(**spend),
    )
