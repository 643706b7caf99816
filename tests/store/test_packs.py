"""A pack's checksums and statistics are of whole sequences, so they don't apply to a part that an scp picks."""

from pathlib import Path

import numpy as np
import pytest

from streamer import Corpus
from tests.support.helpers import assert_identical, random_sequences, run_python, stored


@pytest.fixture(scope="module")
def pack(tmp_path_factory):
    folder, (frames,) = tmp_path_factory.mktemp("pack"), random_sequences([3000], 6)
    np.save(folder / "a.npy", frames)
    (folder / "job.yaml").write_text("corpus: {frames: a.npy}\nstore: {device: cpu}")
    assert run_python("-m", "streamer", "pack", "job.yaml", "-o", "a.h5", cwd=folder).returncode == 0
    return folder / "a.h5", frames


@pytest.mark.parametrize("budget", [None, 20_000])
@pytest.mark.parametrize(("text", "part"), [(":,1:3", np.s_[:, 1:4]), ("10:2000,0:4", np.s_[10:2001, :5])])
def test_an_scp_may_take_part_of_a_pack(here, device, pack, text, part, budget):
    path, frames = pack
    Path("part.scp").write_text(f"a {path}[{text}]\n")
    corpus = Corpus.open("part.scp")
    assert_identical(stored(corpus.load(device=device, budget=budget))["a"], frames[part])
    stats = corpus.load(device=device, budget=budget, transforms=[{"normalize": "global"}]).stats
    np.testing.assert_allclose(stats.mean, frames[part].astype(float).mean(axis=0))


def test_such_a_part_can_be_packed_again(here, pack):
    Path("part.scp").write_text(f"a {pack[0]}[:,1:3]\n")
    Path("job.yaml").write_text("corpus: {frames: part.scp}\nstore: {device: cpu}")
    assert run_python("-m", "streamer", "pack", "job.yaml", "-o", "part.h5").returncode == 0
    assert_identical(Corpus.open("part.h5")["a"][0], pack[1][:, 1:4])
