"""Before a GPU serves a feed, it must render its first samples as the CPU does."""

import sys
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from augfeed_augment.cpu.jit import Array
from augfeed_augment.gpu import DeviceError
from augfeed_server.feeds.blocks import BlockKey
from augfeed_server.feeds.feed import Feed
from augfeed_server.feeds.rendering import render_block
from augfeed_server.sources.cache import DecodedCache
from augfeed_server.sources.device import Device

# Rounding moves a value by a level at most, but a later step, such as posterizing, may make more of a few.
_MOST_WRONG_SHARE = 0.02
# Where a block is one sample. Steps are drawn, so any one sample leaves some kernels out.
_SAMPLES = 8


def compare_with_cpu(feed: Feed, first: BlockKey, devices: Sequence[Device]) -> None:
    """Raises DeviceError if one of the GPUs renders the first samples otherwise, or not at all."""
    for number in range(_SAMPLES if feed.program.block_size == 1 else 1):
        _compare_block(feed, first._replace(number=first.number + number), devices)


def _compare_block(feed: Feed, key: BlockKey, devices: Sequence[Device]) -> None:
    # All render from the CPU's decoded pixels, as decoders differ by more than rounding.
    decoded = DecodedCache(sys.maxsize)
    expected = render_block(feed, key, Device(decoded))
    for device in devices:
        assert device.gpu
        found = render_block(feed, key, replace(device, cache=DecodedCache(0), spill=decoded, jpegs=None))
        for plane in feed.layout.planes:
            if (share := _wrong_share(found[plane.name], expected[plane.name])) > _MOST_WRONG_SHARE:
                raise DeviceError(
                    f"cuda:{device.gpu.index} renders feed {feed.name} wrongly (in one sample, {share:.0%} "
                    f"of `{plane.name}` differs from the CPU's): report it with `augfeed doctor`'s output"
                )


def _wrong_share(found: Array, expected: Array) -> float:
    """The worst sample's share of values that are off by more than one level of 255."""
    level = {"b": 0, "u": 1}.get(expected.dtype.kind, max(1, float(np.abs(expected).max())) / 255)
    with np.errstate(all="ignore"):  # wrong bytes may be any float
        close = np.abs(found.astype(np.float32) - expected) <= level
    return float(1 - close.reshape(len(close), -1).mean(axis=1).min())
