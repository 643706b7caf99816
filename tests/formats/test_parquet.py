import datetime
import decimal
import json
import pickle

import numpy as np
import pytest

from streamer import Corpus, DataError, DataWarning
from tests.support.helpers import assert_holds, labels_of

pa = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")


def write(columns, **metadata):
    parquet.write_table(pa.table(columns, metadata=metadata), "t.data", row_group_size=2)
    return "t.data"


def test_numeric_columns_are_features_and_the_rest_are_reported(here, monkeypatch):
    monkeypatch.setattr("streamer.formats.tables.parquet._BATCH_VALUES", 10)
    columns = {
        "Id": pa.array(["b", "a", "b"]).dictionary_encode(),
        "at": [datetime.datetime(2024, 1, 1)] * 3,
        "half": np.float16([0.5, 1.5, 2.5]),
        "big": np.uint64([2**63, 1, 2]),
        "price": [decimal.Decimal("1.25")] * 3,
        "typo": ["1", "2o", "3"],
        "label": pa.array(["x", "y", "x"], pa.large_string()),
        "__index_level_0__": [5, 6, 7],
    }
    write(columns, pandas=json.dumps({"index_columns": ["__index_level_0__"]}))
    with pytest.warns(DataWarning, match="3 columns: 'at' .*timestamp.*'typo'.*index"):
        corpus = Corpus.open("t.data", id_column="id", label_column="label", classes="sorted")
    expected = {"b": [[0.5, 2**63, 1.25], [2.5, 2, 1.25]], "a": [[1.5, 1, 1.25]]}
    assert_holds(pickle.loads(pickle.dumps(corpus)), expected)
    assert labels_of(corpus) == {"b": [0, 0], "a": [1]}


@pytest.mark.parametrize(
    ("labels", "expected"), [([0, None, 2], [2]), ([False, None, True], [1]), ([1.0, np.nan, 2.0], [[2]])]
)
def test_nulls(here, labels, expected):
    write({"x": [1, 2, 3], "y": labels})
    with pytest.raises(DataError, match="label at row 1, column 'y'"):
        Corpus.open("t.data", label_column="y")
    with pytest.raises(DataError, match="number at row 1, column 'y'"):
        Corpus.open("t.data", columns=["x", "y"])
    assert labels_of(Corpus.open("t.data", label_column="y", missing="split"))["t/1"] == expected


def test_a_list_in_each_cell_is_so_many_features(here):
    write({"mel": [[1, 2], [3, 4], None, [7, 8]], "pitch": [9, 9, 9, 8], "ragged": [[1], [2], [3], [4, 5]]})
    corpus = Corpus.open("t.data", columns=["pitch", "mel"], missing="split")
    assert_holds(corpus, {"t/0": [[9, 1, 2], [9, 3, 4]], "t/1": [[8, 7, 8]]})
    with pytest.raises(DataError, match="as long as the others at row 3"):
        Corpus.open("t.data", columns="ragged")


@pytest.mark.parametrize("option", ["columns", "label_column", "id_column"])
def test_columns_of_other_types(here, option):
    with pytest.raises(DataError, match=r"t\.data: .*type .struct"):
        Corpus.open(write({"x": [1], "odd": [{"a": 1}]}), **{option: "odd"})


def test_a_truncated_file(here):
    (here / "cut").write_bytes((here / write({"x": [1]})).read_bytes()[:-9])
    with pytest.raises(DataError, match="cut: it is a truncated or damaged Parquet file"):
        Corpus.open("cut")
