"""All that the server knows of an augmentation. Everything is an array over many samples."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.cpu.jit import Array
from augfeed_augment.gpu import Gpu
from augfeed_protos.v1 import feeder_pb2 as pb

# As in feeder.proto, which says what each means.
Role = Literal[
    "image",
    "truth",
    "valid",
    "map",
    "label",
    "box_owner",
    "corners",
    "points",
    "keypoints",
    "mask_windows",
    "mask_bits",
    "mask_spans",
    "span_counts",
    "index_runs",
    "source_plane",
]


class UnfitError(ValueError):
    """A recipe that does not fit its dataset. The message is one line that names the cause and the fix."""


@dataclass(frozen=True)
class TensorSpec:
    name: str
    role: Role
    dtype: np.dtype[Any]
    shape: tuple[int, ...] = ()  # the largest of one row; (channels, height, width) for a plane
    per_box: bool = False
    padding: float = 0
    ratio: int = 0  # of a picture's sides to those of reduced masks

    @property
    def is_plane(self) -> bool:
        """Planes are rendered. The other tensors follow from the plan."""
        return self.role in ("image", "truth", "valid", "map")


class Positions(NamedTuple):
    """Places in a feed's endless sequence of samples."""

    keys: NDArray[np.uint64]  # all that a sample's plan is drawn from
    epochs: NDArray[np.int64]
    positions: NDArray[np.int64]  # within the epoch
    # Only for a program that `draws_per_step`: the first position of each one's step, and the number of
    # samples that all ranks together take in a step.
    step_starts: NDArray[np.int64] | None = None
    step_size: int = 0
    seed: int = 0  # the job's, for what is drawn once for many samples
    # Only for a recipe with `partners: recent`: for each one, the sources at the positions just before it.
    recent: NDArray[np.int64] | None = None

    def part(self, chosen: slice | Array) -> "Positions":
        return Positions._make(each[chosen] if isinstance(each, np.ndarray) else each for each in self)


class Ragged(NamedTuple):
    """Sample n has values[offsets[n]:offsets[n + 1]]."""

    values: Array
    offsets: NDArray[np.int64]


class PixelTable(NamedTuple):
    """Contiguous arrays by their addresses on one device. The caller keeps them alive.

    A source's parts are its uint8 (H, W, 3) BGR images, then a (channels, H, W) plane for each kind that is
    needed, in the order of their table. Truth is NaN where it is unknown.
    """

    addresses: NDArray[np.int64]  # (N, parts or planes); 0 for a part that a source lacks
    sizes: NDArray[np.int32]  # (N, 2): height and width


class LoadedPlanes(NamedTuple):
    """The sources of the samples that are being planned, for steps that look at their labels."""

    ids: NDArray[np.int64]
    pixels: PixelTable
    device: Gpu | None

    def addresses(self, ids: NDArray[np.int64]) -> NDArray[np.int64]:
        """The address of each one's semantic labels or depth, which follow its image; 0 if it is not here."""
        addresses = dict(zip(self.ids.tolist(), self.pixels.addresses[:, 1].tolist(), strict=True))
        return np.array([addresses.get(each, 0) for each in ids.tolist()], np.int64)


class Plan(NamedTuple):
    sizes: NDArray[np.int32]  # (N, 2): each output's height and width
    # The outputs that are not planes, by name. Boxes are in the order of their samples, and a `box_owner`
    # counts the plan's samples.
    labels: dict[str, Array]
    draws: dict[str, Array]  # a row for each sample, for the jobs that ask what was drawn
    details: Any  # for the program's own `render`
    # The outputs that have neither a row for each sample nor one for each box, such as the spans of masks.
    ragged: Mapping[str, Ragged] = MappingProxyType({})
    # Only with plug-ins: why a sample could not be made. `render` may add to them.
    failures: dict[int, str] | None = None


class BoxTable(Protocol):
    """All boxes of a dataset: source i owns rows offsets[i]:offsets[i + 1]."""

    @property
    def offsets(self) -> NDArray[np.int64]: ...
    @property
    def corners(self) -> NDArray[np.float32]: ...
    @property
    def labels(self) -> NDArray[np.int32]: ...
    @property
    def difficult(self) -> NDArray[np.bool_]: ...
    @property
    def groups(self) -> NDArray[np.int32]: ...
    @property
    def instances(self) -> NDArray[np.int32]: ...


