"""What the batch commands print."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from stepward.cli.common import ago, compact, print_fields, print_table, text

if TYPE_CHECKING:
    from stepward.models.batches import Accepted, Batch, Diff, Preview, Result

_LONGEST = 200


def dollars(amount: float) -> str:
    return f"${amount:,.2f}" if amount >= 1 or not amount else f"${amount:.4f}"


def many(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def tally(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)


def wrote(count: int, path: Path) -> str:
    return text(f"Wrote {many(count, 'row')} to {path}.")


def _short(value: object) -> str:
    shown = compact(value)
    return shown if len(shown) <= _LONGEST else f"{shown[: _LONGEST - 1]}…"


def _row(number: int, key: str | None) -> str:
    return f"Row {number}" + (f" (key {' '.join(key.split())})" if key else "")


def _counts(read: "Preview") -> str:
    counts = {"valid": read.valid, "rejected": read.rejected, "duplicate": read.duplicates}
    return tally(counts)


def _problems(read: "Preview") -> list[str]:
    lines = [f"{_row(each.row, each.key)} {each.status}: {each.reason}" for each in read.problems]
    more = read.rejected + read.duplicates - len(lines)
    return lines + [f"… and {more:,} more, which the results list."] * (more > 0)


def preview(read: "Preview") -> None:
    print_fields(
        [
            ("Source", f"{read.name}: {read.description}"),
            ("Fields", "\n".join(f"{field} <- {source}" for field, source in read.sources.items())),
            ("Key", read.key or (None if any(row.key for row in read.first) else "none")),
            ("Rows", f"{read.rows:,}: {_counts(read)}"),
        ]
    )
    for row in read.first:
        typer.echo(text(f"\n{_row(row.row, row.key)}"))
        print_fields([(f"  {name}", _short(value)) for name, value in row.input.items()], width=16)
    typer.echo(text("\n".join(["", *_problems(read), "Nothing was run."])))


def accepted(it: "Accepted", live: bool) -> list[str]:
    kind = "LIVE: writes are executed" if live else "a rehearsal: writes are only proposed"
    lines = [f"Read {many(it.read.rows, 'row')}: {_counts(it.read)}.", *_problems(it.read)]
    if not it.carried_on:
        return [*lines, f"Started {it.id} with {many(it.added, 'run')} ({kind})."]
    lines.append(
        f"Carrying on {it.id}: {many(it.kept, 'run')} kept, {it.added:,} new. --new runs every row again."
    )
    if it.changed:
        rule = "A live ticket whose run has started is not run again." if live else "They run again."
        lines.append(f"Changed since the last command: {many(it.changed, 'row')}. {rule}")
    if it.withdrawn:
        lines.append(f"Cancelled {many(it.withdrawn, 'waiting run')} whose row has changed or gone.")
    if it.newer_release:
        lines.append(
            f"It stays on the release that it began with. --new starts a batch on {it.newer_release}."
        )
    return lines


def batch(it: "Batch") -> None:
    cap = it.max_usd and f", capped at {dollars(it.max_usd)}"
    unrun = it.runs - it.done + it.counts.get("skipped", 0) + it.counts.get("cancelled", 0)
    valid = it.rows - it.counts.get("rejected", 0) - it.counts.get("duplicate", 0)
    projected = it.projected_usd if unrun else None
    hints = {
        "paused": f"stepward batch resume {it.id}",
        "set_aside": f"Run its command again, or: stepward batch resume {it.id}",
        "capped": f"stepward batch resume {it.id} --max-usd DOLLARS",
        "unpriced": "The cap needs the model's price. Give the workers STEPWARD_PRICES, and resume.",
        "cancelled": f"stepward batch retry {it.id}",
        "loading": "If its command was cut off, run it again.",
    }
    asks = it.mode == "rehearsal" and it.counts.get("in_review", 0) + it.counts.get("awaiting_input", 0)
    print_fields(
        [
            ("Batch", it.id),
            ("Source", it.name),
            (
                "Flow",
                ", ".join(filter(None, [it.flow, it.mode, it.release and f"release {it.release}", it.tier])),
            ),
            ("State", f"{it.state}, {it.done:,} of {many(it.runs, 'run')} done"),
            ("Rows", f"{it.rows:,}: {tally(it.counts)}"),
            ("Reasons", tally(it.reasons | {"cancelled": 0})),
            ("People", (asks and f"{asks:,} would have gone to a reviewer or asked the customer") or None),
            ("Spend", dollars(it.usd) + (cap or "")),
            (
                "Projected",
                None if projected is None else f"{dollars(projected)} for all {many(valid, 'row')}",
            ),
            ("To go on", hints.get(it.state)),
        ]
    )


def batches(found: Sequence["Batch"]) -> None:
    rows = (
        (
            f"{it.id}\n  {ago(it.created_at)} ago, {it.mode}",
            f"{it.name}\n{it.flow}",
            f"{it.state}\n{it.done:,}/{it.runs:,}",
            dollars(it.usd),
        )
        for it in found
    )
    print_table(["Batch", "Source, flow", "Progress", "Spend"], rows, empty="No batches.")


def _aspect(result: "Result", aspect: str) -> str:
    if aspect == "status":
        return result.status + (f" ({result.reason})" if result.reason else "")
    if aspect == "writes":
        return "; ".join(f"{write.tool} {_short(write.arguments)}" for write in result.writes) or "none"
    return result.route or "none"


def _answers(a: object, b: object) -> list[tuple[str, str]]:
    if not isinstance(a, dict) or not isinstance(b, dict):
        return [("  answer", f"- {_short(a)}\n+ {_short(b)}")]
    differing = [name for name in a | b if a.get(name) != b.get(name)]
    return [
        ("  answer", f"- {name}: {_short(a.get(name))}\n+ {name}: {_short(b.get(name))}")
        for name in differing
    ]


def diff(it: "Diff") -> None:
    for change in it.changes:
        typer.echo(text(_row(change.a.row, change.a.key)))
        for aspect in change.changed:
            if aspect == "answer":
                print_fields(_answers(change.a.output, change.b.output))
            else:
                print_fields([(f"  {aspect}", f"{_aspect(change.a, aspect)} -> {_aspect(change.b, aspect)}")])
        typer.echo()
    if hidden := it.changed - len(it.changes):
        typer.echo(f"… and {hidden:,} more. --out FILE writes them all.\n")
    aspects = tally({str(name): count for name, count in it.by_aspect.items()})
    percent = f" ({it.usd_b / it.usd_a - 1:+.1%})" if it.usd_a else ""
    print_fields(
        [
            ("Compared", many(it.compared, "ticket")),
            ("Left out", tally({"only in A": it.only_a, "only in B": it.only_b})),
            ("Changed", f"{it.changed:,}" + (f": {aspects}" if aspects else "")),
            ("Cost", f"{dollars(it.usd_a)} -> {dollars(it.usd_b)}{percent}"),
        ]
    )
