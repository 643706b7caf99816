"""Normalisation statistics, and the file that holds them."""

import json
import os
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self, get_args

import numpy as np
from numpy.typing import NDArray

from streamer.config.transforms import Grouping
from streamer.errors import DataError, too_new
from streamer.formats.hdf5.pack import MOMENTS
from streamer.io.writing import local_path, replacing

FORMAT = "streamer-statistics"
FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Moments:
    """What one `normalize` used, with a row for each speaker or sequence, or one row in all."""

    by: Grouping
    names: tuple[str, ...]
    count: NDArray[np.float64]
    mean: NDArray[np.float64]
    variance: NDArray[np.float64]

    def check(self, source: str) -> Self:
        rows = len(self.names)
        shaped = self.count.shape == (rows,) and self.mean.ndim == 2 and len(self.mean) == rows > 0
        if self.by not in get_args(Grouping) or not shaped or self.variance.shape != self.mean.shape:
            raise DataError(f"{source}: the statistics are damaged: their arrays don't fit together.")
        sound = (np.isfinite(self.mean) & np.isfinite(self.variance) & (self.variance >= 0)).all(axis=1)
        if not (sound := sound & (self.count >= 1)).all():
            name = self.names[int(np.argmin(sound))]
            raise DataError(f"{source}: the statistics of {name!r} count no frames, or aren't finite.")
        return self


class Statistics:
    """The means and variances of a store's normalisations. Pass them as `stats` to use them again."""

    def __init__(self, stages: Sequence[Moments]) -> None:
        self.stages = tuple(stages)

    @property
    def names(self) -> tuple[str, ...]:
        """The speakers or sequences of the last normalisation."""
        return self.stages[-1].names

    @property
    def mean(self) -> NDArray[np.float64]:
        """Of the last normalisation: (D,) if it was global, else a row for each of `names`."""
        return self._rows(self.stages[-1].mean)

    @property
    def std(self) -> NDArray[np.float64]:
        """The biased standard deviations, shaped like `mean`."""
        return np.sqrt(self._rows(self.stages[-1].variance))

    def _rows(self, table: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.array(table[0] if self.stages[-1].by == "global" else table)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an npz file at exactly this path. An interrupted save leaves the old file whole."""
        stages = [{"by": stage.by, "names": stage.names} for stage in self.stages]
        header = json.dumps({"format": FORMAT, "version": FORMAT_VERSION, "stages": stages})
        arrays = {f"{name}_{i}": getattr(stage, name) for i, stage in enumerate(self.stages) for name in MOMENTS}
        with replacing(path) as file:
            np.savez(file, header=np.frombuffer(header.encode(), np.uint8), **arrays)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """Read what `save` wrote."""
        source = local_path(path)
        try:
            with open(source, "rb") as file, np.lib.npyio.NpzFile(file) as arrays:
                return cls(_read_stages(arrays, source))
        except DataError:
            raise
        except OSError as error:
            raise DataError(f"can't read {source}: {error.strerror or error}") from None
        except (KeyError, TypeError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise DataError(f"{source} is damaged, or wasn't written by stats.save: {error}") from None

    def __repr__(self) -> str:
        stages = (f"{stage.by} {stage.mean.shape[0]} x {stage.mean.shape[1]}" for stage in self.stages)
        return f"<Statistics: {', '.join(stages)}>"


def _read_stages(arrays: Any, source: str) -> list[Moments]:
    header = json.loads(arrays["header"].tobytes())
    if header["format"] != FORMAT or not header["stages"]:
        raise ValueError("it holds no statistics")
    if header["version"] != FORMAT_VERSION:
        raise DataError(too_new(source, header["version"], FORMAT_VERSION))
    return [
        Moments(
            stage["by"],
            tuple(map(str, stage["names"])),
            *(arrays[f"{name}_{i}"].astype(float) for name in MOMENTS),
        ).check(source)
        for i, stage in enumerate(header["stages"])
    ]
