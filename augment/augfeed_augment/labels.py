"""The table of the kinds of label that a dataset may have beside its boxes.

All other code carries a label by the name of its kind, and treats it by how it moves.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

# kept: it stays as it is, for as long as its box does.
# points: x and y follow the picture. With a third number, the visibility, they are keypoints: those that
#   leave the picture are cleared, and a flip swaps left and right ones.
# corners: the four of an oriented box follow the picture, and are cut to it. The box is fitted to them.
# masks: polygons or run lengths are filled at the output's size.
# nearest: each pixel takes the value of the source pixel under its centre.
# vectors: a pair's truth is resampled, and its lengths are scaled with the picture.
Moves = Literal["kept", "points", "corners", "masks", "nearest", "vectors"]
_FIELD = "fields."  # starts the name of a field's kind, so that a user's names clash with none of ours


@dataclass(frozen=True)
class LabelKind:
    name: str  # in a reader's `labels`, in a job's `labels`, and in a batch
    per: Literal["box", "pixel"]
    moves: Moves
    dtype: str = "f4"
    # Of one box's or one pixel's value, where -1 is as many as the dataset has. A pixel's axis of channels
    # comes before the height and width, and a `nearest` kind has at most one channel.
    shape: tuple[int, ...] = ()
    fill: float = 0  # for a box or a pixel that has no value
    valid: str = ""  # for a `nearest` kind: the name of a further plane, which is true where it is not `fill`

    @property
    def channels(self) -> int:
        return self.shape[0] if self.shape else 1

    @property
    def field(self) -> str:
        """The field of an object's annotation that this kind is, or ""."""
        return self.name.removeprefix(_FIELD) if self.name.startswith(_FIELD) else ""

    @property
    def has_points(self) -> bool:
        return self.moves in ("points", "corners")

    @property
    def has_sides(self) -> bool:
        return self.moves == "points" and self.shape[-1] == 3


KEYPOINTS = LabelKind("keypoints", per="box", moves="points", shape=(-1, 3))
MASKS = LabelKind("masks", per="box", moves="masks", dtype="?")
ORIENTED_BOXES = LabelKind("oriented_boxes", per="box", moves="corners", shape=(4, 2))
DISPARITY = LabelKind("disparity", per="pixel", moves="vectors", shape=(1,))
RIGHT_DISPARITY = LabelKind("right_disparity", per="pixel", moves="vectors", shape=(1,))
FLOW = LabelKind("flow", per="pixel", moves="vectors", shape=(2,))
SEMANTIC = LabelKind("semantic", per="pixel", moves="nearest", dtype="u1", fill=255)
DEPTH = LabelKind("depth", per="pixel", moves="nearest", shape=(1,), valid="valid")

LABEL_KINDS = {
    kind.name: kind
    for kind in (KEYPOINTS, MASKS, ORIENTED_BOXES, DISPARITY, RIGHT_DISPARITY, FLOW, SEMANTIC, DEPTH)
}

# What a reader gives in place of the fields' own kinds: a dict of all of them for each box.
FIELDS = LabelKind("fields", per="box", moves="kept")

# The kind that every sample of a pair's task is served with.
TRUTH_OF = {"stereo": DISPARITY, "flow": FLOW}
# The same for the tasks that have one picture and no boxes.
PLANE_OF = {"semantic": SEMANTIC, "depth": DEPTH}


def field_kind(field: str) -> LabelKind:
    """Fields are the kinds that datasets name themselves. Their values decide the dtype."""
    return LabelKind(_FIELD + field, per="box", moves="kept", fill=-1)


def kind_named(name: str) -> LabelKind:
    return field_kind(name.removeprefix(_FIELD)) if name.startswith(_FIELD) else LABEL_KINDS[name]


def kinds_named(names: Collection[str], per: str | None = None) -> list[LabelKind]:
    """In the table's order, which is also that of their tensors and of their columns in a PixelTable."""
    fields = map(kind_named, sorted(name for name in names if name.startswith(_FIELD)))
    kinds = (*LABEL_KINDS.values(), FIELDS, *fields)
    return [kind for kind in kinds if kind.name in names and per in (None, kind.per)]
