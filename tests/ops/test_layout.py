"""Whatever the cells hold, a table fits and loses nothing."""

from hypothesis import given, settings
from hypothesis import strategies as st
from rich.cells import cell_len

from stepward.cli.layout import table

CELLS = st.lists(st.sampled_from(["a", "run_" + "0" * 25, "請求書", "x" * 90, " ", "\n"]), max_size=8).map(
    "".join
)


@settings(deadline=None, max_examples=60)
@given(st.lists(st.tuples(CELLS, CELLS, CELLS, CELLS), min_size=1, max_size=3), st.integers(40, 130))
def test_a_table_fits_and_keeps_every_character(rows, room):
    for row, lines in zip(rows, table(rows, room), strict=True):
        assert all(cell_len(line) <= room for line in lines)
        assert sorted("".join("".join(lines).split())) == sorted("".join("".join(row).split()))
