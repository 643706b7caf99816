import csv
import pickle
from datetime import UTC, date, datetime, time, timedelta, timezone
from itertools import pairwise
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from streamer import ConfigError, Corpus, DataError, DataWarning
from streamer.io.files import FileSession
from tests.support.helpers import labels_of

pa = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("error::streamer.DataWarning")]

HOUR, DAY, MONTH = 3600, 86400, 365.2425 * 86400 / 12


def write(times, name="t.csv", **columns):
    """`x` numbers the rows as they are written."""
    columns = {"t": times, "x": list(range(len(times))), **columns}
    if name.endswith(".parquet"):
        parquet.write_table(pa.table(columns), name, row_group_size=2)
    else:
        with Path(name).open("w", newline="") as file:
            rows = [columns, *zip(*columns.values(), strict=True)]
            csv.writer(file, delimiter="\t" if name.endswith(".tsv") else ",").writerows(rows)
    return name


def opened(times, name="t.csv", **options):
    return Corpus.open(write(times, name), time_column="t", **options)


def rows(corpus):
    return {id: corpus[id][0][:, 0].tolist() for id in corpus}


def hours(*numbers):
    return [datetime(2024, 2, 28, 22) + timedelta(hours=number) for number in numbers]


def assert_calendar(corpus, moments, minutes=False):
    expected = [
        [each.minute / 59] * minutes
        + [each.hour / 23, each.weekday() / 6, (each.day - 1) / 30, (each.timetuple().tm_yday - 1) / 365]
        for each in moments
    ]
    track = corpus.contents.tracks["calendar"]
    np.testing.assert_array_equal(track.values, np.float32(np.array(expected) - 0.5), strict=True)
    np.testing.assert_array_equal(track.starts, corpus.contents.starts)


@pytest.mark.parametrize("name", ["t.csv", "t.tsv", "t.parquet"])
def test_rows_labels_and_calendar_are_in_time_order_within_each_sequence(name):
    write(hours(2, 1, 0, 0, 1), name, id=list("ababa"), label=[10, 11, 12, 13, 14])
    corpus = Corpus.open(name, time_column="T", id_column="id", label_column="label")
    assert corpus.columns == ["x"]
    assert corpus.rate == 1 / HOUR
    for each in (corpus, pickle.loads(pickle.dumps(corpus))):
        assert rows(each) == {"a": [2, 4, 0], "b": [3, 1]}
        assert labels_of(each) == {"a": [12, 14, 10], "b": [13, 11]}
        assert_calendar(each, hours(0, 1, 2, 0, 1))


def test_a_long_shuffled_table_with_dense_labels():
    order = np.random.default_rng(0).permutation(60_000)
    write(hours(*order.tolist()), u=order, v=-order)
    corpus = Corpus.open("t.csv", time_column=0, label_column=["u", "v"])
    assert rows(corpus) == {"t": np.argsort(order).tolist()}
    assert labels_of(corpus) == {"t": [[number, -number] for number in range(60_000)]}
    assert_calendar(corpus, hours(*range(60_000)))


