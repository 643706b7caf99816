import h5py
import numpy as np
import pytest

from streamer import Corpus, DataError, DataWarning
from streamer.formats.hdf5.walking import Walker
from tests.support.helpers import assert_holds, labels_of

pytestmark = pytest.mark.filterwarnings("ignore:.*left out.*frame")


def write(path, name, values, attributes, **storage):
    with h5py.File(path, "a") as file:
        file.create_dataset(name, data=values, **storage).attrs.update(attributes)


@pytest.mark.parametrize("storage", [{}, {"compression": "gzip"}])
def test_packed_values(here, storage):
    attributes = {"_FillValue": np.int16([-32767]), "scale_factor": [0.1], "add_offset": 5}
    write("t.nc", "x", np.int16([100, -32767, 300]), attributes, **storage)
    with pytest.raises(DataError, match="frame 1"):
        Corpus.open("t.nc").load(device="cpu")
    assert_holds(Corpus.open("t.nc", missing="split"), {"t/0": [15], "t/1": [35]})


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("mark", [1e20, [-1, 1e20], "1e20"])
def test_missing_value(here, dtype, mark):
    write("t.nc", "x", np.array([1, 1e20, 3], dtype), {"missing_value": mark})
    assert_holds(Corpus.open("t.nc", missing="split"), {"t/0": [1], "t/1": [3]})


def test_labels_with_a_fill_value_stay_classes(here):
    write("t.nc", "x", [1.0, 2, 3], {})
    write("t.nc", "y", [0, 2, 1], {"_FillValue": -9})
    write("t.nc", "holed", [0, -9, 1], {"_FillValue": -9})
    assert Corpus.open("t.nc", key="x", labels="t.nc", label_key="y").num_classes == 3
    corpus = Corpus.open("t.nc", key="x", labels="t.nc", label_key="holed", missing="split", classes=2)
    assert labels_of(corpus) == {"t/0": [0], "t/1": [1]}


@pytest.mark.parametrize("scale", ["tenth", [1, 2], np.nan])
def test_a_scale_that_is_no_number(here, scale):
    write("t.nc", "x", [1, 2], {"scale_factor": scale})
    with pytest.raises(DataError, match="one finite number in its attribute 'scale_factor'"):
        Corpus.open("t.nc")


def test_nwb_conversions(here):
    write("m.nwb", "acquisition/lfp/data", np.int16([[1000, 2000]]), {"conversion": 1e-6, "offset": 0.5})
    assert_holds(Corpus.open("m.nwb", key="lfp"), {"m": [[0.501, 0.502]]})
    write("m.nwb", "acquisition/lfp/channel_conversion", [1.0, 10.0], {})
    assert_holds(Corpus.open("m.nwb", key="lfp"), {"m": [[0.501, 0.52]]})


def test_an_offset_outside_nwb_is_not_added(here):
    write("t.h5", "data", [1, 2], {"offset": 512})
    assert_holds(Corpus.open("t.h5"), {"t": [1, 2]})


def test_the_series_of_an_nwb_file_are_no_sequences(here):
    for number, part in enumerate(["nose", "paw", "tail"]):
        write("m.nwb", f"processing/pose/{part}/data", np.full((2, 1), number), {"conversion": 2.0})
        write("m.nwb", f"processing/pose/{part}/timestamps", [0.0, 0.1], {})
    with pytest.raises(DataError, match=r"nose.*paw.*tail.*`key`.*`tracks`"):
        Corpus.open("m.nwb")
    assert_holds(Corpus.open("m.nwb", key=["paw", "processing/pose/tail/data"]), {"m": [[2, 4], [2, 4]]})
    assert len(Corpus.open("m.nwb", key="data")) == 3


def test_a_file_is_walked_once_for_all_keys_labels_and_tracks(here, monkeypatch):
    with h5py.File("f.h5", "w") as file:
        file.update({f"{id}/{name}": [number] for id in "uv" for number, name in enumerate("abcy")})
    walks, walk = [], Walker._members
    monkeypatch.setattr(Walker, "_members", lambda *arguments: walks.append(1) or walk(*arguments))
    corpus = Corpus.open("f.h5", key=["a", "b"], labels="f.h5", tracks={"c": {"key": "c"}})
    assert (len(walks), labels_of(corpus)) == (1, {"u": [3], "v": [3]})
    h5py.File("f.h5", "a").close()  # which fails if the file was left open


