"""Small files that declare huge things are refused quickly, by a process that has no room for those."""

import contextlib
import gzip
import io
import json
import os
import struct
import sys
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pytest

from tests.support.helpers import ROOT, run_python
from tests.support.writers import binary_posteriors, write_matlab

pa = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the memory cap needs Linux")

MOST = 2**31 - 1


def holding(data):
    return lambda name: Path(name).write_bytes(data() if callable(data) else data)


def npy_header(shape):
    out = io.BytesIO()
    np.lib.format.write_array_header_1_0(out, {"descr": "<f4", "fortran_order": False, "shape": shape})
    return out.getvalue()


def npz_that_declares(name):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("u.npy", npy_header((2**28, 2)) + os.urandom(9000))
        archive.infolist()[0].file_size = 2**32


def hdf5_with(*shapes, **storage):
    def write(name):
        with h5py.File(name, "w") as file:
            for number, shape in enumerate(shapes):
                file.create_dataset(f"u{number}", shape, "u1", **storage)

    return write


def groups_that_double(name):
    with h5py.File(name, "w") as file:
        group = file
        for _ in range(30):
            group["b"] = group.create_group("a")
            group = group["a"]


def many_cells(name):
    with h5py.File(write_matlab(name, {}), "r+") as file:
        file.create_dataset("X", (2**30, 1), h5py.ref_dtype).attrs["MATLAB_class"] = np.bytes_("cell")


def parquet_that_declares(name):
    parquet.write_table(pa.table(dict.fromkeys("abcd", pa.nulls(2**20, pa.int8()))), name)
    Path(name).write_bytes(Path(name).read_bytes().replace(b"\x80\x80\x80\x01", b"\x80\x80\x80\x7f"))


def parquet_that_repeats(name):
    ids = pa.DictionaryArray.from_arrays(np.zeros(100_000, np.int32), ["x" * 100_000])
    parquet.write_table(pa.table({"id": ids, "x": np.zeros(100_000)}), name, store_schema=False, write_statistics=False)


def sparse_list(name):
    Path(name).write_text("u s\n" * 2000)
    os.truncate(name, 3 << 30)


LAUGHS = "".join(f"k{n}: &a{n} [{', '.join([f'*a{n - 1}' if n else '0'] * 9)}]\n" for n in range(12))
WIDE_POSTERIORS = b"u " + binary_posteriors([[(2**20 - 1, 1)]] * 5000)

# How to write the file, the option that it is given as, other options, and the refusal.
CASES = {
    "ark": (holding(b"u \0BFM " + struct.pack("<bibi", 4, MOST, 4, MOST)), "frames", {}, "truncated"),
    "cm": (holding(b"u \0BCM " + struct.pack("<ffii", 0, 1, MOST, 40)), "frames", {}, "truncated"),
    "alignment": (holding(b"u \0B" + struct.pack("<bi", 4, MOST)), "labels", {}, "truncated"),
    "pairs": (holding(b"u \0B" + struct.pack("<bibibi", 4, 1, 4, MOST, 4, 0)), "labels", {}, "truncated"),
    "posteriors": (holding(WIDE_POSTERIORS), "labels", {}, "the limit is 16 GiB"),
    "soft": (holding(b"u " + binary_posteriors([[(0, 1)]] * 5000)), "labels", {"classes": 10**5}, "enough memory"),
    "class": (holding(b"u 16777216"), "labels", {}, "from 0 to 16,777,215"),
    "name": (holding(b"u " + b"x" * 10**6 + b" %d" * 4999 % tuple(range(4999))), "labels", {}, "limit is 1,024"),
    "brackets": (holding(b"u [\n" * 20_000 + b"]"), "frames", {}, "duplicate id"),
    "htk": (holding(struct.pack(">iiHH", 2**26 - 1, 100_000, 65532, 9) + bytes(99)), "frames", {}, "truncated"),
    "u.lab": (holding(b"0 1e18 x"), "labels", {}, "segments end at"),
    "npy": (holding(npy_header((2**40, 40))), "frames", {}, "truncated"),
    "wide": (holding(npy_header((0, 2**40))), "frames", {}, "limit is 1,048,576"),
    "npz": (npz_that_declares, "frames", {}, "over 200 times its size"),
    "unwritten": (hdf5_with((2**32, 40)), "frames", {}, "over 200 times its size"),
    "many": (hdf5_with(*[(2**24, 40)] * 3), "frames", {}, "over 200 times its size"),
    "chunk": (hdf5_with((1,), chunks=(2**31,), maxshape=(None,)), "frames", {}, "over 200 times its size"),
    "absurd": (hdf5_with((2**62, 0)), "frames", {}, "frames; the limit"),
    "paths": (groups_that_double, "frames", {}, "more paths than bytes"),
    "cells": (many_cells, "frames", {}, "more than the file can hold"),
    "line": (holding(lambda: gzip.compress(b"1" * 2**20) * 70), "frames", {}, "a line of over 64 MiB"),
    "columns": (holding(lambda: b"1," * 2**21 + b"1\n"), "frames", {}, "limit is 1,048,576"),
    "rows": (parquet_that_declares, "frames", {}, "over 200 times its size"),
    "repeats": (parquet_that_repeats, "frames", {"id_column": "id"}, "limit is 1,024"),
    "list": (sparse_list, "speakers", {}, "too large for a text list"),
    "aliases": (holding(LAUGHS.encode()), "config", {}, "once its aliases are expanded"),
    "nesting": (holding(b"[" * 10**6), "config", {}, "nested more than 32 deep"),
    "size": (sparse_list, "config", {}, "over 16 MiB"),
    "window": (holding(b"corpus: {frames: u}\nloader: {window: 99999999999}"), "config", {}, "limit is 16,777,216"),
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder, calls = tmp_path_factory.mktemp("limits"), {}
    with contextlib.chdir(folder):
        np.save("u.npy", np.zeros(5000))
        for name, (write, option, others, _) in CASES.items():
            write(name)
            calls[name] = {"frames": "u.npy", option: name} | others
    result = run_python(ROOT / "tests/support/capped_run.py", json.dumps(calls), cwd=folder)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


@pytest.mark.parametrize("name", CASES)
def test_refused_quickly(outcomes, name):
    message, seconds = outcomes[name]
    assert CASES[name][-1] in message
    assert seconds < 5
