"""Finds the step between the times of all tables, and the sequences that repeat a time or have a gap."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from datetime import timedelta

import numpy as np
from numpy.typing import NDArray

from streamer.formats.records import Fault, Record, Records, ScanReport, ScanRequest
from streamer.formats.timeline import Timeline
from streamer.io.files import File

# In seconds: a twelfth of the Gregorian year of 365.2425 days.
MONTH = 2_629_746
_GAP_STEPS = 1.5


def rows_of(record: Record) -> slice:
    """Where a record's rows lie in its file's timeline. The offsets of floats count bytes, and those of labels rows."""
    first = record.offset // (1 if record.codec.is_text else 4 * record.stored_width) + record.first_row
    return slice(first, first + record.rows)


def gaps_in(record: Record, report: ScanReport) -> NDArray[np.int64]:
    """The frames that come after a gap in time."""
    if report.least_gap is None:
        return np.zeros(0, np.int64)
    return np.flatnonzero(report.timelines[record.file].intervals[rows_of(record)][1:] >= report.least_gap) + 1


def note_reordering(report: ScanReport, others: Records, own: ScanReport, noun: str) -> None:
    """If only the frames have times, or only `others` in their `own` report, nothing shows whether their rows agree."""
    moved = [file.path for file, timeline in own.timelines.items() if timeline.is_reordered]
    if moved and not report.timelines:
        report.notes[f"order of {noun}"] = (
            f"{moved[0]}: {noun} were put in time order, but the frames have no times, and were taken to be in time "
            "order already. If they follow the table's lines, give the corpus a `time_column` too."
        )
    moved = [file.path for file, timeline in report.timelines.items() if timeline.is_reordered]
    if moved and "time_column" not in own.used and (others.rows > 1).any():
        report.notes[f"order of {noun}"] = (
            f"{moved[0]}: its rows were put in time order, but {noun} have no times, and were taken to be in time "
            "order already. If they follow the table's lines, put them in a table that has the `time_column`."
        )


def time_mismatch(
    frames: Record, report: ScanReport, other: Record, timelines: Mapping[File, Timeline], every: int = 1
) -> str | None:
    """Describes the first row of `other` that is half a step or more from all the frames that it stands for."""
    ours, theirs = report.timelines.get(frames.file), timelines.get(other.file)
    if ours is None or theirs is None or not (count := min(other.rows, -(-frames.rows // every))):
        return None
    span, rows = rows_of(frames), rows_of(other).start + np.arange(count)
    firsts = span.start + every * np.arange(count)
    if (ours.clock is None) != (theirs.clock is None):
        is_apart = np.ones(count, bool)
    else:
        second, step = 1 if ours.clock is None else np.timedelta64(1, "s"), 1 / report.rate if report.rate else 0
        starts, lasts = ours.instants[firsts], ours.instants[np.minimum(firsts + every, span.stop) - 1]
        lags, extents = (theirs.instants[rows] - starts) / second, (lasts - starts) / second
        distances = np.maximum(-lags, lags - np.maximum(extents, (every - 1) * step))
        is_apart = (distances > 0) & (distances >= step / 2)
    if not is_apart.any():
        return None
    row = int(is_apart.argmax())
    return (
        f"its time {theirs.describe(rows[row])} is not that of its frame, {ours.describe(firsts[row])} of "
        f"{frames.file.path}. To join them row by row all the same, give the track `columns` and time_column=None"
    )


def check_times(records: Records, request: ScanRequest) -> Records:
    """The records again, with faults in place of those whose times are amiss. The report gets the rate."""
    report, timelines = request.report, request.report.timelines.values()
    rounding, months = max(timeline.rounding for timeline in timelines), 0
    if len(intervals := np.concatenate([each.intervals[each.intervals > 0] for each in timelines])):
        step, count = _commonest(intervals, rounding)
        if step >= 28 * 86400 and len(spans := _month_spans(timelines)):
            span, span_count = _commonest(spans, 0)
            months = int(span) if span_count >= count else 0
        step = months * MONTH or step
        report.rate = _plainest_rate(step, rounding / count**0.5)
        if request.time_gaps == "raise":
            report.least_gap = _GAP_STEPS * step - min(rounding, step / 8)
    return replace(Records.collect(_checked(records, request, months)), formats=records.formats)


def _commonest(values: NDArray[np.float64], rounding: float) -> tuple[float, int]:
    """With its count. Of several that are as common, it is the middle one, which suits a clock that jitters."""
    values = np.sort(values)
    starts = np.flatnonzero(np.diff(values, prepend=-np.inf) > 1.5 * rounding)
    counts = np.diff(starts, append=len(values))
    tied, count = starts[counts == counts.max()], int(counts.max())
    alike = values[tied[(len(tied) - 1) // 2] :][:count]
    return float(alike.mean() if rounding else alike[0]), count


def _month_spans(timelines: Collection[Timeline]) -> NDArray[np.float64]:
    """The months between neighbouring rows that fall on the same day of their months, or both on the last."""
    spans = [np.zeros(0)]
    for timeline in timelines:
        if timeline.clock is not None:
            days, months = timeline.clock.astype("M8[D]"), timeline.clock.astype("M8[M]")
            day, is_last = days - months, (days + np.timedelta64(1, "D")).astype("M8[M]") != months
            span = np.diff(months.astype(np.int64))
            are_alike = (day[1:] == day[:-1]) | (is_last[1:] & is_last[:-1])
            spans.append(span[timeline.follows[1:] & are_alike & (span > 0)])
    return np.concatenate(spans)


def _plainest_rate(step: float, error: float) -> float:
    """The rate or the step with the fewest digits that is within `error`, so that 0.1 gives 10 and not 9.99999."""
    for digits in range(1, 16) if error else ():
        for rate in (float(f"{1 / step:.{digits}g}"), 1 / float(f"{step:.{digits}g}")):
            if abs(1 / rate - step) <= error:
                return rate
    return 1 / step


def _checked(records: Records, request: ScanRequest, months: int) -> Iterator[Record | Fault]:
    report = request.report
    yield from (Fault(id, message) for id, message in records.faults.items())
    has_dates = any(timeline.clock is not None for timeline in report.timelines.values())
    for index in range(len(records)):
        record, problem = records[index], None
        timeline = report.timelines.get(record.file)
        if record.rows and (timeline is None or (has_dates and timeline.clock is None)):
            problem = f"it has no {'dates' if has_dates else 'times'} for `time_column`, unlike the other files"
        elif timeline and request.time_gaps == "raise":
            problem = _irregularity(record, timeline, request, months)
        yield records.fault(index, problem) if problem else record


def _irregularity(record: Record, timeline: Timeline, request: ScanRequest, months: int) -> str | None:
    rows, rate = rows_of(record), request.report.rate
    if len(repeats := np.flatnonzero(timeline.intervals[rows] == 0)):
        row = rows.start + int(repeats[0])
        several = " If the table holds several series, name their `id_column`." * (request.id_column is None)
        return (
            f"the time {timeline.describe(row)} repeats that of {timeline.row_noun} {timeline.places[row - 1]:,}."
            f"{several} time_gaps='ignore' allows repeats, as when clocks go back"
        )
    if rate and not request.keeps_missing and len(gaps := gaps_in(record, request.report)):
        row = rows.start + int(gaps[0])
        step = f"{1 / rate:g}" if timeline.clock is None else str(timedelta(seconds=1 / rate)).removesuffix(", 0:00:00")
        return (
            f"there is a gap between {timeline.describe(row - 1)} and {timeline.describe(row)}, where the step is "
            f"{f'{months} month' + 's' * (months > 1) if months else step}. missing='split' cuts the sequence at "
            "gaps, and time_gaps='ignore' allows them"
        )
    return None
