"""What only a GPU can show: streams, device memory, and agreement with the CPU."""

import pytest
import torch

from streamer import DeviceError, Loader
from tests.support.helpers import assert_same_batches, random_corpus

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
