import os
import pickle
import zipfile

import h5py
import numpy as np
import pytest

from streamer import ConfigError, DataError
from streamer.engine import Blob, Engine
from tests.engine.support import normal, place
from tests.support.helpers import ROOT, assert_identical

FIXTURE = ROOT / "tests/fixtures/params-v1.h5"
CONTENTS = {
    "layer/weights": np.arange(6, dtype=np.float32).reshape(2, 3) / 4,
    "100%": np.array([1e-300, -np.inf]),
    "step": np.array(2**40),
    "note": "größe",
}


def assert_holds(loaded, expected):
    assert list(loaded) == list(expected)
    for name, value in expected.items():
        if isinstance(value, str):
            assert loaded[name] == value
        else:
            assert_identical(loaded[name], value)


def test_version_1_stays_readable(make_engine, device):
    assert_holds(make_engine(device).load_params(FIXTURE), CONTENTS)


def test_round_trip(make_engine, device, here):
    engine, x = make_engine(device), normal(3, 5).astype(np.float32)
    plain = CONTENTS | {"layer": np.zeros((0, 2), np.float16), ".": np.array([True]), "%2F": np.int8([1]), "ü": ""}
    engine.save_params("p", plain | {"view": place(engine, x, "reversed"), "blob": Blob(engine, x), "rate": 0.5})
    loaded = engine.load_params(here / "p")
    assert_holds(loaded, plain | {"view": x, "blob": x, "rate": np.array(0.5)})
    assert isinstance(loaded["view"], engine.xp.ndarray)
    assert isinstance(engine.load_params("p", device=False)["view"], np.ndarray)
    with h5py.File("p") as file:
        assert dict(file.attrs) == {"format": b"streamer-params", "version": 1}
        assert_identical(file["layer%2Fweights"][()], CONTENTS["layer/weights"])
    assert os.listdir() == ["p"]


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_npz_is_read(here, save):
    save("p.npz", **CONTENTS, swapped=np.array([1.5], ">f4"))
    assert_holds(Engine("cpu").load_params("p.npz"), CONTENTS | {"swapped": np.float32([1.5])})


def test_a_failed_save_leaves_the_old_file(here, monkeypatch):
    engine = Engine("cpu")
    engine.save_params("p", CONTENTS)
    for mapping, error, message in [
        ({"w": {"nested": 1}}, DataError, "can't save 'w'"),
        ({"w": "a\0b"}, DataError, "can't save 'w'"),
        ({1: 1.0}, ConfigError, "printable text"),
        ([1.0], ConfigError, "mapping"),
    ]:
        with pytest.raises(error, match=message):
            engine.save_params("p", mapping)

    def full_disk(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(DataError, match="No space left"):
        engine.save_params("p", {"w": 1.0})
    assert os.listdir() == ["p"]
    assert_holds(engine.load_params("p"), CONTENTS)


@pytest.mark.parametrize("value", [np.int64(0x0102030405060708), np.float32([1.1, 2.2]), "some text"])
def test_a_checksum_covers_every_kind_of_value(here, value):
    engine = Engine("cpu")
    engine.save_params("p", {"w": value})
    stored = value.encode() if isinstance(value, str) else value.tobytes()
    (here / "p").write_bytes((here / "p").read_bytes().replace(stored, stored[::-1]))
    with pytest.raises(DataError, match="p is damaged"):
        engine.load_params("p")


def test_loaded_numbers_serve_as_numbers(make_engine, device, here):
    """They are arrays with no axes, as a GPU's reductions are."""
    engine, resumed = make_engine(device, seed=2**64 - 1), make_engine(device)
    engine.rand(2)
    engine.save_params("p", engine.state_dict() | {"größe": 0.5, "done": True})
    loaded = engine.load_params("p")
    resumed.load_state_dict(loaded)
    assert loaded["done"].dtype == bool
    a = resumed.bernoulli(loaded["größe"], 40)
    assert_identical(resumed.add_scaled(a, a, loaded["größe"]), 1.5 * engine.bernoulli(0.5, 40))


def test_other_files_are_refused(here):
    engine = Engine("cpu")
    (here / "pickle").write_bytes(pickle.dumps(CONTENTS))
    (here / "cut").write_bytes(FIXTURE.read_bytes()[:-20])
    (here / "flipped").write_bytes(FIXTURE.read_bytes().replace(np.float32([1, 1.25]).tobytes(), bytes(8)))
    np.savez("objects.npz", w=np.array([{}]))
    h5py.File("foreign", "w").close()
    for name in ("newer", "linked", "hollow"):
        engine.save_params(name, {})
    with h5py.File("newer", "r+") as newer, h5py.File("linked", "r+") as linked:
        newer.attrs["version"] = 2
        linked["w"] = h5py.ExternalLink(str(FIXTURE), "step")
    with h5py.File("hollow", "r+") as hollow:
        hollow.create_dataset("w", (1 << 24,), "f4", chunks=(1024,))[0] = 1
    with zipfile.ZipFile("lzma.npz", "w", zipfile.ZIP_LZMA) as archive:
        archive.writestr("w.npy", bytes(1000))
    (here / "lzma.npz").write_bytes((whole := (here / "lzma.npz").read_bytes())[:39] + b"\xff" * 8 + whole[47:])
    for name, message in {
        "hollow": "the values of 'w' are missing",
        "lzma.npz": "lzma.npz is damaged",
        "missing": "can't read missing: No such file",
        "pickle": "Pickles are never loaded",
        "cut": "cut is damaged",
        "flipped": "flipped is damaged",
        "objects.npz": "more than arrays and text",
        "foreign": "save_params didn't write",
        "newer": "version 2.*Upgrade",
        "linked": "not an array within the file",
    }.items():
        with pytest.raises(DataError, match=message):
            engine.load_params(name)
