import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamer import ConfigError, Corpus
from tests.support import reference
from tests.support.helpers import assert_identical, random_sequences, stored

DELTAS = st.fixed_dictionaries(
    {"order": st.integers(1, 3), "window": st.integers(1, 3), "style": st.sampled_from(["kaldi", "htk"])}
)
NORMALIZE = st.fixed_dictionaries({"by": st.sampled_from(["global", "speaker", "sequence"]), "variance": st.booleans()})
TRANSFORMS = st.lists(
    st.fixed_dictionaries({"deltas": DELTAS}) | st.fixed_dictionaries({"normalize": NORMALIZE}), max_size=3
)
SPEECH = [{"deltas": 2}, {"normalize": "speaker"}, {"deltas": {"order": 1, "style": "htk"}}, {"normalize": "global"}]


def transformed(sequences, speakers, transforms):
    for transform in transforms:
        if "deltas" in transform:
            sequences = [reference.deltas(sequence, **transform["deltas"]) for sequence in sequences]
        else:
            by, variance = transform["normalize"]["by"], transform["normalize"]["variance"]
            groups = {"global": [0] * len(sequences), "speaker": speakers, "sequence": range(len(sequences))}[by]
            sequences = reference.normalized(sequences, groups, variance)
    return sequences


def load(sequences, device="cpu", **options):
    speakers = [number % 2 for number in range(len(sequences))]
    return Corpus.from_arrays(sequences, speakers=speakers).load(device=device, **options)


@settings(max_examples=40)
@given(
    lengths=st.lists(st.just(1) | st.integers(8, 60), min_size=1, max_size=5),
    width=st.integers(1, 5),
    transforms=TRANSFORMS,
)
def test_any_chain_of_transforms_matches_plain_loops(backend, monkeypatch, lengths, width, transforms):
    monkeypatch.setattr("streamer.store.plan.TILE_VALUES", 64)
    monkeypatch.setattr("streamer.kernels.tiles.MAX_TILES_A_LAUNCH", 5)
    sequences = [3 * sequence + 5 for sequence in random_sequences(lengths, width)]
    expected = transformed(sequences, [number % 2 for number in range(len(lengths))], transforms)
    for ours, theirs in zip(stored(load(sequences, backend, transforms=transforms)).values(), expected, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=2e-4)


def test_short_sequences_repeat_their_edges_in_deltas(backend):
    sequences = random_sequences([1, 2, 3, 4, 5])
    for style in ("kaldi", "htk"):
        ours = stored(load(sequences, backend, transforms=[{"deltas": {"style": style}}]))
        for frames, sequence in zip(ours.values(), sequences, strict=True):
            np.testing.assert_allclose(frames, reference.deltas(sequence, style=style), atol=1e-6)


def test_every_implementation_gives_the_same_values_and_checksum(cuda_backend, monkeypatch):
    sequences = random_sequences([3000, 5, 700], 13)
    other = load(sequences, cuda_backend, transforms=SPEECH)
    values = stored(other)
    monkeypatch.undo()
    on_cpu = load(sequences, transforms=SPEECH)
    assert other.data.fingerprint == on_cpu.data.fingerprint
    for id, frames in stored(on_cpu).items():
        assert_identical(values[id], frames)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("workspace", [1, 200_000, 1 << 28])
def test_half_precision_is_cast_last_whatever_the_workspace(device, monkeypatch, dtype, workspace):
    sequences = [sequence * 1e5 for sequence in random_sequences([3000, 5, 700, 1], 13)]
    full = load(sequences, device, transforms=SPEECH)
    monkeypatch.setattr("streamer.store.plan.WORKSPACE_BYTES", workspace)
    half = load(sequences, device, transforms=SPEECH, dtype=dtype)
    assert (half.nbytes * 2, half.data.fingerprint) == (full.nbytes, full.data.fingerprint)
    for ours, theirs in zip(stored(half).values(), stored(full).values(), strict=True):
        assert_identical(ours, theirs.astype(reference.DTYPES[dtype]).astype(np.float32))


def test_many_threads_give_what_one_does(monkeypatch):
    sequences = random_sequences([20] * 300)
    monkeypatch.setattr("streamer.kernels.cpu.usable_cores", lambda: 1)
    alone = stored(load(sequences, transforms=SPEECH))
    monkeypatch.setattr("streamer.kernels.cpu.usable_cores", lambda: 4)
    for id, frames in stored(load(sequences, transforms=SPEECH)).items():
        assert_identical(frames, alone[id])


@pytest.mark.parametrize("value", [5, 0.1, -1e30])
def test_a_constant_column_becomes_zeros(backend, value):
    store = load(
        [np.full(n, value) for n in (3, 2500, 7)], backend, transforms=[{"deltas": 2}, {"normalize": "global"}]
    )
    assert not any(frames.any() for frames in stored(store).values())


def test_a_large_mean_does_not_swamp_the_variance(backend):
    store = load([np.float32([10000, 10001, 10002])], backend, transforms=[{"normalize": "global"}])
    assert store.stats.std == pytest.approx([0.8165], abs=1e-4)
    assert stored(store)["0"].ravel() == pytest.approx([-1.22474, 0, 1.22474], abs=1e-5)


def test_normalizing_by_speaker_needs_speakers():
    with pytest.raises(ConfigError, match="`speakers`"):
        Corpus.from_arrays([[1, 2]]).load(device="cpu", transforms=[{"normalize": "speaker"}])
