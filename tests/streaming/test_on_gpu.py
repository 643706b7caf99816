import numpy as np
import pytest

from streamer import Corpus, Loader
from tests.support.helpers import random_sequences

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
    assert sum(sizes) <= budget
    assert max(pooled) < budget // 8