class Masks(NamedTuple):
    """The instance of each row of a BoxTable: the union of some polygons, or run lengths, or neither."""

    polygon_offsets: NDArray[np.int64]  # box b owns the polygons from polygon_offsets[b] to the next
    point_offsets: NDArray[np.int64]  # polygon p owns the points from point_offsets[p] to the next
    points: NDArray[np.float32]  # (points, 2): x and y in 0..1, like corners
    run_offsets: NDArray[np.int64]  # box b owns the runs from run_offsets[b] to the next
    runs: NDArray[np.uint32]  # down the columns, starting with the background
    run_sizes: NDArray[np.int32]  # (boxes, 2): the height and width that a box's runs cover

    def given(self, rows: Array) -> NDArray[np.bool_]:
        """Whether each of these boxes has a mask."""
        polygons, runs = self.polygon_offsets, self.run_offsets
        return np.asarray((polygons[rows + 1] > polygons[rows]) | (runs[rows + 1] > runs[rows]))


class Points(NamedTuple):
    # (boxes, K, 2): x and y in 0..1, or NaN for a box that has none. Keypoints have their visibility as a
    # third number, and zeros where there is none.
    points: NDArray[np.float32]
    flipped: NDArray[np.int64]  # (K,): the row that each takes after a flip; all -1 if that is not known


class Values(NamedTuple):
    values: Array  # (boxes, *shape)


# One kind of label for all rows of a BoxTable. How the kind moves decides the form.
Column = Masks | Points | Values


@dataclass(frozen=True)
class Annotations:
    """What is known of a dataset's sources without reading them."""

    task: str  # detection, semantic, depth, stereo or flow
    names: Sequence[str]
    sizes: NDArray[np.int32]  # (sources, 2): height and width as decoded
    boxes: BoxTable
    kinds: frozenset[str] = frozenset()  # the kinds of label that the dataset has
    # The column of one of those that are per box. Columns are large, so each is loaded at its first use.
    column: Callable[[str], Column] = dict[str, Column]().__getitem__
    sparse: NDArray[np.bool_] | None = None  # (sources,): whose truth is measured only here and there
    members: NDArray[np.int64] | None = None  # the sources that the feed serves, if not all; sorted
    epoch_length: int = 0  # if it is not the number of sources
    crowds: NDArray[np.bool_] | None = None  # (boxes,): those of the difficult boxes that are crowds
    allowed_labels: NDArray[np.int64] | None = None  # those that a plug-in may give a box, if not any
    stored_sizes: NDArray[np.int32] | None = None  # those of the files, if they may differ from `sizes`
    loaded: LoadedPlanes | None = None  # only in `plan`, and only for semantic labels and depth


@dataclass(frozen=True)
class Requirements:
    """What a recipe asks for before its dataset is opened."""

    tasks: frozenset[str]
    digest: str  # of all that decides its samples, without paths and without what is only a job's default
    label_map: str = ""  # a file of class names
    # A mean that has to be estimated from augmented samples: one for each channel, or for each pixel.
    estimated_mean: Literal["channel", "pixel"] | None = None
    # Which sources, (sources,), it can be trained on, if not all. The feed leaves the others out.
    is_usable: Callable[[Annotations], NDArray[np.bool_]] | None = None
    # Which boxes, (boxes,), it serves, if not all. It takes the annotations, and `training` by name.
    served_boxes: Callable[..., NDArray[np.bool_]] | None = None


class Program(Protocol):
    """A recipe over one dataset. Any number of threads may use it at once.

    A block is `block_size` consecutive positions, of one output size. With `pools_block`, `plan` and
    `render` get only whole blocks.
    """

    needs: frozenset[str]  # the per-pixel kinds to read beside the images
    outputs: tuple[TensorSpec, ...]  # planes first; includes `to_source`
    pixels: pb.Pixels
    truth_scale: float
    block_size: int  # 1 if outputs differ in size
    most_pixels: int  # of one output plane
    batchable: bool  # False if a batch holds only one sample
    pools_block: bool  # whether a sample depends on the sources of its whole block
    draws_per_step: bool  # whether a sample depends on its step, as with a size for each batch; blocks of 1

    def sources(self, at: Positions, ids: NDArray[np.int64]) -> Ragged:
        """The sources that each sample is made from, its own first."""

    def plan(self, at: Positions, sources: Ragged, annotations: Annotations) -> Plan: ...

    def render(self, plan: Plan, pixels: PixelTable, out: PixelTable, device: Gpu | None) -> None:
        """`pixels` has a row for each of `sources.values`, and `out` a column for each plane of `outputs`.

        Both lie on the device, where None is the host. The planes are complete when this returns.
        A program with blocks of one sample may also change the plan's sizes and labels here, in place.
        """
