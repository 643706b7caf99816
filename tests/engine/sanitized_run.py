"""Runs each of the engine's kernels on arrays that have an allocation to themselves, for compute-sanitizer."""

import cupy

from streamer.engine import Engine

cupy.cuda.set_allocator(None)
engine = Engine("cuda")
for rows, length, order in [(37, 21, "C"), (3, 701, "C"), (19, 1101, "F"), (1, 16_411, "C")]:
    a, b = (engine.rand(out=cupy.empty((rows, length), "float32", order)) for _ in range(2))
    engine.dropout(engine.relu(engine.randn(a.shape), dout=a), 0.5, a)
    engine.log_softmax(a)
    engine.softmax_cross_entropy(a, b)
    engine.softmax_cross_entropy(a, engine.asarray([length - 1] * rows))
    engine.clip_norm(a, 0.1, axis=1)
    engine.logistic_log_prob(b, a)
    for indices in ([length - 1], range(length)):
        engine.set_columns(a, indices, engine.get_columns(b, indices))
engine.gaussian_filter(engine.randn(1001, 5), engine.rand(1001, 3), 1)
engine.synchronize()
print("done")
