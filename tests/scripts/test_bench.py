"""The benchmark's contenders make right batches, and its check can tell."""

from dataclasses import replace

import pytest
import torch

from tests.support.helpers import ROOT


@pytest.fixture(params=["paper", "hybrid", "course"])
def work(request, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    from benchmark.workloads import WORKLOADS

    return replace(WORKLOADS[request.param], frames=8192, sequence_frames=32)


def test_contenders_pass_the_check_and_wrong_batches_fail_it(work):
    from benchmark import peers

    work.check_loader(work.loader(work.store("cpu"), "native"))
    arrays, order = work.tensors("cpu"), torch.arange(work.frames).roll(5)
    anchors = order[: work.batch_size].numpy()
    for batches in (peers.numpy_batches(work, *arrays, order), peers.torch_batches(work, *arrays, order, False)):
        x, y = next(batches())
        work.check((x, y), anchors, within_sequences=False)
        for wrong in ((x * 1.1, y), (x * 0, y), (x, y * 0)):
            with pytest.raises(AssertionError):
                work.check(wrong, anchors, within_sequences=False)
