"""Blocks: a few consecutive samples, rendered together into one buffer."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.cpu.jit import Array
from augfeed_augment.mask_spans import SPANS, WINDOWS, byte_counts, with_bits
from augfeed_augment.program import Ragged, TensorSpec
from augfeed_server.system.errors import SetupError

_ALIGNMENT = 64


class MisfitError(SetupError):
    """A program has planned a picture that its own bound rules out."""


class BlockKey(NamedTuple):
    """With its feed, all that a block depends on."""

    seed: int
    shuffle: bool
    number: int  # blocks count samples on across epoch ends
    # Only for a program that draws for each step: the first position and the size of the block's step.
    step_start: int = 0
    step_size: int = 0


class Labels(NamedTuple):
    """The small tensors of the blocks that were rendered together, by their names in a batch."""

    per_sample: dict[str, Array]
    draws: dict[str, Array]
    per_box: dict[str, Array]
    owner: str  # which of `per_box` holds each box's sample; empty if there are no boxes
    box_starts: list[int]  # each sample's first box, and the end
    ragged: Mapping[str, Ragged]

    @property
    def nbytes(self) -> int:
        """With the bits that masks may be sent as, since messages hold those."""
        bits = int(byte_counts(self.per_box[WINDOWS.name]).sum()) if SPANS.name in self.ragged else 0
        ragged = (each.values for each in self.ragged.values())
        arrays = (*self.per_sample.values(), *self.draws.values(), *self.per_box.values(), *ragged)
        return bits + sum(array.nbytes for array in arrays)

    def of(
        self, start: int, stop: int, first_row: int, *, with_draws: bool, with_spans: bool = False
    ) -> dict[str, Array]:
        """Those of samples start:stop, as the rows of a batch from `first_row` on.

        Masks are filled into bits here, unless they are wanted as spans.
        """
        per_sample = self.per_sample | self.draws if with_draws else self.per_sample
        arrays = {name: array[start:stop] for name, array in per_sample.items()}
        if self.owner:
            boxes = slice(self.box_starts[start], self.box_starts[stop])
            arrays |= {name: array[boxes] for name, array in self.per_box.items()}
            arrays[self.owner] = arrays[self.owner] + (first_row - start)
        for name, (values, offsets) in self.ragged.items():
            arrays[name] = values[offsets[start] : offsets[stop]]
        return arrays if with_spans else with_bits(arrays)


@dataclass(slots=True)
class Block:
    labels: Labels
    first: int  # its first sample in those
    size: tuple[int, int]  # the height and width of its planes
    label_bytes: int = 0  # its equal part of them
    failures: dict[int, Exception] = field(default_factory=dict)  # by row; such a row holds anything
    passed_over: dict[int, dict[int, str]] = field(default_factory=dict)  # by row, as in Loaded
    last_piece: tuple[object, bytes] = (None, b"")  # the last message that starts here, kept for other jobs


class Layout:
    """A buffer holds each plane's rows one after another, from a fixed offset on."""

    def __init__(self, outputs: Sequence[TensorSpec], block_size: int, most_pixels: int) -> None:
        self.planes, self._block_size = [spec for spec in outputs if spec.is_plane], block_size
        self._most_pixels = most_pixels
        self.pixel_bytes = [spec.shape[0] * spec.dtype.itemsize for spec in self.planes]
        sizes = (-(-block_size * most_pixels * each // _ALIGNMENT) * _ALIGNMENT for each in self.pixel_bytes)
        *self.offsets, self.nbytes = itertools.accumulate(sizes, initial=0)
        self._offsets, self._pixel_bytes = np.array(self.offsets), np.array(self.pixel_bytes)

    def addresses(self, buffers: NDArray[np.int64], rows: NDArray[np.int64], sizes: Array) -> Array:
        """(N, planes), for samples of these sizes in these rows of the buffers at these addresses.

        Kernels on every device write to these addresses unchecked, so what does not fit must stop here.
        """
        pixels = sizes[:, 0].astype(np.int64) * sizes[:, 1]
        if sizes.min() < 1 or pixels.max() > self._most_pixels:
            height, width = sizes[((sizes < 1).any(axis=1) | (pixels > self._most_pixels)).argmax()]
            raise MisfitError(
                f"the recipe made a picture of {width}x{height}, but its buffers hold {self._most_pixels} "
                "pixels. That is a bug in augfeed: end the recipe with a resize or a crop to avoid it"
            )
        return np.asarray(buffers[:, None] + self._offsets + (rows * pixels)[:, None] * self._pixel_bytes)

    def used_bytes(self, size: tuple[int, int]) -> int:
        return self.offsets[-1] + self._block_size * size[0] * size[1] * self.pixel_bytes[-1]

    def views(self, buffer: NDArray[np.uint8], size: tuple[int, int]) -> dict[str, Array]:
        """Each plane, as (rows, C, H, W)."""
        return {
            spec.name: np.ndarray((self._block_size, spec.shape[0], *size), spec.dtype, buffer, offset)
            for spec, offset in zip(self.planes, self.offsets, strict=True)
        }
