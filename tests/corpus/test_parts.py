import numpy as np
import pytest

from streamer import ConfigError, Corpus, DataError
from tests.support.helpers import assert_holds, labels_of

FRAMES = {f"u{n}": 100 * n + np.arange(10 + n) for n in range(10)}
LABELS = {id: (frames // 100 + frames % 2).tolist() for id, frames in FRAMES.items()}
CORPUS = Corpus.from_arrays(FRAMES, labels=LABELS, speakers=[f"s{n % 5}" for n in range(10)])


def test_subsets_keep_order_labels_and_classes():
    part = CORPUS.subset(ids=["u3", "u1"])
    assert_holds(part, {id: FRAMES[id] for id in ("u1", "u3")})
    assert (labels_of(part)["u3"], part.speakers, part.num_classes) == (LABELS["u3"], ["s1", "s3"], 11)
    assert CORPUS.subset(speakers="s2").ids == ["u2", "u7"]
    assert CORPUS.subset(ids=["u1", "u2"], speakers=["s2"]).ids == ["u2"]


@pytest.mark.parametrize(
    ("by", "fraction", "held"), [("sequence", 0.3, 3), ("sequence", 0.01, 1), ("speaker", 0.4, 4), ("speaker", 0.99, 8)]
)
def test_splits_share_nothing_and_lose_nothing(by, fraction, held):
    rest, held_out = CORPUS.split(fraction, by=by)
    assert (sorted(rest.ids + held_out.ids), len(held_out)) == (CORPUS.ids, held)
    assert labels_of(rest) | labels_of(held_out) == LABELS
    assert rest.num_classes == held_out.num_classes == 11
    assert by != "speaker" or not set(rest.speakers) & set(held_out.speakers)


def test_a_split_depends_on_the_seed_and_not_on_the_order():
    backwards = Corpus.from_arrays(dict(reversed(FRAMES.items())))
    assert CORPUS.split(0.3)[1].ids == backwards.split(0.3)[1].ids[::-1] == ["u3", "u5", "u6"]
    assert CORPUS.split(0.3, seed=1)[1].ids != CORPUS.split(0.3)[1].ids


def test_a_split_by_time_holds_out_each_end():
    rest, held_out = CORPUS.split(0.2, by="time")
    cuts = {id: len(frames) - round(len(frames) / 5) for id, frames in FRAMES.items()}
    assert_holds(rest, {id: FRAMES[id][:cut] for id, cut in cuts.items()})
    assert_holds(held_out, {id: FRAMES[id][cut:] for id, cut in cuts.items()})
    assert labels_of(held_out) == {id: LABELS[id][cut:] for id, cut in cuts.items()}
    assert_holds(held_out.split(0.5, by="time")[1].subset(ids=["u0"]), {"u0": [9]})


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: CORPUS.subset(ids=["u10"]), DataError, "no id 'u10'"),
        (lambda: CORPUS.subset(speakers=["s9"]), DataError, "no speaker 's9'"),
        (lambda: CORPUS.subset(ids=[]), DataError, "empty"),
        (lambda: CORPUS.subset(), ConfigError, "needs"),
        (lambda: CORPUS.split(1), ConfigError, "between 0 and 1"),
        (lambda: CORPUS.split(0.5, by="frame"), ConfigError, "'time'"),
        (lambda: CORPUS.subset(ids=["u1"]).split(0.5), ConfigError, "1 sequence in two"),
        (lambda: Corpus.from_arrays(FRAMES).split(0.5, by="speaker"), ConfigError, "no speakers"),
    ],
)
def test_refusals(call, error, message):
    with pytest.raises(error, match=message):
        call()
