"""The track `calendar`, which says where in its hour, day, week, month and year each frame lies."""

import numpy as np

from streamer.corpus.tracks import HostTrack
from streamer.formats import Records, ScanReport
from streamer.formats.tables.steps import rows_of

# Day 0 of datetime64, 1970-01-01, was a Thursday.
_FIRST_WEEKDAY = 3


def calendar_track(records: Records, report: ScanReport) -> HostTrack | None:
    """For frames that have dates, however their records were cut since the scan."""
    clocks = {file: timeline.clock for file, timeline in report.timelines.items() if timeline.clock is not None}
    if not clocks:
        return None
    frames = map(records.__getitem__, range(len(records)))
    minutes = np.concatenate([clocks[record.file][rows_of(record)].astype("M8[m]") for record in frames])
    hours, days, months, years = (minutes.astype(f"M8[{unit}]") for unit in "hDMY")
    weekdays = (days.astype(np.int64) + _FIRST_WEEKDAY) % 7
    counts = [(hours - days, 23), (weekdays, 6), (days - months, 30), (days - years, 365)]
    if report.rate and report.rate > 1 / 3600:
        counts.insert(0, (minutes - hours, 59))
    columns = [(count.astype(np.int64) / highest - 0.5).astype(np.float32) for count, highest in counts]
    return HostTrack(np.stack(columns, 1), np.append(0, np.cumsum(records.rows)))
