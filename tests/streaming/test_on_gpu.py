import numpy as np
import pytest
import torch

from streamer import Corpus, Loader
from tests.support.helpers import assert_same_batches, random_sequences
from tests.support.kaldi import write_compressed

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_the_library_allocates_no_more_than_the_budget_over_many_epochs(monkeypatch, dtype):
    import cupy

    budget, sizes, allocate = 8 << 20, [], cupy.cuda.Memory
    corpus = Corpus.from_arrays(random_sequences([800] * 30, 40) * 10, labels=list(np.arange(300)))
    store = corpus.load(device="cuda", budget=budget, dtype=dtype, transforms=[{"deltas": 1}, {"normalize": "global"}])
    monkeypatch.setattr(cupy.cuda, "Memory", lambda size: sizes.append(size) or allocate(size))
    loader, pool, pooled = Loader(store, window=11, framework="torch"), cupy.get_default_memory_pool(), []
    pool.free_all_blocks()
    before = pool.total_bytes()
    for _ in range(20):
        assert sum(len(x) for x, _ in loader) == corpus.num_frames
        pooled.append(pool.total_bytes() - before)
    assert budget // 2 < sum(sizes) <= budget
    assert max(pooled) < budget // 8


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_many_lanes_wait_for_a_gpu_that_is_chunks_behind(here, dtype):
    """Large and small files, compressed matrices whole and in part, and labels that take several blocks."""
    plain, *others = random_sequences([600_000, 100_000] + [900] * 200 + [50] * 600, 40)
    np.save("plain", plain)
    for number in range(600):
        np.save(f"small{number}", others.pop())
    write_compressed(here / "packed.ark", {f"u{number}": frames for number, frames in enumerate(others)})
    unlabelled = Corpus.open(files := ["*.npy", "packed.ark"])
    corpus = Corpus.open(files, labels=dict(zip(unlabelled.ids, random_sequences(unlabelled.lengths, 9), strict=True)))
    gpu, cpu = (corpus.load(device=device, budget="64MiB", dtype=dtype) for device in ("cuda", "cpu"))
    options, batches = {"window": 2, "batch_size": 20_000, "dropout": 0.1}, []
    assert not gpu.resident
    with torch.cuda.stream(torch.cuda.Stream()):
        for batch in Loader(gpu, framework="torch", **options):
            torch.cuda._sleep(20_000_000)
            batches.append(batch)
    torch.cuda.synchronize()
    assert_same_batches(batches, Loader(cpu, **options))
