"""What only a GPU can show: streams, device memory, and agreement with the CPU."""

from itertools import islice

import numpy as np
import pytest
import torch

from streamer import Corpus, DeviceError, Loader
from tests.support.helpers import assert_identical, assert_same_batches, host, random_corpus

pytestmark = pytest.mark.gpu
cupy = pytest.importorskip("cupy", reason="there is no CuPy")

OPTIONS = {"window": 9, "dropout": 0.2, "batch_size": 32}


@pytest.fixture(scope="module")
def corpus():
    return random_corpus([900] * 50, width=40, classes=30)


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

    def copy(self, batch):
        return tuple(array.clone() if self.in_torch else array.copy() for array in batch)


def test_gpu_batches_equal_cpu_batches(corpus, framework):
    loaders = [Loader(corpus.load(device=device), framework=framework, **OPTIONS) for device in ("cuda", "cpu")]
    for _ in range(2):
        assert_same_batches(list(loaders[0]), loaders[1])
    assert loaders[0].state_dict() == loaders[1].state_dict()


def test_output_types(corpus):
    store = corpus.load()
    assert store.device == "cuda:0"
    assert isinstance(Loader(store).batch(0)[0], cupy.ndarray)
    assert Loader(store, framework="torch").batch(0)[1].device == torch.device("cuda:0")


@pytest.mark.parametrize("switch_every", [10_000, 333, 7])
def test_a_slow_consumer_on_side_streams_reads_right_batches(corpus, framework, switch_every):
    streams, copies = Streams(framework), []
    loader = Loader(corpus.load(device="cuda"), framework=framework, **OPTIONS)
    batches, contexts = iter(loader), []
    while len(copies) < len(loader):
        contexts.append(streams.new())
        with contexts[-1]:
            for batch in islice(batches, switch_every):
                streams.delay(200_000)
                copies.append(streams.copy(batch))
                del batch
    torch.cuda.synchronize()
    assert_same_batches(copies, Loader(corpus.load(device="cpu"), **OPTIONS))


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


def test_the_last_window_of_more_than_2_to_the_32_values():
    if cupy.cuda.Device().mem_info[0] < 24 << 30:
        pytest.skip("needs 24 GiB of free device memory")
    random = np.random.default_rng(0)
    filler, last = (random.normal(size=(rows, 64)).astype(np.float32) for rows in (1 << 18, 9))
    with Corpus.from_arrays([filler] * 257 + [last]).load(
        device="cuda", transforms=[{"deltas": 1}], dtype="float16"
    ) as store:
        loader = Loader(store, window=3, shuffle=False, batch_size=4096, layout="time", dtype="float16")
        assert_identical(host(loader.batch(len(loader) - 1))[-1, :, :64], last[[7, 8, 8]].astype(np.float16))


def test_running_out_of_memory_is_a_device_error_and_no_more(corpus, framework):
    row = np.zeros((1, 1024), np.float32)
    huge = Corpus.from_arrays([np.broadcast_to(row, (1 << 28, 1024))])
    with pytest.raises(DeviceError, match=r"out of memory.*free of.*1 TiB.*float16"):
        huge.load(device="cuda", budget="2TiB")
    store = corpus.load(device="cuda")
    with pytest.raises(DeviceError, match="out of memory"):
        next(iter(Loader(store, window=200_001, batch_size=40_000, framework=framework)))
    assert len(list(Loader(store, framework=framework))) == 176


def test_a_missing_gpu_is_named(corpus):
    with pytest.raises(DeviceError, match="'cuda:99' names no GPU"):
        corpus.load(device="cuda:99")
