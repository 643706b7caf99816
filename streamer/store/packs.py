"""What a store takes from the packs that its frames lie in: their checksums, and statistics already fitted."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamer.corpus import FaultLog
from streamer.formats import Records
from streamer.formats.hdf5.pack import PackedFrames, crc_of_names
from streamer.store.builder import Findings
from streamer.store.stages import NormalizeStage
from streamer.store.statistics import Moments
from streamer.store.workbench import OVERFLOW, Recipe


class Vouched(NamedTuple):
    # Which sequences are whole ones of a pack.
    known: NDArray[np.bool_]
    checksums: NDArray[np.uint64]
    peak: float

    @classmethod
    def of(cls, records: Records) -> "Vouched":
        known, checksums, peak = np.zeros(len(records), bool), np.zeros(len(records), np.uint64), 0.0
        for number, codec in enumerate(records.codecs):
            if isinstance(codec, PackedFrames):
                starts, ours = codec.checks.starts, np.flatnonzero(records.table["codec"] == number)
                places = np.searchsorted(starts, records.table["first_row"][ours], side="right") - 1
                known[ours] = records.rows[ours] == starts[places + 1] - starts[places]
                checksums[ours], peak = codec.checks.checksums[places], max(peak, codec.checks.peak)
        return cls(known, checksums, peak)

    def verify(self, checksums: NDArray[np.uint64], records: Records, fault_log: FaultLog) -> bool:
        damaged = np.flatnonzero(self.known & (checksums != self.checksums)).tolist()
        for sequence in damaged:
            fault_log.report(
                records.fault(sequence, "its frames fail the pack's checksum. Copy or pack the file again")
            )
        return not damaged

    def findings(self, recipe: Recipe, ends_scaled: bool) -> Findings | None:
        """What a first pass would find, unless a value is near enough to overflowing that only a pass can tell."""
        headroom = 2 ** len(recipe.stages)
        limit = min(OVERFLOW[recipe.dtype], OVERFLOW["bfloat16"])
        if not self.known.all() or recipe.unfitted or not (ends_scaled or self.peak * headroom < limit):
            return None
        return Findings(self.checksums, 0.0 if recipe.stages else self.peak)


def adopt_statistics(recipe: Recipe) -> None:
    """Give the normalisations the pack's statistics, for as long as the corpus and the transforms are the pack's."""
    records, speakers = recipe.contents.records, recipe.contents.speakers
    codec = records[0].codec
    if not isinstance(codec, PackedFrames) or (records.table["codec"] != records.table["codec"][0]).any():
        return
    if not np.array_equal(recipe.contents.starts, codec.checks.starts):
        return
    stored = {(fitted.after, fitted.by): fitted for fitted in codec.checks.statistics}
    for number, stage in enumerate(recipe.stages):
        if isinstance(stage, NormalizeStage):
            fitted = stored.get((tuple(earlier.describe() for earlier in recipe.stages[:number]), stage.by))
            has_other_speakers = stage.by == "speaker" and crc_of_names(speakers or ()) != codec.checks.speakers_crc
            if stage.moments or not fitted or has_other_speakers:
                return
            if (fitted.names, fitted.moments[1].shape[1]) != (stage.names, stage.width):
                return
            stage.adopt(Moments(stage.by, fitted.names, *fitted.moments).check(records[0].file.path))
