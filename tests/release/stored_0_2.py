"""The jobs whose packs, statistics and states are in fixtures/0.2.0/, and what is computed from them."""

import json
import wave
import zlib
from pathlib import Path

import numpy as np

from streamer import Loader
from tests.support.helpers import host

FIXTURES = Path(__file__).parent / "fixtures/0.2.0"
LENGTHS = {f"take{number}": 8 + number * 37 % 60 for number in range(48)}
FRAMES = {id: (1 + np.arange(2 * rows).reshape(-1, 2) ** 2 % (rows + 50)) / 8 for id, rows in LENGTHS.items()}
CORPORA = {
    "tracks": {
        "frames": "frames.npz",
        "labels": "labels.npz",
        "classes": ["sil", "aa", "é"],
        "speakers": {id: f"speaker{rows % 3}" for id, rows in LENGTHS.items()},
        "events": {id: [[t, "ab"[t % 3 == 0]] for t in range(1, rows, 9)] for id, rows in LENGTHS.items()},
        "rate": 100,
        "tracks": {
            "arm/action": "action.npz",
            "slow": {"files": "slow.npz", "every": 4},
            "task": {"files": "utt2task", "per": "sequence", "classes": "sorted"},
            "text": {"files": "text", "per": "token", "classes": "sorted", "reserved": ["<blank>"], "unknown": "?"},
        },
    },
    "audio": {"frames": "tone.wav"},
    "table": {"frames": "weather.csv", "time_column": "date"},
}
TRANSFORMS = {
    "frames": [{"normalize": "speaker"}, {"deltas": 1}, {"normalize": "global"}],
    "arm/action": [{"normalize": {"by": "global", "range": [-1, 1]}}],
}
# The corpus, the options of `load`, whether the pack is transformed, and the ranks that wrote it.
PACKS = {
    "tracks": ("tracks", {"transforms": TRANSFORMS}, False, 1),
    "float16": ("tracks", {"transforms": TRANSFORMS, "dtype": "float16"}, True, 2),
    "samples": ("audio", {}, False, 1),
    "bfloat16": ("audio", {"transforms": [{"fbank": 10}, {"normalize": "global"}], "dtype": "bfloat16"}, True, 1),
    "calendar": ("table", {}, False, 1),
}

ORDERS = {
    "frames": {"edge": "drop", "stride": 3},
    "balanced frames": {"balance": "labels", "epoch_size": 200},
    "crops": {"unit": "crop", "jitter": 1},
    "balanced events": {"unit": "event", "balance": "event"},
    "events of rank 1": {"unit": "event", "rank": 1, "world_size": 2},
    "sequences": {"unit": "sequence"},
    "buckets": {"unit": "sequence", "max_frames": 150, "pad_multiple": 4},
}
BUDGETS = {"resident": None, "streamed": 24_000}


def write_sources(folder):
    np.savez(folder / "frames.npz", **FRAMES)
    np.savez(folder / "labels.npz", **{id: np.arange(rows) ** 2 // 900 % 3 for id, rows in LENGTHS.items()})
    np.savez(folder / "action.npz", **{id: frames[::-1, :1] - 3 for id, frames in FRAMES.items()})
    np.savez(folder / "slow.npz", **{id: frames[::4] * 2 for id, frames in FRAMES.items()})
    (folder / "utt2task").write_text("".join(f"{id} {('lift', 'push')[rows % 2]}\n" for id, rows in LENGTHS.items()))
    (folder / "text").write_text("".join(f"{id} go{' on' * (rows % 4)}\n" for id, rows in LENGTHS.items()))
    rows = (f"2024-02-{28 + hour // 24} {hour % 24:02d}:00,{hour % 7}.5,{hour}\n" for hour in range(48))
    (folder / "weather.csv").write_text("date,wind,rain\n" + "".join(rows))
    with wave.open(str(folder / "tone.wav"), "wb") as file:
        file.setparams((1, 2, 8000, 0, "NONE", ""))
        file.writeframes((np.arange(2000) ** 3 % 20_011 - 10_000).astype("<i2").tobytes())
    for name, (corpus, store, _, _) in PACKS.items():
        job = {"corpus": CORPORA[corpus], "store": {"device": "cpu", **store}}
        (folder / f"{name}.yaml").write_text(json.dumps(job))


def state_loader(corpus, order, residence, device):
    store = corpus.load(device=device, budget=BUDGETS[residence])
    assert store.resident == (residence == "resident")
    span = {} if ORDERS[order].get("unit") == "sequence" else {"offset": -1, "length": 4}
    outputs = {
        "x": {**span, "transforms": [{"time_mask": {"count": 1, "width": 2}}, {"dropout": 0.5}]},
        "action": {**span, "track": "arm/action"},
        "position": {**span, "track": "position"},
        "sequence": "sequence",
        "text": "text",
    }
    return Loader(store, outputs=outputs, batch_size=5, seed=11, **ORDERS[order])


def continuation(batches, loader):
    """For the rest of the epoch and the next: the number of batches, the first one's sequences, and a checksum."""
    epochs = [[{key: host(array) for key, array in batch.items()} for batch in part] for part in (batches, loader)]
    contents = (b"".join(batch[key].tobytes() for batch in epoch for key in sorted(batch)) for epoch in epochs)
    return [
        [len(epoch), epoch[0]["sequence"].tolist(), zlib.crc32(content)]
        for epoch, content in zip(epochs, contents, strict=True)
    ]
