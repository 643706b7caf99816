"""Takes a model's output back to a track's own units."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.config.transforms import TrackTransforms
from streamer.config.validation import is_whole
from streamer.corpus import Contents
from streamer.corpus.tracks import feature_names
from streamer.errors import ConfigError, counted, examples, suggestion
from streamer.transforms.normalize import coefficients
from streamer.transforms.statistics import Statistics


def undoing_coefficients(
    contents: Contents, transforms: TrackTransforms, stats: Statistics | None, name: str, columns: Any
) -> NDArray[np.float64]:
    """(3, columns) of an origin, a scale and an offset, as `coefficients` has them, but for the way back."""
    if not isinstance(name, str) or (track := contents.tracks.get(name)) is None:
        raise ConfigError(f"denormalize: the store has no track {name!r}, only {examples(contents.tracks, 10)}.")
    steps = transforms.get(name)
    if stats is None or not steps or (options := steps[-1].normalize) is None:
        found = "ends with another transform" if steps else "has no transforms"
        hint = " `track` says which track the array holds." * any(transforms.values())
        raise ConfigError(f"denormalize undoes a track's last `normalize`, but the track {name!r} {found}.{hint}")
    if (moments := stats.by_track[name][-1]).by != "global":
        raise ConfigError(f"denormalize undoes a global normalisation, but the track {name!r} has one by {moments.by}.")
    origin, scale, offset = coefficients(options, moments, np.zeros(1, np.int64))[0]
    table = np.stack([offset, 1 / scale, origin])
    if columns is None:
        return table
    names = feature_names(track)
    columns = list(columns) if np.iterable(columns) and not isinstance(columns, str) else [columns]
    return table[:, [_place_of(column, names or (), len(origin)) for column in columns]]


def _place_of(column: Any, names: tuple[str, ...], width: int) -> int:
    if isinstance(column, str):
        if column not in names:
            known = (
                f"Its columns are {examples(names, 10)}."
                if names
                else "Its features have no names of their own, so give places."
            )
            raise ConfigError(f"columns: the track has no column {column!r}.{suggestion(column, names)} {known}")
        return names.index(column)
    if not is_whole(column) or not -width <= column < width:
        raise ConfigError(f"columns: expected names, or places from 0 to {width - 1}, found {column!r}.")
    return int(column)


def denormalized(array: Any, table: NDArray[np.float64], axis: int, track: str) -> Any:
    """Half precision comes back as float32, since the track's own units may not fit it."""
    if not hasattr(array, "shape") or not hasattr(array, "dtype"):
        raise ConfigError(f"denormalize: expected an array of NumPy, CuPy, torch or JAX, found {type(array).__name__}.")
    shape, width = tuple(array.shape), table.shape[1]
    if not is_whole(axis) or not -len(shape) <= axis < len(shape):
        raise ConfigError(f"axis: an array of shape {shape} has no axis {axis!r}.")
    if shape[axis] != width:
        raise ConfigError(
            f"denormalize: expected {counted(width, 'feature')} along axis {axis}, found an array of shape {shape}. "
            f"`track` says which track it holds, here {track!r}, `axis` where the features are, and `columns` which "
            "ones they are."
        )
    table = table.reshape(3, width, *[1] * (len(shape) - 1 - axis % len(shape)))
    table = table.astype(np.float64 if array.dtype.itemsize == 8 else np.float32)
    # An array's framework is imported already. JAX takes NumPy's arrays as they are.
    if (cupy := sys.modules.get("cupy")) and isinstance(array, cupy.ndarray):
        with array.device:
            return _affine(array, cupy.asarray(table))
    if (torch := sys.modules.get("torch")) and isinstance(array, torch.Tensor):
        return _affine(array, torch.as_tensor(table, device=array.device))
    return _affine(array, table)


def _affine(array: Any, table: Any) -> Any:
    return (array - table[0]) * table[1] + table[2]
