"""What the loader must give, in plain loops that share no code with it."""

import ml_dtypes
import numpy as np

WORD = 0xFFFFFFFF
DTYPES = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16, "float32": np.float32, "float64": np.float64}


def philox(counter, key):
    c0, c1, c2, c3 = counter
    k0, k1 = key & WORD, key >> 32
    for _ in range(10):
        p0, p1 = 0xD2511F53 * c0, 0xCD9E8D57 * c2
        c0, c1, c2, c3 = (p1 >> 32) ^ c1 ^ k0, p1 & WORD, (p0 >> 32) ^ c3 ^ k1, p0 & WORD
        k0, k1 = (k0 + 0x9E3779B9) & WORD, (k1 + 0xBB67AE85) & WORD
    return c0, c1, c2, c3


def shuffled(place, count, seed, epoch):
    low_count = 2 ** ((max(count, 256) - 1).bit_length() // 2)
    high_count = -(-max(count, 256) // low_count)
    key = philox((WORD, epoch, 0, 0), seed)

    def below(limit, half, round):
        value = (half * 0x9E3779B1 + key[round % 4] + round * 0xBB67AE85) & WORD
        return ((value ^ value >> 16) * 0x85EBCA6B & WORD) * limit >> 32

    while True:
        high, low = divmod(place, low_count)
        for round in range(0, 12, 2):
            high = (high + below(high_count, low, round)) % high_count
            low ^= below(low_count, high, round + 1)
        place = high * low_count + low
        if place < count:
            return place


def kept(size, rate, seed, epoch, place, stream=0):
    bits = []
    for group in range(-(-size // 8)):
        for word in philox((stream * 2**25 + group, epoch, place & WORD, place >> 32), seed):
            bits += [word & 0xFFFF, word >> 16]
    return np.array(bits[:size]) >= round(rate * 65536)


def deltas(frames, order=2, window=2, style="kaldi"):
    def filtered(source, taps):
        out = np.zeros(source.shape)
        for t in range(len(source)):
            for j, tap in enumerate(taps):
                out[t] += tap * source[min(max(t + j - len(taps) // 2, 0), len(source) - 1)]
        return out

    first = np.arange(-window, window + 1) / sum(j * j for j in range(-window, window + 1))
    blocks, taps = [np.asarray(frames, float)], [1.0]
    for _ in range(order):
        taps = np.convolve(taps, first)
        blocks.append(filtered(blocks[0], taps) if style == "kaldi" else filtered(blocks[-1], first))
    return np.hstack(blocks)


def normalized(sequences, groups, variance=True):
    result = []
    for sequence, group in zip(sequences, groups, strict=True):
        pool = np.concatenate([s for s, g in zip(sequences, groups, strict=True) if g == group]).astype(float)
        deviation = np.where((pool.std(0) > 1e-12) & variance, pool.std(0), 1)
        result.append((sequence - pool.mean(0)) / deviation)
    return result


def frame_at(frame, inside, edge):
    """The frame that a tap reads, of those `inside` the sequence."""
    return inside[(frame - inside[0]) % len(inside)] if edge == "wrap" else min(max(frame, inside[0]), inside[-1])


class Reference:
    """`frames` are the stored values; `labels` are class ids if `classes` is given, else dense or None."""

    def __init__(self, frames, labels=None, classes=None, **options):
        self.frames, self.labels, self.classes = frames, labels, classes
        get = options.get
        self.get = get
        window = get("window", 1)
        left, right = window if isinstance(window, tuple) else (window // 2, window - 1 - window // 2)
        self.taps = [tap * get("dilation", 1) for tap in range(-left, right + 1)]
        self.targets = get("targets", "auto")
        if self.targets == "auto":
            self.targets = "none" if labels is None else "one_hot" if classes else "dense"
        count = get("target_frames", 1)
        offset = -(count // 2) if get("target_offset") is None else get("target_offset")
        self.target_taps = [] if self.targets == "none" else list(range(offset, offset + count))
        self.edge, self.layout = get("edge", "repeat"), get("layout", "flat")
        self.dtype = DTYPES[get("dtype", "float32")]
        self.samples = [sample for sequence in range(len(frames)) for sample in self.samples_of(sequence)]

    def samples_of(self, sequence):
        inside = range(self.get("trim", 0), len(self.frames[sequence]) - self.get("trim", 0))
        needed = self.taps + self.target_taps if self.edge == "drop" else []
        needed = needed + (self.target_taps if self.targets in ("dense", "frames") else [])
        anchors = [t for t in inside if all(t + tap in inside for tap in needed)]
        if self.get("select") == "boundaries":
            labels = self.labels[sequence]
            anchors = [t for t in anchors if any(u in inside and labels[u] != labels[t] for u in (t - 1, t + 1))]
        return [(sequence, t, inside) for t in anchors[:: self.get("stride", 1)]]

    def sample_at(self, place, epoch):
        shuffle = self.get("shuffle", True)
        return self.samples[shuffled(place, len(self.samples), self.get("seed", 0), epoch) if shuffle else place]

    def frame_numbers(self, sample):
        sequence, anchor, inside = sample
        start = sum(len(frames) for frames in self.frames[:sequence])
        return [
            -1
            if self.edge == "zero" and anchor + tap not in inside
            else start + frame_at(anchor + tap, inside, self.edge)
            for tap in self.taps
        ]

    def window(self, sample):
        everything = np.concatenate([*self.frames, np.zeros_like(self.frames[0][:1])]).astype(np.float32)
        return everything[self.frame_numbers(sample)]

    def target(self, sample):
        sequence, anchor, inside = sample
        rows = []
        for frame in (anchor + tap for tap in self.target_taps):
            if self.targets in ("dense", "frames"):
                source = (self.labels if self.targets == "dense" else self.frames)[sequence].astype(np.float32)
                rows.append(source[frame] if frame in inside else np.full(source.shape[1], np.nan))
            else:
                is_read = frame in inside or self.edge == "wrap"
                label = self.labels[sequence][frame_at(frame, inside, self.edge)] if is_read else -100
                rows.append(label if self.targets == "index" else np.arange(self.classes) == label)
        return np.array(rows).astype(np.int64 if self.targets == "index" else self.dtype)

    def batch(self, places, epoch=0):
        samples = [self.sample_at(place, epoch) for place in places]
        real = np.float64 if self.dtype == np.float64 else np.float32
        windows = [self.window(sample).astype(real) for sample in samples]
        if rate := self.get("dropout", 0):
            for i, place in enumerate(places):
                mask = kept(windows[i].size, rate, self.get("seed", 0), epoch, place).reshape(windows[i].shape)
                windows[i] = np.where(mask, windows[i] * real(1 / (1 - rate)), real(0))
        return self.assemble(samples, windows)

    def sequence(self, number):
        inside = range(len(self.frames[number]))
        samples = [(number, t, inside) for t in inside]
        return self.assemble(samples, [self.window(sample) for sample in samples])

    def assemble(self, samples, windows):
        x = self.arrange(np.array(windows).astype(self.dtype))
        if self.targets == "none":
            return x, None
        y = np.array([self.target(sample) for sample in samples])
        if len(self.target_taps) > 1 and self.targets != "index":
            return x, self.arrange(y)
        y = y[:, 0] if len(self.target_taps) == 1 else y
        return x, y.T if self.layout == "columns" else y

    def arrange(self, batch):
        flat = batch.reshape(len(batch), -1)
        return {"flat": flat, "columns": flat.T, "time": batch, "channels": batch.transpose(0, 2, 1)}[self.layout]
