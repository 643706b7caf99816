"""Writes Kaldi archives for tests. Compressed ones come from Kaldi's own code, in kaldi-native-io."""

import struct

import numpy as np
import pytest


def binary_object(values):
    values = np.asarray(values)
    if values.dtype.kind == "i":
        return b"\0B" + b"".join(struct.pack("<bi", 4, number) for number in [len(values), *values])
    token = {4: "F", 8: "D"}[values.itemsize] + {1: "V ", 2: "M "}[values.ndim]
    return b"\0B" + token.encode() + b"".join(struct.pack("<bi", 4, n) for n in values.shape) + values.tobytes()


def write_ark(path, entries):
    """Returns each key's scp location."""
    data, locations = b"", {}
    for key, values in entries.items():
        data += key.encode() + b" "
        locations[key] = f"{path.name}:{len(data)}"
        data += values if isinstance(values, bytes) else binary_object(values)
    path.write_bytes(data)
    return locations


def text_ark(entries):
    return "".join(
        f"{key}  [" + "".join("\n  " + " ".join(map(repr, row)) for row in matrix.tolist()) + " ]\n"
        for key, matrix in entries.items()
    )


def write_compressed(path, entries, method="kAutomaticMethod"):
    """Returns what Kaldi decodes."""
    kaldi = pytest.importorskip("kaldi_native_io", reason="Kaldi's own compression needs kaldi-native-io")
    with kaldi.CompressedMatrixWriter(f"ark,scp:{path},{path.with_suffix('.scp')}") as writer:
        for key, matrix in entries.items():
            writer.write(key, matrix, getattr(kaldi.CompressionMethod, method))
    with kaldi.SequentialFloatMatrixReader(f"ark:{path}") as reader:
        return {key: matrix.copy() for key, matrix in reader}
