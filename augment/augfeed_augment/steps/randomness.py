"""Draws for many samples at once. Each step has its own, keyed by its name."""

import hashlib

import numpy as np

from augfeed_augment.cpu.jit import Array, kernel
from augfeed_augment.draws import subkey, uniform


def number_of(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:7])


@kernel(gil=True)
def subkeys(keys: Array, numbers: Array) -> Array:
    """Row k has each key's subkey under numbers[k], which is one number or one for each key."""
    result = np.empty((len(numbers), len(keys)), np.uint64)
    for k in range(len(numbers)):
        for n in range(len(keys)):
            result[k, n] = subkey(keys[n], numbers[k, n % numbers.shape[1]])
    return result


@kernel(gil=True)
def next_uniforms(states: Array, count: int) -> Array:
    """(samples, count) draws in [0, 1). The states start as keys, and move on."""
    result = np.empty((len(states), count))
    for n in range(len(states)):
        for k in range(count):
            result[n, k] = uniform(states[n:], 0.0, 1.0)
    return result


def between(share: Array, low: float | Array, high: float | Array) -> Array:
    return low + (high - low) * share


def whole_between(share: Array, low: float | Array, high: float | Array) -> Array:
    """Both ends included."""
    result: Array = np.floor(low + (high + 1 - low) * share)
    return result


def symmetric_beta(draws: Array, beta: float) -> Array:
    """One value from Beta(beta, beta) for each two draws, by Ulrich's polar method. `beta` is over 1/2."""
    radius = np.sqrt(1 - portable(draws[:, :1] ** (2 / (2 * beta - 1))))
    result: Array = (1 + radius * portable(np.cos(2 * np.pi * draws[:, 1:]))) / 2
    return result


def portable(values: Array) -> Array:
    """Rounds the result of a function such as np.cos, whose last bit differs between CPU models."""
    return values.astype(np.float32).astype(np.float64)
