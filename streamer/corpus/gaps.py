"""`missing="split"`: cuts sequences at the frames that lack a value or a label."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.corpus.labelling import Labelled
from streamer.corpus.ledger import Ledger
from streamer.errors import DataError
from streamer.formats import Records, Session
from streamer.formats.records import Record

_BLOCK_VALUES = 1 << 20


def split(
    records: Records, sources: list[int], labelled: list[Labelled] | None, ledger: Ledger
) -> tuple[Records, list[int], list[Labelled] | None]:
    """The three arguments again, with an entry for each run of whole frames. The runs of `a` are `a/0`, `a/1`, ..."""
    ids, runs, labels = [], [], []
    with Session() as session:
        for place, id in enumerate(records.ids):
            try:
                missing = np.concatenate([np.isnan(block).any(1) for block in _blocks(session, records[place])])
            except DataError as error:
                ledger.report(records.fault(place, error))
                continue
            if labelled:
                missing |= labelled[place].labels.missing()
            edges = np.flatnonzero(np.diff(missing, prepend=True, append=True)).reshape(-1, 2).tolist()
            if not edges:
                ledger.leave_out(id, "empty", "it is empty: every frame lacks a value or a label")
            for number, (start, stop) in enumerate(edges):
                ids.append(f"{id}/{number}" if len(edges) > 1 else id)
                runs.append((place, start, stop - start))
                if labelled:
                    labels.append(labelled[place]._replace(labels=labelled[place].labels.cut(start, stop)))
    places, starts, rows = np.array(runs, np.int64).reshape(-1, 3).T
    pieces = records.take(places, starts, rows)
    pieces.ids = ids
    pieces.refuse_duplicates()
    return pieces, [sources[place] for place in places.tolist()], labelled and labels


def _blocks(session: Session, record: Record) -> Iterator[NDArray[Any]]:
    step = max(_BLOCK_VALUES // record.stored_width, 1)
    for start in range(0, record.rows, step):
        yield record.read(session, start, min(start + step, record.rows))
