"""What only a GPU can show: streams, device memory, and agreement with the CPU, in each framework."""

from itertools import islice

import numpy as np
import pytest
import torch

from streamer import Corpus, DeviceError, Loader
from tests.support.helpers import assert_same_batches, host, random_corpus

pytestmark = pytest.mark.gpu
cupy = pytest.importorskip("cupy", reason="there is no CuPy")

OPTIONS = {"window": 9, "dropout": 0.2, "batch_size": 32}


@pytest.fixture(scope="module")
def corpus():
    return random_corpus([900] * 50, width=40, classes=30)


@pytest.fixture(params=[None, "2MiB"], ids=["resident", "streamed"])
def budget(request):
    return request.param


def consumer(framework):
    """A function that makes a stream, and one that copies a batch behind a long kernel."""
    if framework == "torch":
        return (
            lambda: torch.cuda.stream(torch.cuda.Stream()),
            lambda batch: (torch.cuda._sleep(400_000), tuple(array.clone() for array in batch))[1],
        )
    if framework == "native":
        spin = cupy.RawKernel(
            'extern "C" __global__ void f(long long n) { for (n += clock64(); clock64() < n;); }', "f"
        )
        return (
            lambda: cupy.cuda.Stream(non_blocking=True),
            lambda batch: (spin((1,), (1,), (400_000,)), tuple(array.copy() for array in batch))[1],
        )
    import jax

    # JAX computes on a stream of its own, whichever one the batch was made on.
    matrix = jax.numpy.ones((4096, 4096))
    slow_copy = jax.jit(lambda batch, matrix: tuple(array * (matrix @ matrix).min().clip(max=1) for array in batch))
    return lambda: cupy.cuda.Stream(non_blocking=True), lambda batch: slow_copy(batch, matrix)


@pytest.mark.parametrize("switch_every", [10_000, 333, 7])
def test_a_slow_consumer_on_side_streams_reads_right_batches(corpus, any_framework, budget, switch_every, monkeypatch):
    monkeypatch.setattr("streamer.loader.production.MAX_SLAB_BATCHES", 256 if switch_every == 333 else 4)
    (new_stream, slow_copy), copies = consumer(any_framework), []
    loader = Loader(corpus.load(device="cuda", budget=budget), framework=any_framework, **OPTIONS)
    batches, contexts = iter(loader), []
    while len(copies) < len(loader):
        contexts.append(new_stream())
        with contexts[-1]:
            for batch in islice(batches, switch_every):
                copies.append(slow_copy(batch))
                del batch
    torch.cuda.synchronize()
    assert_same_batches(copies, Loader(corpus.load(device="cpu", budget=budget), **OPTIONS))


def test_kept_batches_equal_cpu_batches(corpus, any_framework, budget):
    gpu = Loader(corpus.load(device="cuda", budget=budget), framework=any_framework, **OPTIONS)
    cpu = Loader(corpus.load(device="cpu", budget=budget), **OPTIONS)
    for epoch in [list(gpu), list(gpu)]:
        assert_same_batches(epoch, cpu)
    assert gpu.state_dict() == cpu.state_dict()


def test_jax_batches_are_the_slabs_own_memory(corpus):
    pytest.importorskip("jax")
    _, (first, _), (second, _) = islice(Loader(corpus.load(device="cuda"), framework="jax", **OPTIONS), 3)
    assert first.device.platform == "gpu"
    assert second.unsafe_buffer_pointer() - first.unsafe_buffer_pointer() == first.nbytes


def test_jax_gives_slabs_back(corpus):
    pytest.importorskip("jax")
    loader, sizes = Loader(corpus.load(device="cuda"), framework="jax", window=9, batch_size=512), []
    for _ in range(12):
        for x, _ in loader:
            x.sum()
        sizes.append(cupy.get_default_memory_pool().used_bytes())
    assert max(sizes[6:]) <= 1.5 * max(sizes[:6])


def test_the_last_window_of_a_store_past_2_to_the_32_values(any_framework):
    block = np.arange(1 << 22, dtype=np.float32).reshape(-1, 64) % 2039
    tail = -np.arange(3 * 64, dtype=np.float32).reshape(3, 64)
    with Corpus.from_arrays([block] * 1025 + [tail]).load(device="cuda", dtype="float16") as store:
        assert store.resident
        assert store.num_frames * store.dim > 1 << 32
        loader = Loader(store, window=3, shuffle=False, layout="time", framework=any_framework)
        np.testing.assert_array_equal(host(loader.batch(len(loader) - 1))[-1], tail[[1, 2, 2]])


def test_running_out_of_memory_is_explained_and_leaves_the_process_usable(corpus, any_framework):
    huge = Corpus.from_arrays([np.broadcast_to(np.zeros((1, 1024), np.float32), (1 << 28, 1024))])
    with pytest.raises(DeviceError, match=r"out of memory.*free of.*1 TiB.*`budget`.*float16"):
        huge.load(device="cuda", budget="2TiB")
    store = corpus.load(device="cuda")
    with pytest.raises(DeviceError, match="out of memory"):
        next(iter(Loader(store, window=200_001, batch_size=40_000, framework=any_framework)))
    assert len(list(Loader(store, framework=any_framework))) == 176


class Streams:
    """The same few operations in either framework."""

    def __init__(self, framework):
        self.in_torch = framework == "torch"
        spin = 'extern "C" __global__ void spin(long long n) { for (n += clock64(); clock64() < n;); }'
        self._spin = cupy.RawKernel(spin, "spin")

    def new(self):
        return torch.cuda.stream(torch.cuda.Stream()) if self.in_torch else cupy.cuda.Stream(non_blocking=True)

    def delay(self, cycles):
        torch.cuda._sleep(cycles) if self.in_torch else self._spin((1,), (1,), (cycles,))


def test_output_types(corpus):
    store = corpus.load()
    assert store.device == "cuda:0"
    assert isinstance(Loader(store).batch(0)[0], cupy.ndarray)
    assert Loader(store, framework="torch").batch(0)[1].device == torch.device("cuda:0")


def test_record_stream_protects_a_batch_handed_to_another_stream(corpus):
    side, copies = torch.cuda.Stream(), []
    for x, y in Loader(corpus.load(device="cuda"), framework="torch", **OPTIONS):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(1_000_000)
            copies.append((x.clone(), y.clone()))
        x.record_stream(side)
        y.record_stream(side)
    torch.cuda.synchronize()
    assert_same_batches(copies, Loader(corpus.load(device="cpu"), **OPTIONS))


def test_closing_a_store_waits_for_queued_batches_and_frees_it(corpus, framework):
    streams = Streams(framework)
    store = corpus.load(device="cuda")
    loader = Loader(store, framework=framework, **OPTIONS)
    with streams.new():
        streams.delay(200_000_000)
        batch = loader.batch(3)
        store.close()
        other = random_corpus([900] * 50, width=41).load(device="cuda")
    assert_same_batches([batch], [Loader(corpus.load(device="cpu"), **OPTIONS).batch(3)])
    assert not other.closed


def test_a_missing_gpu_is_named(corpus):
    with pytest.raises(DeviceError, match="'cuda:99' names no GPU"):
        corpus.load(device="cuda:99")
