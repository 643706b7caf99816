import numpy as np
import pytest
import torch

from streamer import ConfigError, Loader, average_predictions
from tests.support.helpers import assert_identical, host, random_corpus


@pytest.mark.parametrize(
    ("frames", "count", "offset"), [(9, 3, None), (9, 4, None), (2, 7, None), (5, 2, 1), (3, 2, -9), (4, 1, 0)]
)
def test_each_frame_gets_the_mean_of_its_rows(frames, count, offset):
    scores = np.random.default_rng(0).normal(size=(frames, count, 3))
    first = -(count // 2) if offset is None else offset
    expected = np.full((frames, 3), np.nan)
    for frame in range(frames):
        if votes := [scores[row, slot] for row, slot in np.ndindex(frames, count) if row + first + slot == frame]:
            expected[frame] = np.mean(votes, axis=0)
    for given in (scores, scores.reshape(frames, -1), torch.from_numpy(scores)):
        np.testing.assert_allclose(host(average_predictions(given, count, offset)), expected)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_loaders_own_targets_average_back_to_the_labels(device, framework, dtype):
    store, options = random_corpus().load(device=device), {"framework": framework, "dtype": dtype}
    pairs = zip(
        Loader(store, target_frames=4, **options).sequences(), Loader(store, **options).sequences(), strict=True
    )
    for (_, _, several), (_, _, single) in pairs:
        averaged = average_predictions(several, 4)
        assert type(averaged) is type(single)
        assert_identical(averaged, single)


def test_gradients_and_minus_infinity():
    scores = torch.tensor([[0, 1.0], [-np.inf, 3]], requires_grad=True)
    averaged = average_predictions(scores, 2)
    averaged[1].backward()
    assert (averaged.tolist(), scores.grad.tolist()) == ([[-np.inf], [3]], [[0, 0], [0, 1]])


@pytest.mark.parametrize(("shape", "count"), [((4, 7), 3), ((4, 2, 3), 3), ((6,), 3), ((4, 6), 0)])
def test_wrong_shapes(shape, count):
    with pytest.raises(ConfigError, match="expected"):
        average_predictions(np.zeros(shape), count)
