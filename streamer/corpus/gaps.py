"""`missing="split"`: cuts sequences at the frames that lack a value or a label in any track."""

from collections.abc import Iterable

import numpy as np

from streamer.corpus.classes import Classes, declared_names
from streamer.corpus.fault_log import FaultLog
from streamer.corpus.labelling import Labelled
from streamer.corpus.track_joining import Pieces, TrackJoiner
from streamer.formats import ScanReport
from streamer.formats.sequential import missing_rows
from streamer.formats.tables.steps import gaps_in


def split(
    sequences: Pieces,
    labelled: list[Labelled] | None,
    classes: Classes,
    others: Iterable[TrackJoiner],
    report: ScanReport,
    fault_log: FaultLog,
) -> tuple[Pieces, list[Labelled] | None]:
    """The first two arguments again, by run of whole frames. The runs of `a` are `a/0`, `a/1`, ..."""
    ids, runs, labels, total, lost = [], [], [], 0, 0
    class_names, records = declared_names(classes), sequences.records
    in_tracks = [track.missing_frames(sequences) for track in others]
    for place, missing in missing_rows(records, fault_log.report):
        if (id := records.ids[place]) in fault_log.reasons:
            continue
        if labelled:
            missing |= labelled[place].labels.missing(class_names)
        for by_place in in_tracks:
            missing |= by_place.get(place, False)
        total, lost = total + len(missing), lost + int(missing.sum())
        bounds = np.flatnonzero(np.diff(missing, prepend=True, append=True))
        if report.timelines:  # a gap in time between two whole frames ends one run and starts the next
            cuts = gaps_in(records[place], report)
            bounds = np.sort(np.append(bounds, cuts[~missing[cuts] & ~missing[cuts - 1]].repeat(2)))
        edges = bounds.reshape(-1, 2).tolist()
        if not edges:
            fault_log.leave_out(id, "empty", "it is empty: every frame lacks a value or a label")
        for number, (start, stop) in enumerate(edges):
            ids.append(f"{id}/{number}" if len(edges) > 1 else id)
            runs.append((place, start, stop - start))
            if labelled:
                labels.append(labelled[place]._replace(labels=labelled[place].labels.cut(start, stop)))
    if lost:
        fault_log.notes.append(f"missing='split' left out {lost:,} of {total:,} frames for lack of a value or a label.")
    places, starts, rows = np.array(runs, np.int64).reshape(-1, 3).T
    pieces = records.take(places, starts, rows)
    pieces.ids = ids
    pieces.refuse_duplicates()
    return Pieces(pieces, sequences.indices[places], starts), labelled and labels
