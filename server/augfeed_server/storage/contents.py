"""Hashes of whole files, which tell a file that has changed from one that was only written again."""

from collections.abc import Callable, Iterable

import numpy as np

from augfeed_augment.cpu.jit import Array, helper, kernel, u64
from augfeed_server.storage.store import Buffer, Contents, Extents

WORD = 8


@helper
def digest_of(words: Array, length: int) -> int:
    """Of `length` bytes, padded with zeros to whole words. It finds accidents, not forgeries."""
    total, key = u64(length + 1), u64(0)  # so that 0 can stand for no digest
    for at in range(len(words)):
        key += u64(0x9E3779B97F4A7C15)
        word = words[at] ^ key
        total += (word & u64(0xFFFFFFFF)) * (word >> u64(32)) + word
    return total


@kernel
def _digest(words: Array, length: int) -> int:
    return digest_of(words, length)


def digest_of_bytes(data: Buffer) -> int:
    """What reading a plain file with these bytes gives."""
    words = np.zeros(-(-len(data) // WORD), np.uint64)
    words.view(np.uint8)[: len(data)] = data
    return _digest(words, len(data))


def no_contents(count: int) -> Contents:
    return Contents(
        [np.empty(0, np.uint8)] * count, np.zeros(count, np.int64), np.zeros(count, np.uint64), {}
    )


def read_singly(
    read_one: Callable[[str], bytes], extents: Extents, places: Iterable[int], contents: Contents
) -> Contents:
    """Fills in the files at these places, with one call of `read_one` each."""
    for at in places:
        try:
            data = read_one(path) if (path := extents.paths[extents.rows.item(at)]) else b""
        except OSError as error:
            contents.errors[at], data = error.with_traceback(None), b""
        words = np.zeros(-(-len(data) // WORD), np.uint64)
        buffer = words.view(np.uint8)[: len(data)]
        buffer[:] = np.frombuffer(data, np.uint8)
        contents.put(at, buffer, _digest(words, len(data)))
    return contents