@pytest.mark.parametrize("size", [1, 4, 7])
@pytest.mark.parametrize("head", [b"\x89HDF\r\n\x1a\n", b"MATLAB 7.3"])
def test_a_file_cut_to_its_first_bytes(here, head, size):
    (here / "cut.h5").write_bytes(head[:size])
    with pytest.raises(DataError, match=r"cut\.h5 is truncated"):
        Corpus.open("cut.h5")


def test_a_float32_mark_on_float64_values(here):
    write("t.nc", "x", [1, 1e20, 3, float(np.float32(1e20))], {"missing_value": np.float32(1e20)})
    assert_holds(Corpus.open("t.nc", missing="split"), {"t/0": [1], "t/1": [3]})


def test_signed_bytes_that_are_declared_unsigned(here):
    write("t.nc", "x", np.int8([1, -56, -1]), {"_Unsigned": "true", "_FillValue": np.int8(-1), "scale_factor": 0.5})
    assert_holds(Corpus.open("t.nc", missing="split"), {"t": [0.5, 100]})


@pytest.mark.parametrize("fill", [np.float32(9.96921e36), np.int16(-32767)])
def test_netcdfs_default_fill_and_a_dimension_without_a_variable(here, fill):
    write("t.nc", "speed", np.array([1, fill, 3], fill.dtype), {}, fillvalue=fill)
    assert Corpus.open("t.nc", missing="split").num_frames == 3  # plain HDF5 has no such rule
    with h5py.File("t.nc", "a") as file:
        time = file.create_dataset("time", (3,), ">f4")
        time.make_scale("This is a netCDF dimension but not a netCDF variable.         3")
        file["speed"].dims[0].attach_scale(time)
    assert_holds(Corpus.open("t.nc", missing="split"), {"speed/0": [1], "speed/1": [3]})


def write_netcdf(path, coordinates, variables):
    """Each variable has the dimensions of all the coordinates."""
    with h5py.File(path, "w") as file:
        file.update(coordinates | variables)
        for axis, dimension in enumerate(coordinates):
            file[dimension].make_scale(dimension)
            for name in variables:
                file[name].dims[axis].attach_scale(file[dimension])


def test_coordinates_are_no_frames_unless_they_are_named(here):
    write_netcdf("t.nc", {"time": [0, 1], "x": [10, 20, 30]}, {"temp": np.full((2, 3), 7)})
    assert_holds(Corpus.open("t.nc"), {"temp": np.full((2, 3), 7)})
    assert_holds(Corpus.open("t.nc", key="x"), {"t": [10, 20, 30]})


def test_variables_with_digits_in_their_names_are_no_numbered_sequences(here):
    write_netcdf("t.nc", {"time": [0, 1]}, dict.fromkeys(["t2m", "u10", "v10"], np.ones(2)))
    with pytest.warns(DataWarning, match="'t2m', 'u10', 'v10' each as a sequence.*`key`"):
        Corpus.open("t.nc")


def test_a_marker_of_the_user_matches_a_packed_number(here):
    write("t.nc", "x", np.int16([100, -9999, 300]), {"scale_factor": 0.1})
    assert_holds(Corpus.open("t.nc", missing_values=[-9999, "ERR"], missing="split"), {"t/0": [10], "t/1": [30]})


@pytest.mark.parametrize("dtype", ["i1", "u1"])
def test_labels_that_lack_a_value_are_still_classes(here, dtype):
    write("t.nc", "x", [1.0, 2, 3, 4], {})
    write("t.nc", "y", np.array([0, 99, 2, 1], dtype), {"_FillValue": 99})
    corpus = Corpus.open("t.nc", labels="t.nc", missing="split")
    assert (corpus.num_classes, labels_of(corpus)) == (3, {"t/0": [0], "t/1": [2, 1]})
    with pytest.raises(DataError, match=r"label 1 is missing.*split"):
        Corpus.open("t.nc", labels="t.nc")


def test_a_group_of_nwb_series(here):
    for part in ("nose", "tail"):
        write("m.nwb", f"behavior/Position/{part}/data", [1.0], {"conversion": 1})
    with pytest.raises(DataError, match="group with the series 'behavior/Position/nose', 'behavior/Position/tail'"):
        Corpus.open("m.nwb", key="Position")
