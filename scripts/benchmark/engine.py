"""The engine on a GPU: each fused operation against the copy rate, and train_mlp.py's step against PyTorch's."""

import statistics
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F

from benchmark.measuring import Figures, copy_rate, median_seconds, seconds_in_turns
from streamer.engine import Engine
from train_mlp import Mlp, MlpSettings
from train_torch import make_model

# As many as copy_rate moves.
ELEMENTS = 1 << 29
CALLS = 4
WIDTHS = (10, 60, 183, 2000, 6000, 16384)
TRANSPOSED_WIDTH = 256

INPUTS, CLASSES, BATCH = 1800, 60, 256
STEPS_A_TURN, TURNS = 20, 25

# How many times over an operation has to read or write its matrix, and the call.
Cases = dict[str, tuple[float, Callable[[], object]]]


def engine_figures() -> Figures:
    return operations() | training_step()


def _elementwise(engine: Engine, a, b, c, d) -> Cases:
    return {
        "rand": (1, lambda: engine.rand(out=c)),
        "randn": (1, lambda: engine.randn(out=c)),
        "bernoulli": (2, lambda: engine.bernoulli(a, out=c)),
        "dropout": (2, lambda: engine.dropout(c, 0.01)),
        "dropout, also": (4, lambda: engine.dropout(c, 0.01, d)),
        "add_scaled": (3, lambda: engine.add_scaled(c, a, 0.5)),
        "logistic": (2, lambda: engine.logistic(a, c)),
        "logistic_deriv": (2, lambda: engine.logistic_deriv(a, c)),
        "tanh_deriv": (2, lambda: engine.tanh_deriv(a, c)),
        "relu, dout": (3, lambda: engine.relu(a, c, d)),
        "adam_step": (7, lambda: engine.adam_step(c, a, b, d, 1)),
    }


def _by_rows(engine: Engine, a, b, c) -> Cases:
    rows, width = a.shape
    labels, order = engine.xp.arange(rows) % width, np.random.default_rng(0).permutation(width)
    by_row, by_column = engine.rand(rows), engine.rand(width)
    # The same memory in the same order, with columns as long as c's rows.
    wide = c.T.reshape(rows, width).T if c.flags.f_contiguous else c.reshape(width, rows)
    # Each call has a lower limit than the last, so that it has to write everything.
    limits = (0.99**call for call in range(10**6))
    return {
        "softmax": (2, lambda: engine.softmax(a, out=c)),
        "log_softmax": (2, lambda: engine.log_softmax(a, out=c)),
        "softmax_cross_entropy, index": (
            2 + 3 / width,
            lambda: engine.softmax_cross_entropy(a, labels, 1, (by_row, c)),
        ),
        "softmax_cross_entropy, dense": (3 + 1 / width, lambda: engine.softmax_cross_entropy(a, b, 1, (by_row, c))),
        "logistic_log_prob": (2 + 1 / width, lambda: engine.logistic_log_prob(a, b, by_row)),
        "columnwise_dot": (2, lambda: engine.columnwise_dot(a, b, by_column)),
        "get_columns": (2, lambda: engine.get_columns(a, order, c)),
        "set_columns": (2, lambda: engine.set_columns(c, order, a)),
        "clip_norm, rows": (2, lambda: engine.clip_norm(c, next(limits), axis=1)),
        "clip_norm, columns": (2, lambda: engine.clip_norm(wide, next(limits))),
    }


def operations() -> Figures:
    """Bytes that must be moved a second, as a percentage of the copy rate."""
    rate, engine = copy_rate(), Engine("cuda")
    vectors = [engine.rand(ELEMENTS) for _ in range(4)]
    figures: Figures = {}

    def measure(column: str, cases: Cases, size: int) -> None:
        for name, (passes, call) in cases.items():
            time = median_seconds(lambda call=call: [call() for _ in range(CALLS)]) / CALLS
            figures.setdefault(name, {})[column] = 100 * passes * size / time / rate

    for width in WIDTHS:
        matrices = [vector[: ELEMENTS // width * width].reshape(-1, width) for vector in vectors[:3]]
        measure(f"% of copy, rows of {width}", _by_rows(engine, *matrices), matrices[0].nbytes)
    measure("% of copy, any shape", _elementwise(engine, *vectors), vectors[0].nbytes)
    views = [vector.reshape(TRANSPOSED_WIDTH, -1).T for vector in vectors]
    measure("% of copy, transposed", _by_rows(engine, *views[:3]) | _elementwise(engine, *views), views[0].nbytes)
    return figures


def training_step() -> Figures:
    """On one constant batch, so that only the step is timed."""
    engine = Engine("cuda")
    model = Mlp(engine, MlpSettings(train="", test=""), INPUTS, CLASSES)
    x, y = engine.randn(BATCH, INPUTS), engine.xp.arange(BATCH) % CLASSES
    tensors = torch.from_dlpack(x), torch.from_dlpack(y)
    first_loss, numbers = float(model.backpropagate(x, y).sum()), iter(range(1, 10**9))

    def torch_step(fused: bool) -> Callable[[], None]:
        peer = make_model(INPUTS, CLASSES).cuda()
        for layer, weights, bias in zip(peer[::2], model.weights, model.biases, strict=True):
            layer.load_state_dict({"weight": torch.from_dlpack(weights).T, "bias": torch.from_dlpack(bias)})
        optimizer = torch.optim.Adam(peer.parameters(), lr=1e-3, fused=fused or None)
        assert abs(F.cross_entropy(peer(tensors[0]), tensors[1]).item() - first_loss) < 1e-4

        def step() -> None:
            optimizer.zero_grad()
            F.cross_entropy(peer(tensors[0]), tensors[1]).backward()
            optimizer.step()

        return step

    steps = {
        "train_mlp.py's step": lambda: model.learn((x, y), next(numbers), 1e-3),
        "eager PyTorch's step": torch_step(fused=False),
        "eager PyTorch's step, fused Adam": torch_step(fused=True),
    }
    works = {name: lambda step=step: [step() for _ in range(STEPS_A_TURN)] for name, step in steps.items()}
    times = seconds_in_turns(works, TURNS)
    return {name: {"µs": statistics.median(times[name]) / STEPS_A_TURN * 1e6} for name in steps}
