"""What steps cause outside their run: reviews, deliveries, ledger entries, children and mail to a parent."""

from collections.abc import Sequence

from stepward.controller import budget, writes
from stepward.controller.summary import summarise
from stepward.flow.handoffs import Handoff
from stepward.models.encoding import dumps
from stepward.models.reviews import Kind, Review
from stepward.models.runs import Job, Lineage, Request
from stepward.models.steps import Asked, Called, Delegated, Ended, Intent, Returned, Spend, Stalled, Step
from stepward.models.store import ledger
from stepward.models.store.checkpoints import Consequences
from stepward.models.store.runs import outcome_of
from stepward.workers.active import ActiveRun

# An approval is routine, so it is not an escalation.
_HOOKS = {
    **dict.fromkeys((Kind.ESCALATION, Kind.UNKNOWN_WRITE, Kind.REPEAT_WRITE), "on_escalate"),
    **dict.fromkeys((Kind.QUESTION, Kind.CONFIRM), "on_outcome"),
}


def of(run: ActiveRun, steps: Sequence[Step], always: Sequence[str]) -> Consequences:
    """`always` names the targets that hear of every end and every question, whatever the flow."""
    caused, job = Consequences(), run.state.job
    for step in steps:
        match step:
            case Called() | Stalled() if job.ticket and step.call is not None:
                call = run.state.calls[step.call]
                # A result keeps the call's intent, and a stall takes it back.
                if (call.error and call.intent) if isinstance(step, Called) else not call.intent:
                    caused.unwritten.append(writes.key(run.state, call))
            case Intent() if job.ticket:
                caused.written.append(ledger.entry(job, step.tool, step.key))
            case Delegated():
                caused.children.append(_child(run, step))
            case Asked():
                about = {"id": step.review, "run_id": job.id, "root_id": job.root_id}
                caused.reviews.append(step.model_dump() | about | {"tenant": job.tenant, "flow": job.flow})
                if job.mode == "live":
                    review = Review.model_validate(caused.reviews[-1] | {"created_at": step.at})
                    _deliver(run, caused, _HOOKS.get(step.kind), always, review)
            case Ended():
                if job.request.lineage:
                    caused.returned = _returned(run, step, job.request.lineage)
                if job.mode == "live" and (always or run.flow.hooks):
                    _deliver(run, caused, "on_outcome", () if job.ancestors else always, None)
    return caused


def _deliver(
    run: ActiveRun, caused: Consequences, hook: str | None, always: Sequence[str], review: Review | None
) -> None:
    """The helpdesk knows only the root run, so a child's question is reported as the root's too."""
    state, job = run.state, run.state.job
    lineage = job.request.lineage
    targets = [(job.id, job.flow, hook)] if hook in run.flow.hooks else []
    if review and lineage and hook in lineage.root_hooks:
        targets.append((job.root_id, job.root_flow, hook))
    targets += [(job.root_id, job.root_flow, target) for target in always]
    for position, (run_id, flow, target) in enumerate(targets):
        fields = job.model_dump(include={"tenant", "mode", "subject", "batch_id"})
        fields |= {"id": run_id, "flow": flow, "key": job.key or job.ticket}
        fields["parent_id"] = job.ancestors[-1] if run_id != job.root_id else None
        outcome = outcome_of(summarise(state) | fields)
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
        budget=budget.for_child(run.release, run.state),
        precedents=run.state.precedents(),
    )
    inherited = job.request.model_dump(include={"caller", "metadata", "tier", "traceparent", "request_id"})
    request = Request(**inherited, deadline=run.state.deadline, lineage=lineage)
    changes = {"id": step.child, "flow": step.flow, "input": step.input, "key": None, "request": request}
    handoff = run.flow.tools[step.flow]
    assert isinstance(handoff, Handoff)
    # Without a subject, its writes would not take turns with those of other runs.
    subject = job.subject or handoff.flow.contract.subject_of(step.input)
    return job.model_copy(update=changes | {"subject": subject})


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
        precedents=state.precedents(),
    )
