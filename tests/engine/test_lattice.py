from functools import cache

import numpy as np
import pytest

from streamer import ConfigError, DataError
from streamer.engine import Engine, Lattice
from tests.engine.lattice_reference import exact_gradients, exact_matrix, lattice_matrix
from tests.engine.support import assert_close, is_emulated, normal, place, poisoned, relative_error
from tests.support.helpers import host


def cosine(a, b):
    return np.vdot(host(a), b) / np.linalg.norm(host(a)) / np.linalg.norm(b)


@cache
def scattered(count, d):
    ref, std = normal(count, d), np.linspace(0.5, 1, d) * d**0.5
    ref[: count // 4] = 0  # a crowded vertex, and ties between ranks
    return ref, std, lattice_matrix(ref / std)


@pytest.mark.parametrize("normalize", [True, False])
def test_the_filter_and_its_transpose_are_the_lattices(engine, normalize):
    sizes = [(400, 5, 3), (1, 5, 3), (300, 1, 1), (200, 2, 21), (16, 40, 70)]
    for count, d, channels in sizes[:2] if is_emulated(engine) else sizes:
        (ref, std, matrix), values = scattered(count, d), normal(count, channels, seed=1)
        matrix = matrix / (matrix.sum(axis=1, keepdims=True) if normalize else 1)
        slack = 20 * max(np.abs(matrix).sum(axis=1).max(), 1)
        given = place(engine, ref, "stepped")
        lattice, out = Lattice(engine, given, std), poisoned(engine, values.shape, "transposed")
        given[...] = 0
        assert lattice.filter(place(engine, values, "reversed"), normalize, out) is out
        assert_close(engine, out, matrix @ values, slack)
        assert_close(engine, lattice.values_gradient(place(engine, values), normalize), matrix.T @ values, slack)


@cache
def photo(d):
    """Features in standard deviations, colours and an upstream gradient, each with a row a pixel."""
    picture = pytest.importorskip("skimage.data").astronaut().reshape(64, 8, 64, 8, 3).mean(axis=(1, 3)) / 255
    colours = picture.reshape(-1, 3)
    extra = {2: colours[:, :0], 3: colours.mean(axis=1, keepdims=True), 5: colours}[d]
    return np.hstack([np.indices((64, 64)).reshape(2, -1).T, extra]), colours, normal(64 * 64, 3)


@pytest.mark.parametrize(("d", "normalize"), [(2, True), (3, True), (5, True), (5, False)])
def test_a_photo_against_the_exact_filter(make_engine, device, d, normalize):
    engine, std, (ref, colours, upstream) = make_engine(device), np.array([8, 8] + [0.125] * (d - 2)), photo(d)
    pictures = [place(engine, rows.T.reshape(-1, 64, 64)) for rows in (ref, colours, upstream)]
    filtered = host(engine.gaussian_filter(*pictures[:2], std, normalize)).reshape(3, -1).T
    kernel = exact_matrix(ref / std)
    if normalize:
        assert relative_error(filtered, kernel @ colours / kernel.sum(axis=1, keepdims=True)) < 0.02
    else:
        assert 0.75 < filtered.sum() / (kernel @ colours).sum() < 1.02

    lattice = Lattice(engine, pictures[0], std)
    for_values, for_points = exact_gradients(kernel, ref / std, colours, upstream, normalize)
    for_ref = host(lattice.features_gradient(*pictures[1:], normalize)[0]).reshape(d, -1).T
    assert cosine(lattice.values_gradient(pictures[2], normalize).reshape(3, -1).T, for_values) >= 0.96
    assert min(cosine(for_ref, for_points / std), cosine(for_ref * std, for_points)) >= 0.96
    assert relative_error(for_ref, for_points / std) < 0.3


@pytest.mark.parametrize("normalize", [True, False])
def test_the_reference_gradients_pass_finite_differences(normalize):
    values, upstream = normal(9, 2, seed=1), normal(9, 2, seed=2)

    def loss(points):
        kernel = exact_matrix(points)
        filtered = kernel @ values / (kernel.sum(axis=1, keepdims=True) if normalize else 1)
        return upstream * filtered, exact_gradients(kernel, points, values, upstream, normalize)[1]

    assert Engine("cpu", "float64").check_gradient(loss, normal(9, 3)) < 1e-7


def test_the_gradient_for_std_and_features_far_from_zero(make_engine, device):
    engine, time = make_engine(device), np.arange(600.0)
    values, std = np.sin(time / 9), 6.0

    def smoothed(width):
        kernel = exact_matrix(time[:, None] / width)
        return kernel @ values / kernel.sum(axis=1)

    expected = values @ (smoothed(std + 1e-4) - smoothed(std - 1e-4)) / 2e-4
    points = time[:, None] / std
    for_time = exact_gradients(exact_matrix(points), points, values[:, None], values[:, None], True)[1][:, 0] / std
    for offset, given in ((0, std), (8e6, [std])):
        lattice, v = Lattice(engine, place(engine, time + offset), given), place(engine, values)
        assert relative_error(lattice.filter(v), smoothed(std)) < 0.05
        for_ref, for_std = lattice.features_gradient(v, v)
        assert (for_std.shape, for_std.dtype) == (np.shape(given), engine.dtype)
        assert float(for_std.sum()) == pytest.approx(expected, rel=0.15)
        assert cosine(for_ref, for_time) > 0.96


def test_scores_are_smoothed_along_time_but_not_across_a_change(make_engine, device):
    engine, labels = make_engine(device), np.arange(400) // 50 % 2
    ref = np.column_stack([np.arange(400), 5 * labels + 0.2 * normal(400)])
    scores = np.eye(2)[labels] + 0.5 * normal(400, 2, seed=1)
    smoothed = host(engine.gaussian_filter(place(engine, ref), place(engine, scores), [10, 1]))
    assert (scores.argmax(axis=1) != labels).sum() > 20
    np.testing.assert_array_equal(smoothed.argmax(axis=1), labels)


@pytest.mark.parametrize("spread", [0, 1, 30])
def test_many_points_repeat_exactly_and_agree_with_one_thread(make_engine, device, spread, monkeypatch):
    engine, ref, values = make_engine(device), spread * normal(20_000, 5), normal(20_000, 3, seed=1) + 1
    monkeypatch.setattr("streamer.engine.cpu.lattice.usable_cores", lambda: 3)
    monkeypatch.setattr("streamer.engine.cpu.lattice.MIN_ROWS_A_THREAD", 1)  # or only the splat is sure to be shared
    first, second = (engine.gaussian_filter(place(engine, ref), place(engine, values), 1) for _ in range(2))
    np.testing.assert_array_equal(host(first), host(second))
    monkeypatch.setattr("streamer.engine.cpu.lattice.usable_cores", lambda: 1)
    cpu = make_engine("cpu")
    assert_close(engine, first, cpu.gaussian_filter(place(cpu, ref), place(cpu, values), 1))


def test_no_points_or_no_channels(make_engine, device):
    engine = make_engine(device)
    for count, channels in ((0, 3), (4, 0)):
        lattice, values = Lattice(engine, engine.rand(count, 2), 1), engine.rand(count, channels)
        assert lattice.filter(values).shape == lattice.values_gradient(values).shape == values.shape
        assert not any(gradient.any() for gradient in lattice.features_gradient(values, values))


def test_bad_input(make_engine, device):
    engine = make_engine(device)
    ref, values = place(engine, normal(9, 2)), place(engine, normal(9, 3))
    for std in (0, -1, np.nan, [1, 2, 3], [[1, 2]]):
        with pytest.raises(ConfigError, match="std: expected"):
            engine.gaussian_filter(ref, values, std)
    for arguments, message in [
        ((ref, values[1:]), r"values: expected shape \(9, c\)"),
        ((ref.reshape(2, 3, 3), values), r"values: expected shape \(c, 3, 3\)"),
        ((ref, values.astype(float)), "float64"),
        ((ref[:, :0], values), "from 1 to 64 features"),
        ((ref[None, None], values), r"\(N, d\) or \(d, H, W\)"),
    ]:
        with pytest.raises(DataError, match=message):
            engine.gaussian_filter(*arguments, 1)
    for value, message in ((np.nan, "is nan"), (-np.inf, "is -inf"), (1e9, r"is out of range, at 1e\+09")):
        ref[7, 1] = value
        with pytest.raises(DataError, match=f"feature 1 of point 7 {message}"):
            engine.gaussian_filter(ref, values, 1)
