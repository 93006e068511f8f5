"""What steps edit: the pictures of many samples, as layers, and their boxes."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from augfeed_augment.cpu.jit import Array
from augfeed_augment.program import Annotations, LoadedPlanes, Masks, Positions
from augfeed_augment.steps.layers import BOX, MIX, PADDING, SMOOTH, SOURCE, VALUES, move
from augfeed_augment.steps.randomness import next_uniforms
from augfeed_augment.steps.refitting import fit_boxes
from augfeed_augment.steps.tables import joined, merged, new_layers, source_boxes

PROBE_SIDE = 32
BLACK = (0.0, 0.0, 0.0)
_IDENTITY = np.array([1.0, 0, 0, 0, 1, 0])
_NO_BOXES = np.zeros(0, BOX)


@dataclass
class Shared:
    """What a draft shares with the drafts of its partners."""

    at: Positions
    annotations: Annotations
    ids: Array  # (samples, slots): each sample's own source, then every partner that it may use
    keys: Array  # (steps, samples): the state of each step's draws
    ran: Array  # (steps, samples): whether each step ran
    views: int
    served: Array  # which of the dataset's boxes are
    masks: Masks | None  # the dataset's, if it has any and a step uses them
    oriented: Masks | None  # the outlines of oriented boxes, if the job asks for those
    run_plugin: Callable[["Draft", Any], None] | None = None  # without it, plug-in steps are skipped
    loaded: LoadedPlanes | None = None
    # Each is the layers of some pictures as they once were, shrunk. Painting them gives their mean colours.
    probes: list[Array] = field(default_factory=list)


class Draft:
    """Arguments have a row for every sample, but methods change only the `active` ones.

    Sizes are (width, height), as whole floats.
    """

    def __init__(self, shared: Shared, slot: int, active: Array) -> None:
        """Starts each active picture as its source in this slot."""
        self.shared, self.active = shared, active
        self.ids = np.ascontiguousarray(shared.ids[:, slot])
        self.states = shared.keys[0]  # of the running step
        table = shared.annotations.boxes
        # Boxes are in the order of their samples. A picture `has_boxes` if any of its sources has one.
        self.sizes, self.boxes, self.has_boxes = source_boxes(
            self.ids, active, slot, shared.annotations.sizes, table.offsets, table.corners, shared.served
        )
        self.layers = self._one_layer(active, SOURCE, BLACK)
        self.layers["slot"] = self.layers["tile"] = slot
        self.tiles: int = shared.ids.shape[1]  # every `tile` is less
        if shared.oriented is not None:
            self.refit(shared.oriented)
            corners = self.boxes["corners"]
            self.boxes["whole_area"] = (corners[:, 2:] - corners[:, :2]).prod(axis=1)

    def __len__(self) -> int:
        return len(self.sizes)

    @property
    def sparse(self) -> Array:
        """Whether each sample's truth is."""
        sparse = self.shared.annotations.sparse
        return np.zeros(len(self), np.bool_) if sparse is None else sparse[self.ids]

    def uniform(self, count: int) -> Array:
        """The running step's next (samples, count) draws in [0, 1)."""
        return next_uniforms(self.states, count)

    def transform(
        self, matrices: Array, sizes: ArrayLike, fill: Sequence[float] | None = BLACK, flags: int = 0
    ) -> None:
        """Maps each picture by the numbers of a 2 x 3 or 3 x 3 matrix onto one of a new size."""
        new_sizes = np.maximum(sizes, 1, out=np.empty_like(self.sizes))
        exposed = move(self.layers, self.boxes, self.sizes, self.active, matrices, new_sizes, flags)
        if fill is not None and np.count_nonzero(exposed):
            self.layers = joined(self._one_layer(exposed, PADDING, fill), self.layers)
        if self.shared.oriented is not None:
            self.refit(self.shared.oriented)

    def resize(self, sizes: ArrayLike, *, smooth: bool = False) -> None:
        matrices, sizes = identities(len(self)), np.maximum(sizes, 1)
        matrices[:, ::4] = sizes / self.sizes
        self.transform(matrices, sizes, None, SMOOTH * smooth)

    def crop(
        self, corners: ArrayLike, sizes: ArrayLike, fill: Sequence[float] | None = BLACK, flags: int = 0
    ) -> None:
        """Cuts out a window by its top left corner. What of it lies outside the picture is filled."""
        matrices = identities(len(self))
        matrices[:, 2::3] = np.negative(corners)
        self.transform(matrices, sizes, fill, flags)

    def paint(
        self,
        kinds: Array,
        values: Array,
        *,
        rectangles: Array | None = None,
        view: int | None = None,
        probe: int = 0,
        shares_mean: bool = False,
    ) -> None:
        """Adds layers over each picture, or over rectangles of it, in one view or in all.

        `kinds` is (samples, layers), with NONE for no layer. `values` and `rectangles` have a third axis.
        """
        views = (0, self.shared.views) if view is None else (view, view + 1)
        new = new_layers(kinds, np.array(values, np.float64, order="C"), self.active, self.sizes, *views)
        if not len(new):
            return
        new["probe"], new["shares_mean"] = probe, shares_mean
        if rectangles is not None:
            chosen, each = (kinds * self.active[:, None]).nonzero(), new.reshape(len(range(*views)), -1)
            most = self.sizes[chosen[0]][:, [0, 1, 0, 1]]
            each["crop"] = each["clip"] = np.clip(rectangles[chosen], 0, most)
        self.layers = joined(self.layers, new)

    def measure(self, chosen: Array) -> int:
        """Has the mean colours of these pictures taken as they are now. Returns the `probe` for `paint`."""
        chosen, probes = chosen & self.active, self.shared.probes
        layers = self.layers.compress(chosen[self.layers["owner"]])
        if not len(layers):
            return 0
        matrices, sizes = identities(len(self)), np.full_like(self.sizes, PROBE_SIDE)
        matrices[:, ::4] = sizes / self.sizes
        move(layers, _NO_BOXES, self.sizes.copy(), chosen, matrices, sizes, 0)
        layers["smooth"], layers["stage"] = 0, len(probes)
        probes.append(layers)
        return len(probes) - 1

    def drop_boxes(self, dropped: Array) -> None:
        """`dropped` has a value for each row of `boxes`."""
        self.boxes["kept"] &= ~(dropped & self.active[self.boxes["owner"]])

    def refit(self, outlines: Masks) -> None:
        """Fits each box that has polygons to the part of them that shows."""
        rows, sizes = self.source_layers(self.boxes), self.source_sizes(self.boxes)
        fit_boxes(self.boxes, self.active, self.layers, rows, sizes, *outlines[:3])

    def source_sizes(self, boxes: Array) -> Array:
        """The height and width of the source of each of these boxes."""
        sources = self.shared.ids[boxes["owner"], boxes["slot"]]
        return np.asarray(self.shared.annotations.sizes[sources], np.float64)

    def source_layers(self, boxes: Array) -> Array:
        """The row of `layers` that shows each of these boxes."""
        rows, table = (
            np.flatnonzero(self.layers["kind"] == SOURCE),
            np.empty((len(self), self.tiles), np.int64),
        )
        table[self.layers["owner"][rows], self.layers["tile"][rows]] = rows
        found: Array = table[boxes["owner"], boxes["tile"]]
        return found

    def only(self, chosen: Array) -> "Draft":
        """A copy that has these pictures and no others."""
        other = copy.copy(self)
        other.active, other.sizes, other.has_boxes = chosen, self.sizes.copy(), self.has_boxes & chosen
        other.layers = self.layers.compress(chosen[self.layers["owner"]])
        other.boxes = self.boxes.compress(chosen[self.boxes["owner"]])
        return other

    def paste(self, other: "Draft") -> None:
        """Lays pictures of the same sizes over these, and takes their boxes."""
        self.layers, self.boxes = joined(self.layers, other.layers), merged(self.boxes, other.boxes)
        self.has_boxes |= other.has_boxes
        self.tiles = max(self.tiles, other.tiles)

    def blend(self, other: "Draft", shares: Array) -> None:
        """As `paste`, but the other pictures count only with these shares."""
        other.layers["depth"] += 1
        self.paste(other)
        self.paint(np.full((len(self), 1), MIX), shares.reshape(-1, 1, 1))

    def _one_layer(self, chosen: Array, kind: int, colour: Sequence[float]) -> Array:
        kinds, values = np.full((len(self), 1), kind), np.full((len(self), 1, 3), colour, np.float64)
        return new_layers(kinds, values, chosen, self.sizes, 0, self.shared.views)


def identities(samples: int) -> Array:
    """For `Draft.transform`."""
    return np.full((samples, 6), _IDENTITY)


def no_values(samples: int, layers: int = 1) -> Array:
    """For `Draft.paint`."""
    return np.zeros((samples, layers, VALUES))
