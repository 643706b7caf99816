"""Writes HTK, MATLAB and RETURNN files and Kaldi posteriors for tests, from their published layouts."""

import struct
from pathlib import Path

import h5py
import numpy as np

USER, COMPRESSED, CHECKSUM = 9, 0x400, 0x1000


def htk_bytes(frames, kind=USER, order=">", period=100_000):
    """Integer frames are written as 16-bit ones."""
    count, body = len(frames), frames.astype(order + ("i2" if frames.dtype.kind == "i" else "f4"))
    row_bytes, data = body[:1].nbytes or 4, body.tobytes()
    if kind & COMPRESSED:
        low, high = frames.min(0), frames.max(0)
        scale, bias = 2 * 32767 / (high - low), (high + low) * 32767 / (high - low)
        codes = np.rint(frames * scale - bias).astype(order + "i2")
        count, row_bytes = count + 4, row_bytes // 2
        data = np.array([scale, bias], order + "f4").tobytes() + codes.tobytes()
    if kind & CHECKSUM:
        checksum = 0
        for (word,) in struct.iter_unpack(order + "H", data):
            checksum = (checksum * 65536 + word) % 36897
        data += struct.pack(order + "H", checksum)
    return struct.pack(order + "iiHH", count, period, row_bytes, kind) + data


def binary_posteriors(frames):
    """Each frame is a list of (class, weight)."""
    data = b"\0B" + struct.pack("<bi", 4, len(frames))
    for pairs in frames:
        data += struct.pack("<bi", 4, len(pairs)) + b"".join(struct.pack("<bibf", 4, c, 4, w) for c, w in pairs)
    return data


def text_posteriors(frames):
    return ("".join("[ " + "".join(f"{c} {w} " for c, w in pairs) + "] " for pairs in frames) + "\n").encode()


def write_matlab(path, variables, **storage):
    """Arrays are as MATLAB shows them. A list is a cell array, a dict a struct, and a tuple an array of structs."""
    with h5py.File(path, "w", userblock_size=512) as file:

        def references(values):
            pool = file.require_group("#refs#")
            return np.array([[store(pool, f"r{next(counter)}", value).ref] for value in values], h5py.ref_dtype)

        def store(group, name, value):
            if isinstance(value, dict | tuple):
                item, kind = group.create_group(name), "struct"
                for field in value if isinstance(value, dict) else value[0]:
                    if isinstance(value, dict):
                        store(item, field, value[field])
                    else:
                        item[field] = references([each[field] for each in value])
            elif isinstance(value, list):
                item, kind = group.create_dataset(name, data=references(value)), "cell"
            elif isinstance(value, str):
                item, kind = (
                    group.create_dataset(name, data=np.frombuffer(value.encode("utf-16-le"), "<u2")[:, None]),
                    "char",
                )
            elif not np.size(value):
                item, kind = group.create_dataset(name, data=np.zeros(2, "u8")), "double"
                item.attrs["MATLAB_empty"] = np.uint8(1)
            else:
                item = group.create_dataset(name, data=np.atleast_2d(value).T, **storage)
                kind = {"float64": "double", "float32": "single"}.get(item.dtype.name, item.dtype.name)
            item.attrs["MATLAB_class"] = np.bytes_(kind)
            return item

        counter = iter(range(10**6))
        for name, value in variables.items():
            store(file, name, value)
    with Path(path).open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file, Platform: GLNXA64".ljust(124) + b"\0\2IM")
    return path


def write_returnn(path, frames, targets=None, sizes=None, names=None):
    """`frames` and each of `targets` map ids to arrays."""
    targets = targets or {}
    with h5py.File(path, "w") as file:
        file["inputs"] = np.concatenate(list(frames.values()))
        file["seqTags"] = np.array([id.encode() for id in frames], "S12")
        streams = [frames, *(targets[key] for key in sorted(targets))] if targets else [frames, frames]
        file["seqLengths"] = np.int32([[len(stream[id]) for stream in streams] for id in frames])
        for key, stream in targets.items():
            file[f"targets/data/{key}"] = np.concatenate(list(stream.values()))
            file.require_group("targets/size").attrs[key] = (sizes or {}).get(key, 1)
            file[f"targets/labels/{key}"] = np.array((names or {}).get(key, ["dummy-label"]), "S")
    return path
