"""A table in any mix of dialects is read right, or the user hears of it."""

import csv
import io
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamer import Corpus, DataError

pytest.importorskip("pyarrow")

NUMBERS = st.sampled_from(["0", "1", "2", "-3", "250", "0.5", "-12.25", "1.125", "1e-05", "100.0"])
TEXTS = st.sampled_from([None, "2024-01-31", "31.01.2024 10:00", "Mon, 1 Jan", 'a "b"; c', "x|y"])


@settings(max_examples=200)
@given(
    rows=st.integers(1, 4).flatmap(
        lambda n: st.lists(st.lists(NUMBERS, min_size=n, max_size=n), min_size=1, max_size=6)
    ),
    delimiter=st.sampled_from(",;\t| "),
    mark=st.sampled_from(".,"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    names=st.sampled_from([None, "abcd", ["acc x", "t [s]", "a, b", "#"]]),
    title=st.sampled_from(["", "Run 7\n", "Run 7\n\n", "Site; north, 2024\nby hand\n\n"]),
    text=TEXTS,
)
def test_never_silently_misread(here, rows, delimiter, mark, quoting, names, title, text):
    out = io.StringIO()
    writer, extra = csv.writer(out, delimiter=delimiter, quoting=quoting), [text] * bool(text)
    writer.writerows([["when"] * bool(text) + list(names[: len(rows[0])])] if names else [])
    writer.writerows(extra + [cell.replace(".", mark) for cell in row] for row in rows)
    Path("t.csv").write_text(title * bool(names) + out.getvalue(), newline="")
    is_plain = mark == "." and delimiter in ",;\t" and names == "abcd" and len(rows) > 1

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            frames = Corpus.open("t.csv")["t"][0]
        except DataError:
            assert not is_plain
            return
    if is_plain or not any("took" in str(warning.message) for warning in caught):
        np.testing.assert_array_equal(frames, np.array(rows, float).astype(np.float32), strict=True)