@pytest.mark.parametrize(
    "spelling",
    [
        *["%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S.%f", "%Y-%m-%dT%H:%M:%SZ", "%Y-%m-%d %H:%M:%S+0530", "%Y/%m/%d %H:%M"],
        *["%Y-%m-%d %H:%M:%S UTC", "%Y%m%dT%H%M%S", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M:%S %p", "%d.%m.%Y, %H:%M"],
        *["%d-%b-%Y %H:%M", "%A, %B %d, %Y %I:%M %p", "%a, %d %b %Y %H:%M:%S -0800", " %Y-%m-%d %H:%M:%S,%f "],
    ],
)
def test_spellings_of_times(spelling):
    moments = [datetime(1959, 12, 31, 11) + timedelta(minutes=20 * step) for step in range(150)]
    corpus = opened([each.strftime(spelling) for each in reversed(moments)])
    assert rows(corpus) == {"t": list(range(150))[::-1]}
    assert corpus.rate == 1 / 1200
    assert_calendar(corpus, moments, minutes=True)


@pytest.mark.parametrize("spelling", ["%Y-%m-%d", "%Y%m%d", "%Y.%m.%d", "%d-%m-%Y", "%m/%d/%Y", "%d %B %Y", "%b %d %Y"])
def test_spellings_of_days(spelling):
    moments = [datetime(2024, 1, 1) + timedelta(step) for step in range(400)]
    corpus = opened([each.strftime(spelling) for each in moments])
    assert corpus.rate == 1 / DAY
    assert_calendar(corpus, moments)


@pytest.mark.parametrize("spelling", ["%Y-%m", "%m/%Y", "%b %Y", "%Y-%m-%d"])
@pytest.mark.parametrize("months", [1, 3, 12])
def test_steps_of_months(spelling, months):
    moments = [datetime(1659 + month // 12, month % 12 + 1, 1) for month in range(0, 30 * months, months)]
    corpus = opened([each.strftime(spelling) for each in moments])
    assert corpus.rate == pytest.approx(1 / (months * MONTH), rel=1e-12)
    assert_calendar(corpus, moments)


def test_month_ends_quarters_and_four_weeks():
    ends = [date(2024, month, 1) - timedelta(1) for month in (1, 2, 3, 4, 6, 7)]
    with pytest.raises(DataError, match=r"2024-03-31.*2024-05-31.*the step is 1 month\."):
        opened(ends, "t.parquet")
    assert rows(opened(ends, "t.parquet", missing="split")) == {"t/0": [0, 1, 2, 3], "t/1": [4, 5]}
    assert_calendar(opened(["2024Q1", "2023-Q4"]), [datetime(2023, 10, 1), datetime(2024, 1, 1)])
    assert opened([date(2023, 2, 1) + timedelta(28 * step) for step in range(5)]).rate == 1 / (28 * DAY)


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_order_is_by_utc_and_the_calendar_by_the_local_clock(name):
    start = datetime(2024, 10, 26, 23, tzinfo=UTC)
    moments = [(start + timedelta(hours=step)).astimezone(ZoneInfo("Europe/Berlin")) for step in range(4)]
    assert [each.hour for each in moments] == [1, 2, 2, 3]
    corpus = opened(moments[::-1], name)
    assert rows(corpus) == {"t": [3, 2, 1, 0]}
    assert_calendar(corpus, moments)
    zones = [timezone(timedelta(minutes=minutes)) for minutes in (330, -210, 0)]
    assert rows(opened([each.astimezone(zone) for each, zone in zip(moments, zones, strict=False)])) == {"t": [0, 1, 2]}


@pytest.mark.parametrize(
    ("times", "name", "rate"),
    [
        (np.arange(50) * 0.1, "t.csv", 10),
        (np.arange(500) / 30, "t.csv", 30),
        (1.7e9 + np.arange(20) / 100, "t.csv", 100),
        ([-4, -2, 0, 2], "t.csv", 0.5),
        ([0, 1.01, 1.99, 2.99, 4.02, 4.99], "t.csv", 1),
        (["9:59:59.5", "10:00:00", "10:00:00.50"], "t.csv", 2),
        (np.float32(np.arange(5000) / 250), "t.parquet", 250),
        (1_700_000_000_000_000_000 + np.arange(4), "t.parquet", 1),
        ([timedelta(milliseconds=40 * step) for step in range(9)], "t.parquet", 25),
        ([time(1), time(2)], "t.parquet", 1 / HOUR),
        ([5], "t.csv", None),
    ],
)
def test_numbers_are_seconds_and_give_no_calendar(times, name, rate):
    corpus = opened(times[::-1], name)
    assert rows(corpus) == {"t": list(range(len(times)))[::-1]}
    assert corpus.rate == rate
    assert "calendar" not in corpus.contents.tracks


def test_a_repeated_time_is_a_fault_even_when_splitting():
    for missing in ("raise", "split"):
        with pytest.raises(DataError, match=r"t.csv.*2024-02-28 23:00:00 at line 5 repeats that of line 2.*'ignore'"):
            opened(hours(1, 0, 2, 1), missing=missing)
    assert rows(opened(hours(1, 0, 9, 1), time_gaps="ignore", missing="split")) == {"t": [1, 0, 3, 2]}


def test_a_gap_starts_at_one_and_a_half_steps():
    assert len(opened(hours(0, 1, 2, 3.49))) == 1
    message = r"00:00:00 at line 4 and 2024-02-29 01:30:00 at line 5.*1:00:00.*missing='split'.*time_gaps='ignore'"
    with pytest.raises(DataError, match=message):
        opened(hours(0, 1, 2, 3.5))
    with pytest.raises(DataError, match="gap"):
        opened([0.1, 0.2, 0.3, 0.4, 0.55])


def test_splitting_at_gaps_and_at_missing_values():
    numbers = [0, 1, 5, 6, 7, 8, 20, 21, 30, 60_000_000]
    write(hours(*numbers)[::-1], y=[1, 1, 1, 1, "", 1, "", 1, 1, 1], label=range(10))
    with pytest.warns(DataWarning, match="left out 2 of 10 frames"):
        corpus = Corpus.open("t.csv", time_column="t", label_column="label", missing="split")
    expected = {"t/0": [9, 8], "t/1": [7], "t/2": [5], "t/3": [3, 2], "t/4": [1], "t/5": [0]}
    assert rows(corpus) == labels_of(corpus) == expected
    assert_calendar(corpus, hours(0, 1, 5, 7, 20, 21, 30, 60_000_000))
    assert_calendar(corpus.subset(["t/3", "t/1"]), hours(5, 20, 21))
    assert_calendar(corpus.split(0.5, by="time")[1], hours(1, 21))


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_a_row_without_a_time(name):
    times = [*hours(0, 1), None, *hours(3, 4)]
    with pytest.raises(DataError, match=r"found '' at (line 4|row 2), column 't'. missing='split'"):
        opened(times, name)
    with pytest.warns(DataWarning, match="a row that has no time"):
        assert rows(opened(times, name, missing="split")) == {"t/0": [0, 1], "t/1": [3, 4]}


def test_all_files_share_a_step_and_the_calendar_stays_with_the_frames():
    files = [write(hours(0, 2), "a.csv"), write(hours(7, 6, 5, 8), "b.parquet"), write(hours(10, 11, 12), "c.csv")]
    labels = {"a": [0, 0], "b": [0, 1, 0], "c": [0, 1, 1]}
    with pytest.warns(DataWarning, match=r"a.csv.*a gap.*b.parquet: its rows were put in time order, but the labels"):
        corpus = Corpus.open(files, time_column="t", labels=labels, length_tolerance=1, on_error="skip")
    assert rows(corpus) == {"b": [2, 1, 0], "c": [0, 1, 2]}
    assert_calendar(corpus, hours(5, 6, 7, 10, 11, 12))


def test_a_table_of_labels_is_sorted_by_its_own_times():
    Path("y.csv").write_text("t,y\n3,7\n1,5\n2,6\n")
    assert labels_of(opened([2, 1, 3], labels="y.csv")) == {"t": [5, 6, 7]}


def values_of(corpus, name):
    records = corpus.contents.tracks[name].records
    with FileSession() as session:
        return [records[index].read(session)[:, 0].tolist() for index in range(len(records))]


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_tracks_from_the_same_table_are_sorted_and_cut_with_the_frames(name):
    write(hours(6, 1, 0, 5, 2), name, OT=[60, 10, 0, 50, 20], kind=[6, 1, 0, 5, 2], label=[7, 2, 1, 6, 3])
    tracks = {"y": {"columns": ["OT"]}, "kind": {"columns": ["kind"], "classes": "auto"}}
    corpus = Corpus.open(name, time_column="t", label_column="label", tracks=tracks, missing="split")
    assert rows(corpus) == {"t/0": [2, 1, 4], "t/1": [3, 0]}
    assert labels_of(corpus) == {"t/0": [1, 2, 3], "t/1": [6, 7]}
    assert values_of(corpus, "y") == [[0, 10, 20], [50, 60]]
    assert corpus.contents.tracks["kind"].values.tolist() == [0, 1, 2, 5, 6]
    assert corpus.tracks["calendar"].dim == 4
    assert_calendar(corpus.subset(start="1h"), hours(1, 2, 6))


def test_tracks_from_other_tables():
    Path("y.csv").write_text("when,y\n9,7\n1,5\n2,6\n")
    track = {"files": "y.csv", "time_column": "when", "time_gaps": "ignore"}
    assert values_of(opened([2, 1], tracks={"y": track}, length_tolerance=1), "y") == [[5, 6]]
    assert values_of(opened([2, 1, 9], tracks={"y": track}, time_gaps="ignore"), "y") == [[5, 6, 7]]
    with pytest.raises(DataError, match="its time 9 at line 2 is not that of its frame, 3 at line 4"):
        opened([2, 1, 3], tracks={"y": track})
    with pytest.warns(DataWarning, match="the rows of track 'y' have no times"):
        assert values_of(opened([2, 1, 3], tracks={"y": {"files": "y.csv", "columns": ["y"]}}), "y") == [[7, 5, 6]]


def test_a_given_rate_outranks_the_step():
    corpus = opened([0, 10, 20, 50], rate=100, missing="split")
    assert (corpus.rate, corpus.lengths.tolist()) == (100, [3, 1])


def test_a_wrong_time_costs_only_its_sequence():
    write([*hours(0, 1), "soon", *hours(0)], id=list("aabb"))
    with pytest.warns(DataWarning, match="'soon' at line 4"):
        corpus = Corpus.open("t.csv", time_column="t", id_column="id", on_error="skip")
    assert_calendar(corpus, hours(0, 1))


@pytest.mark.parametrize(
    ("times", "message"),
    [
        (["01/01/2024", "01/02/2024"], r"'01/02/2024' at line 3, column 't' is ambiguous.*year-month-day"),
        (["13/01/2024", "01/14/2024"], r"line 2.*day first.*line 3.*month first"),
        (["2024-01-01 00:00Z", "2024-01-01 01:00"], r"line 2.*has a time zone.*line 3.*has none"),
        *(
            (["2023-02-27", "2023-02-28", wrong], f"found '{wrong}' at line 4")
            for wrong in ("2023-02-29", "2023-13-01", "2023-03-00", "2023-03-01 25:00", "1 Foo 2023", "Jan-24", "7")
        ),
        ([1, 2, "9.97e36"], "found '9.97e36' at line 4"),
        ([1, 2, "inf"], "found 'inf' at line 4"),
    ],
)
def test_times_that_are_refused(times, message):
    with pytest.raises(DataError, match=message):
        opened(times)


def test_the_numbers_of_periods_are_not_taken_for_seconds():
    mark = {"ARROW:extension:name": "pandas.period", "ARROW:extension:metadata": '{"freq": "M"}'}
    schema = pa.schema([pa.field("t", pa.int64(), metadata=mark), ("x", pa.int64())])
    parquet.write_table(pa.table({"t": [648, 649], "x": [0, 1]}, schema), "t.parquet")
    with pytest.raises(DataError, match=r"periods.*to_timestamp"):
        Corpus.open("t.parquet", time_column="t")


def test_guesses_are_told():
    with pytest.warns(DataWarning, match="took '12/31/99' at line 2, column 't' for 1999-12-31"):
        assert_calendar(opened(["12/31/99", "1/1/00"]), [datetime(1999, 12, 31), datetime(2000, 1, 1)])
    Path("t.csv").write_text("date,x\n45292,1\n45293,2\n")
    with pytest.warns(DataWarning, match="took '45292' .* for seconds"):
        Corpus.open("t.csv", time_column="date")


@pytest.mark.parametrize("name", ["t.csv", "t.parquet"])
def test_the_warning_about_dates_names_the_option(name):
    with pytest.warns(DataWarning, match="left out 1 column.*time_column='t'"):
        corpus = Corpus.open(write(hours(1, 0), name))
    assert rows(corpus) == {"t": [0, 1]}
    assert corpus.rate is None


def test_options_that_do_not_fit_the_files():
    np.save("a.npy", np.zeros((2, 1)))
    with pytest.raises(ConfigError, match="time_column: 't' should name a column"):
        Corpus.open("a.npy", time_column="t")
    with pytest.raises(DataError, match=r"a.npy.*no dates"):
        Corpus.open([write(hours(0, 1)), "a.npy"], time_column="t")
    with pytest.raises(DataError, match=r"u.csv.*no dates"):
        Corpus.open(["t.csv", write([0, 3600], "u.csv")], time_column="t")
    with pytest.raises(DataError, match="no column 'day' for `time_column`"):
        Corpus.open("t.csv", time_column="day")
    with pytest.raises(ConfigError, match="time_gaps needs `time_column`"):
        Corpus.open("t.csv", time_gaps="ignore")


@pytest.mark.parametrize(
    ("name", "column", "spelling", "step"),
    [("monthly-milk-incomplete.csv", "Pounds per cow", "%Y-%m", MONTH), ("ILINet.csv", "AGE 0-4", "%Y-%m-%d", 7 * DAY)],
)
def test_real_tables(public, name, column, spelling, step):
    path = public / "darts" / "datasets" / name
    with path.open() as file:
        lines = [line for line in csv.DictReader(file) if line[column]]
    moments = [datetime.strptime(next(iter(line.values())), spelling) for line in lines]
    gaps = sum((b - a).total_seconds() >= 1.5 * step for a, b in pairwise(moments))
    corpus = Corpus.open(path, time_column=0, columns=[column], missing="split")
    assert len(corpus) == gaps + 1 > 1
    assert corpus.rate == pytest.approx(1 / step, rel=1e-12)
    assert np.concatenate(list(rows(corpus).values())).tolist() == [float(line[column]) for line in lines]
    assert_calendar(corpus, moments)
