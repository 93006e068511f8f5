"""Counter-based randomness: every draw is a hash of (seed, epoch, position, number of the draw)."""

import math

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.cpu.jit import Array, helper, kernel, u64

# Part of every fingerprint. Raise it with any change that gives a seed other samples.
SAMPLING_VERSION = 1

_GOLDEN = u64(0x9E3779B97F4A7C15)
_SAMPLES, _ORDER = 1, 2


@helper
def mix(value: int) -> int:
    """SplitMix64's finaliser: a bijection of 64-bit words whose output looks random."""
    value = (value ^ (value >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> u64(27))) * u64(0x94D049BB133111EB)
    return value ^ (value >> u64(31))


@kernel
def subkey(key: int, number: int) -> int:
    """A key whose draws are unrelated to those of `key` and of its other subkeys."""
    return mix(mix(u64(key) + _GOLDEN) ^ u64(number))


@helper
def uniform(state: Array, low: float, high: float) -> float:
    """The next draw in [low, high). `state` is one uint64, which starts as a key."""
    state[0] += _GOLDEN
    return low + (high - low) * (mix(state[0]) >> u64(11)) * 2.0**-53


@helper
def chance(state: Array, probability: float) -> bool:
    return uniform(state, 0.0, 1.0) < probability


@kernel
def below(state: Array, count: int) -> int:
    """One of 0 .. count - 1."""
    return int(uniform(state, 0.0, float(count)))


@helper
def gaussian(state: Array) -> float:
    radius = math.sqrt(-2.0 * math.log(1.0 - uniform(state, 0.0, 1.0)))
    return radius * math.cos(uniform(state, 0.0, 2.0 * math.pi))


@kernel
def _keys(seed: int, purpose: int, epochs: Array, positions: Array) -> Array:
    keys = np.empty(len(positions), np.uint64)
    for n in range(len(keys)):
        keys[n] = subkey(subkey(subkey(seed, purpose), epochs[n]), positions[n])
    return keys


def sample_keys(seed: int, epochs: NDArray[np.int64], positions: NDArray[np.int64]) -> NDArray[np.uint64]:
    """The key of each sample: all that its plan is drawn from."""
    return _keys(u64(seed), _SAMPLES, epochs, positions)


def order_key(seed: int, epoch: int) -> int:
    """A shuffled epoch has its samples sorted by the subkeys of this under their ids."""
    return u64(subkey(u64(subkey(u64(seed), _ORDER)), epoch))
