"""The shuffle and the dropout bits. docs/reproducibility.md defines both; cuda/random.cuh is their twin.

Numba widens integer arithmetic to 64 bits, so 32-bit words are held as masked uint64.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamer.kernels.cpu.jit import helper

u64 = np.uint64
_WORD = u64(0xFFFFFFFF)
_HALF = u64(32)
_GOLDEN = u64(0x9E3779B9)


@helper
def philox(c0: Any, c1: Any, c2: Any, c3: Any, key: Any) -> tuple[Any, Any, Any, Any]:
    """Philox4x32-10 (Salmon et al., 2011)."""
    k0, k1 = key & _WORD, key >> _HALF
    for _ in range(10):
        p0, p1 = u64(0xD2511F53) * (c0 & _WORD), u64(0xCD9E8D57) * (c2 & _WORD)
        # The high halves hold rubbish between rounds, which the vector multiply ignores for free.
        c0, c1, c2, c3 = (p1 >> _HALF) ^ c1 ^ k0, p1, (p0 >> _HALF) ^ c3 ^ k1, p0
        k0, k1 = k0 + _GOLDEN, k1 + u64(0xBB67AE85)
    return c0 & _WORD, c1 & _WORD, c2 & _WORD, c3 & _WORD


@helper
def fill_dropout_bits(out: NDArray[np.uint64], seed: Any, epoch: Any, place: Any) -> None:
    """Viewed as uint16, `out` gets one number for each element of the sample at `place`."""
    for group in range(len(out) // 2):
        w0, w1, w2, w3 = philox(u64(group), epoch, place, place >> _HALF, seed)
        out[2 * group] = w0 | w1 << _HALF
        out[2 * group + 1] = w2 | w3 << _HALF


@helper
def _scramble(value: Any) -> Any:
    """MurmurHash3's finaliser."""
    value &= _WORD
    value = (value ^ value >> u64(16)) * u64(0x85EBCA6B) & _WORD
    value = (value ^ value >> u64(13)) * u64(0xC2B2AE35) & _WORD
    return value ^ value >> u64(16)


@helper
def _feistel(value: Any, bits: int, key: tuple[Any, Any, Any, Any]) -> Any:
    low_bits = u64(bits // 2)
    low_mask, high_mask = u64((1 << bits // 2) - 1), u64((1 << bits - bits // 2) - 1)
    low, high = value & low_mask, value >> low_bits
    for first_round in range(0, 12, 4):
        bump = u64(first_round) * _GOLDEN
        high ^= _scramble(low ^ key[0] + bump) & high_mask
        low ^= _scramble(high ^ key[1] + bump + _GOLDEN) & low_mask
        high ^= _scramble(low ^ key[2] + bump + u64(2) * _GOLDEN) & high_mask
        low ^= _scramble(high ^ key[3] + bump + u64(3) * _GOLDEN) & low_mask
    return high << low_bits | low


@helper
def shuffle(places: NDArray[np.uint64], count: Any, bits: int, seed: Any, epoch: Any) -> None:
    """Replace each place by its sample: a Feistel network, applied until it lands below `count`."""
    key = philox(_WORD, epoch, u64(0), u64(0), seed)
    # Taking all that still walk a step at a time lets the network vectorise.
    walkers, values = np.arange(len(places)), places.copy()
    walking = len(places)
    while walking:
        for i in range(walking):
            values[i] = _feistel(values[i], bits, key)
        left = 0
        for i in range(walking):
            walker, value = walkers[i], values[i]
            places[walker], walkers[left], values[left] = value, walker, value
            left += value >= count
        walking = left
