import numpy as np
import pytest

from streamer import DataError, Loader
from tests.engine.support import LAYOUTS, assert_close, is_emulated, normal, place, poisoned
from tests.support.helpers import host, random_corpus

# Rows, groups and classes. Between them they take every arrangement of threads.
SIZES = [(19, 3, 21), (2, 1, 700), (2, 1, 17_000), (0, 2, 21), (300, 7, 60), (33, 2, 1), (5, 15, 183), (9, 1, 3001)]
# The emulator compiles each arrangement, so it runs few.
EMULATED = [(size, layout) for size in SIZES[:3] for layout in LAYOUTS[:2]] + [(SIZES[0], "reversed")]


def log_softmax(x, groups=1):
    parts = x.reshape(*x.shape[:-1], groups, x.shape[-1] // groups)
    parts = parts - parts.max(axis=-1, keepdims=True)
    return (parts - np.log(np.exp(parts).sum(axis=-1, keepdims=True))).reshape(x.shape)


def cross_entropy(x, targets, groups):
    logs = log_softmax(x, groups)
    weights = targets.reshape(len(x), groups, x.shape[1] // groups).sum(axis=2).repeat(x.shape[1] // groups, axis=1)
    return -(targets * logs).sum(axis=1), weights * np.exp(logs) - targets


def cases(engine):
    return EMULATED if is_emulated(engine) else [(size, layout) for size in SIZES for layout in LAYOUTS]


def test_softmax(engine):
    for (rows, groups, classes), layout in cases(engine):
        x = 4 * normal(rows, groups * classes)
        a, out = place(engine, x, layout), poisoned(engine, x.shape, "block")
        assert engine.log_softmax(a, groups, out) is out
        assert_close(engine, out, log_softmax(x, groups), slack=3)
        engine.softmax(a, groups, a)
        assert_close(engine, a, np.exp(log_softmax(x, groups)), slack=3)


@pytest.mark.parametrize("layout", ["plain", "block"])
@pytest.mark.parametrize("groups", [1, 2])
def test_softmax_is_over_the_last_of_any_number_of_axes(engine, layout, groups):
    for leading in [(), (3, 2), (2, 3, 2)]:
        x = normal(*leading, 21 * groups)
        assert_close(engine, engine.log_softmax(place(engine, x, layout), groups), log_softmax(x, groups))


def test_cross_entropy(engine):
    random = np.random.default_rng(0)
    for (rows, groups, classes), layout in cases(engine):
        x, labels = 4 * normal(rows, groups * classes), random.integers(classes, size=(rows, groups))
        labels.flat[1::4] = -100
        one_hot = (labels[..., None] == np.arange(classes)).reshape(x.shape).astype(float)
        soft = np.abs(normal(*x.shape, seed=1)) / 2 ** classes.bit_length()
        for targets, dense in ((labels, one_hot), (one_hot, one_hot), (soft, soft)):
            logits, loss = place(engine, x, layout), poisoned(engine, (rows,), layout)
            results = engine.softmax_cross_entropy(
                logits, place(engine, targets, layout), groups, (loss, logits), scale=0.5
            )
            assert results[0] is loss
            for result, expected in zip(results, cross_entropy(x, dense, groups), strict=True):
                assert_close(engine, result, 0.5 * expected, slack=3)


def test_huge_and_masked_scores_and_ignored_rows(engine):
    x = np.zeros((4, 21))
    x[0, :3], x[1], x[2, 2:], x[3] = (1e4, -1e4, 1e4), -1e4, -np.inf, np.nan
    a, labels = place(engine, x), np.array([1, 5, 0, -100], np.int32)
    assert_close(engine, engine.log_softmax(a), log_softmax(x))
    assert_close(engine, engine.softmax(a), np.exp(log_softmax(x)))
    one_hot = (labels[:, None] == np.arange(21)).astype(float)
    for targets in (labels, one_hot):
        loss, gradient = engine.softmax_cross_entropy(a, place(engine, targets))
        assert_close(engine, loss, [2e4 + np.log(2), np.log(21), np.log(2), 0])
        assert_close(engine, gradient, np.nan_to_num(np.exp(log_softmax(x))) - one_hot)


@pytest.mark.parametrize("label", [21, -1, 2**40])
def test_a_label_out_of_range_is_refused_or_else_ignored(engine, label):
    x = normal(3, 21)
    logits, labels = place(engine, x), place(engine, np.array([0, 20, label]))
    with pytest.raises(DataError, match=f"from 0 to 20, or -100 to ignore one, found {label} in row 2"):
        engine.softmax_cross_entropy(logits, labels, out=(None, logits))
    assert_close(engine, logits, x)
    loss, gradient = map(host, engine.softmax_cross_entropy(logits, labels, check=False))
    assert (loss[:2] > 0).all()
    assert not loss[2]
    assert not gradient[2].any()


def test_every_layout_of_a_loaders_targets_gives_the_same_loss(make_engine, device):
    engine, store = make_engine(device), random_corpus().load(device=device)
    x = normal(64, 15)
    losses = []
    for layout in ("flat", "time", "columns"):
        for targets in ("index", "one_hot"):
            y = Loader(store, batch_size=64, target_frames=3, layout=layout, targets=targets, shuffle=False).batch(0)[1]
            logits, groups = (x.reshape(64, 3, 5), 1) if layout == "time" else (x, 3)
            losses.append(
                engine.softmax_cross_entropy(place(engine, logits), y.T if layout == "columns" else y, groups)[0]
            )
    for loss in losses[1:]:
        assert_close(engine, loss, host(losses[0]))
