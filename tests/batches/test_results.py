"""Every row accounted for, and two batches compared."""

import csv
import json
from collections import Counter

import openpyxl
import pytest

from stepward.producers.batches import results

FORMULA = '=HYPERLINK("x")'
COLUMNS = "row key run_id status reason text route proposed_writes cost_usd release message".split()  # noqa: SIM905


def read(path):
    if path.suffix == ".jsonl":
        return [json.loads(line) for line in path.read_text().splitlines()]
    if path.suffix == ".csv":
        with path.open(encoding="utf-8-sig", newline="") as file:
            return list(csv.DictReader(file))
    header, *rows = openpyxl.load_workbook(path, data_only=True).active.values
    return [dict(zip(header, row, strict=True)) for row in rows]


def test_each_format_has_one_row_for_each_input_row_in_order(site, tmp_path, monkeypatch):
    monkeypatch.setattr(results, "PAGE", 2)
    file = site.file(FORMULA, "", "pay 5", "fail")
    file.write_text(file.read_text() + "003,acct_3,pay 6\n")
    batch = site.run(file)
    for suffix in ("csv", "jsonl", "xlsx"):
        assert site.batches.export(batch.id, tmp_path / f"out.{suffix}") == 5
        rows = read(tmp_path / f"out.{suffix}")
        assert list(rows[0]) == COLUMNS
        assert [(int(row["row"]), row["key"], row["status"]) for row in rows] == [
            (2, "001", "completed"),
            (3, "002", "rejected"),
            (4, "003", "completed"),
            (5, "004", "failed"),
            (6, "003", "duplicate"),
        ]
        assert Counter(row["status"] for row in rows) == batch.counts
        assert rows[0]["text"] == "'" * (suffix == "csv") + FORMULA
        assert rows[1]["reason"] == "message (Message) is empty"
        assert rows[4]["reason"] == "the same key as row 4, with other content"
        assert "cents" in str(rows[2]["proposed_writes"])
        assert sum(float(row["cost_usd"]) for row in rows) == pytest.approx(batch.usd)


def test_a_diff_names_what_changed(site, tmp_path):
    a = site.run(site.file("same", "hello", "pay 5", "hello again", "only here"))
    b = site.run(site.file("same", "escalate", "pay 6", "read"), new=True)
    diff = site.batches.diff(a.id, b.id)
    assert [(change.a.key, change.changed) for change in diff.changes] == [
        ("002", ("status", "answer")),
        ("003", ("writes",)),
        ("004", ("answer",)),
    ]
    assert (diff.compared, diff.only_a, diff.only_b) == (4, 1, 0)
    assert diff.usd_b / diff.usd_a == pytest.approx(5 / 4)
    assert site.batches.export_diff(a.id, b.id, tmp_path / "diff.csv") == 3
    assert read(tmp_path / "diff.csv")[0]["status_b"] == "in_review"


def test_an_output_field_cannot_take_the_place_of_a_column():
    layout = results.Layout(["status", "text"])
    row = layout.flat(results.Result(row=1, key=None, status="completed", output={"status": "paid"}))
    assert (row["status"], row["output.status"]) == ("completed", "paid")
