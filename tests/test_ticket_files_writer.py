"""Result files, read back by other programs' parsers."""

import csv
import json
import zipfile
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from python_calamine import CalamineWorkbook

from stepward.errors import InvalidInput
from stepward.producers.tickets import check_results_path, write_rows, writer

FORMULAS = ["=1+1", "+1", "-£20 shows", "@SUM(A1)", "\t=1", "\r=1", "  =1", "＝1"]
AWKWARD = [
    "007310",
    "{=1}",
    "a\x00\x1b[0m\r\nb",
    "_x0041_",
    " 🙏 ",
    "https://example.com",
    "<r>a & <b\x01</r>",
]


def sheets(path):
    with CalamineWorkbook.from_path(path) as book:
        return {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python()
            for name in book.sheet_names
        }


def csv_rows(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def write_texts(path, texts):
    assert write_rows(path, ["text"], ({"text": text} for text in texts)) == len(texts)
    return path


def test_text_stays_text_in_xlsx(tmp_path):
    path = write_texts(tmp_path / "a.xlsx", FORMULAS + AWKWARD)
    assert sheets(path) == {"Results": [[text] for text in ["text", *FORMULAS, *AWKWARD]]}
    with zipfile.ZipFile(path) as archive:
        assert b"<f" not in archive.read("xl/worksheets/sheet1.xml")


def test_text_stays_text_in_csv(tmp_path):
    path = write_texts(tmp_path / "a.CSV", FORMULAS + AWKWARD)
    assert csv_rows(path)[1:] == [[f"'{text}"] for text in FORMULAS] + [[text] for text in AWKWARD]
    assert path.read_bytes().startswith(b"\xef\xbb\xbf")


def test_json_lines_change_nothing(tmp_path):
    texts = [*FORMULAS, *AWKWARD, "half \ud83d", "x" * 40_000]
    path = write_texts(tmp_path / "a.jsonl", texts)
    assert [json.loads(line)["text"] for line in path.read_bytes().splitlines()] == texts


def test_values_of_each_type(tmp_path):
    row = {
        "cost": Decimal("-0.25"),
        "ok": True,
        "big": 12345678901234567,
        "nan": float("nan"),
        "at": datetime(2026, 12, 3, tzinfo=UTC),
        "writes": [{"tool": "réfund"}],
        "half": "\ud83d",
    }
    for name in ("a.csv", "a.xlsx", "a.jsonl"):
        write_rows(tmp_path / name, ["absent", *row], [row])
    texts = ["12345678901234567", "nan", "2026-12-03T00:00:00Z", '[{"tool": "réfund"}]', "\\ud83d"]
    assert csv_rows(tmp_path / "a.csv")[1] == ["", "-0.25", "true", *texts]
    assert sheets(tmp_path / "a.xlsx")["Results"][1] == ["", -0.25, True, *texts]
    changed = {"absent": None, "cost": "-0.25", "nan": "NaN", "at": texts[2]}
    assert json.loads((tmp_path / "a.jsonl").read_bytes()) == row | changed


@pytest.mark.parametrize("text", ["abc" * 20_000, "🙏" * 20_000], ids=["letters", "emoji"])
def test_text_too_long_for_a_cell_is_whole_on_another_sheet(tmp_path, text):
    book = sheets(write_texts(tmp_path / "a.xlsx", ["x" * 32_767, text]))
    assert book["Results"][1] == ["x" * 32_767]
    assert book["Results"][2][0].endswith('[the whole text is on the sheet "Long text"]')
    assert {tuple(row[:2]) for row in book["Long text"][1:]} == {(3, "text")}
    assert "".join(row[3] for row in book["Long text"][1:]) == text


def test_a_full_sheet_carries_on_in_another(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "SHEET_ROWS", 3)
    assert sheets(write_texts(tmp_path / "a.xlsx", "abc")) == {
        "Results": [["text"], ["a"], ["b"]],
        "Results 2": [["text"], ["c"]],
    }


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.xlsx"])
def test_an_interrupted_write_leaves_the_old_file(tmp_path, name):
    def rows():
        yield {"text": "new"}
        raise KeyboardInterrupt

    path = tmp_path / name
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt):
        write_rows(path, ["text"], rows())
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_a_private_file_stays_private(tmp_path):
    (tmp_path / "a.csv").touch(mode=0o600)
    assert write_texts(tmp_path / "a.csv", ["x"]).stat().st_mode & 0o777 == 0o600


def test_no_value_is_dropped_for_want_of_a_column(tmp_path):
    with pytest.raises(InvalidInput, match=r"no column: \['b'\]"):
        write_rows(tmp_path / "a.csv", ["a"], [{"a": 1, "b": 2}])
    with pytest.raises(InvalidInput, match="share a name"):
        write_rows(tmp_path / "a.jsonl", ["a", "a"], [])


@pytest.mark.parametrize(("name", "message"), [("a.pdf", "End its name in"), ("no/a.csv", "is missing")])
def test_a_bad_path_is_refused_up_front(tmp_path, name, message):
    with pytest.raises(InvalidInput, match=message):
        check_results_path(tmp_path / name)
