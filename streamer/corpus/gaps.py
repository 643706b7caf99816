"""`missing="split"`: cuts sequences at the frames that lack a value or a label."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from streamer.corpus.classes import Classes, declared_names
from streamer.corpus.fault_log import FaultLog
from streamer.corpus.labelling import Labelled
from streamer.errors import DataError
from streamer.formats import Records
from streamer.formats.sequential import pieces_of, runs_of
from streamer.io.files import FileSession


def split(
    records: Records, frames_indices: list[int], labelled: list[Labelled] | None, classes: Classes, fault_log: FaultLog
) -> tuple[Records, list[int], list[Labelled] | None]:
    """The first three arguments again, by run of whole frames. The runs of `a` are `a/0`, `a/1`, ..."""
    ids, runs, labels = [], [], []
    class_names = declared_names(classes)
    for place, missing in _missing_frames(records, fault_log):
        id = records.ids[place]
        if labelled:
            missing |= labelled[place].labels.missing(class_names)
        edges = np.flatnonzero(np.diff(missing, prepend=True, append=True)).reshape(-1, 2).tolist()
        if not edges:
            fault_log.leave_out(id, "empty", "it is empty: every frame lacks a value or a label")
        for number, (start, stop) in enumerate(edges):
            ids.append(f"{id}/{number}" if len(edges) > 1 else id)
            runs.append((place, start, stop - start))
            if labelled:
                labels.append(labelled[place]._replace(labels=labelled[place].labels.cut(start, stop)))
    places, starts, rows = np.array(runs, np.int64).reshape(-1, 3).T
    pieces = records.take(places, starts, rows)
    pieces.ids = ids
    pieces.refuse_duplicates()
    return pieces, [frames_indices[place] for place in places.tolist()], labelled and labels


def _missing_frames(records: Records, fault_log: FaultLog) -> Iterator[tuple[int, NDArray[np.bool_]]]:
    """The place of each record that can be read, and which of its frames lack a value."""
    with FileSession() as session:
        for run in runs_of(records):
            missing = {place: np.zeros(records.rows[place], bool) for place in run}
            try:
                for place, frame, values in pieces_of(session, records, run):
                    missing[place][frame : frame + len(values)] = np.isnan(values).any(1)
            except DataError as error:
                for place in run:
                    fault_log.report(records.fault(place, error))
            else:
                yield from missing.items()
