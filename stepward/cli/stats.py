from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stepward.cli import common
from stepward.cli.common import AsJson, Tenant

if TYPE_CHECKING:
    from stepward.models.stats import Numbers

app = typer.Typer()

# More would not fit a terminal.
_COLUMNS = 3


@app.command()
def stats(
    flow: Annotated[str | None, typer.Argument(help="Default: every flow.")] = None,
    release: Annotated[str | None, typer.Option(help="An id, the start of one, or a version label.")] = None,
    since: Annotated[str | None, typer.Option(help="An age (90m, 24h, 7d) or an ISO time, in UTC.")] = None,
    until: Annotated[str | None, typer.Option(help="As --since.")] = None,
    every: Annotated[str | None, typer.Option(help="Show a line for each hour or day.")] = None,
    mode: Annotated[str, typer.Option(help="live, rehearsal or eval.")] = "live",
    tenant: Tenant = None,
    as_json: AsJson = False,
) -> None:
    """Show outcomes, escalations, cost and latency, with a flow's releases side by side."""
    choices: dict[str, Any] = {"mode": mode, "every": every}  # The client checks them.
    with common.connect(tenant) as client:
        report = client.stats.report(flow, release=release, since=since, until=until, **choices)
    if as_json:
        return common.print_json(report)
    period = "".join(
        f" {word} {common.moment(at)}"
        for word, at in (("since", report.since), ("before", report.until))
        if at
    )
    if not report.total.runs:
        return typer.echo(f"No {mode} runs{period}.")
    typer.echo(f"{mode.capitalize()} runs{period and ' submitted' + period}")
    if every:
        return _print_series(report.series, every)
    for whole in report.flows:
        own = [each for each in report.releases if each.flow == whole.flow]
        shown = own[:_COLUMNS]
        typer.echo()
        _print_columns(whole, shown if len(own) == 1 and own[0].runs == whole.runs else [whole, *shown])
        if len(own) > len(shown):
            typer.echo(
                f"Other releases in `all`: {len(own) - len(shown)}. See them with --release or --json."
            )
    return None


def _print_columns(whole: "Numbers", columns: Sequence["Numbers"]) -> None:
    cells = [dict(_cells(each, whole)) for each in columns]
    rows = [(name, *(column[name] or "-" for column in cells)) for name in cells[0]]
    headings = [common.text(whole.flow), *(each.release or "all" for each in columns)]
    common.print_table(headings, [row for row in rows if set(row[1:]) != {"-"}])


def _cells(n: "Numbers", whole: "Numbers") -> Iterator[tuple[str, str | None]]:
    """`whole` names the rows, so that every column has the same ones."""

    def split(field: str, among: int, prefix: str = "  ") -> Iterator[tuple[str, str | None]]:
        counts = Counter(getattr(n, field))
        return ((prefix + name, _share(counts[name], among)) for name in getattr(whole, field))

    reviews = n.reviews
    yield "Version", n.version
    yield "Runs", f"{n.runs:,}"
    yield from split("outcomes", n.runs)
    yield "Escalated", _share(n.escalated, n.settled)
    yield from split("escalation_reasons", n.settled)
    yield from split("failure_reasons", n.settled, "Ended by ")
    yield from split("routes", n.runs, "Route ")
    yield "Forced, not applied", _share(n.not_applied, n.forced)
    for name in whole.tools:
        tool = n.tools.get(name)
        yield f"Success of {name}", f"{tool.success_rate:.1%} of {tool.calls:,}" if tool else None
    yield "Steps per run", _shown(n.steps_per_run, ".2f")
    yield "  model calls", _shown(n.model_calls_per_run, ".2f")
    yield "  tool calls", _shown(n.tool_calls_per_run, ".2f")
    yield "Tokens", f"{n.tokens:,}"
    yield "  tokens per run", _shown(n.tokens_per_run, ",.0f")
    yield "Cost", _dollars(n.usd)
    yield "  per run", _dollars(n.usd_per_run)
    yield "  per resolved run", _dollars(n.usd_per_resolved)
    for name in ("p50", "p95", "p99"):
        yield f"Latency {name}", _duration(getattr(n.latency, name))
    yield "Reviews open", f"{reviews.open:,}" if whole.reviews.open else None
    yield "  mean age", _duration(reviews.mean_age)
    yield "  oldest", _duration(reviews.oldest_age)
    yield "Reviews decided", f"{reviews.decided:,}" if whole.reviews.decided else None
    yield "  edited", _share(reviews.edited, reviews.decided)
    yield "  wait p50", _duration(reviews.wait.p50)
    yield "  wait p95", _duration(reviews.wait.p95)
    yield "Reviews expired", f"{reviews.expired:,}" if whole.reviews.expired else None


def _print_series(series: Sequence["Numbers"], every: str) -> None:
    common.print_table(
        [f"{every.capitalize()} (UTC)", "Runs", "Completed", "Escalated", "Cost", "Per resolved", "p95"],
        [
            (
                format(n.start, "%Y-%m-%d %H:%M" if every == "hour" else "%Y-%m-%d"),
                f"{n.runs:,}",
                _shown(n.completion_rate, ".1%"),
                _shown(n.escalation_rate, ".1%"),
                _dollars(n.usd) if n.runs else None,
                _dollars(n.usd_per_resolved),
                _duration(n.latency.p95),
            )
            for n in series
        ],
    )


def _shown(value: float | None, spec: str) -> str | None:
    return None if value is None else format(value, spec)


def _share(part: int, whole: int) -> str | None:
    return f"{part:,} ({part / whole:.1%})" if whole else None


def _dollars(usd: float | None) -> str | None:
    return None if usd is None else f"${usd:,.2f}" if usd >= 1 else f"${usd:.5f}"


def _duration(seconds: float | None) -> str | None:
    if seconds is None:
        return None
    unit, size = next(
        (u, s) for u, s in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1)) if seconds >= 2 * s or s == 1
    )
    return f"{seconds / size:.3g}{unit}"
