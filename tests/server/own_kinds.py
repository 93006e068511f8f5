"""A plug-in that adds kinds of label with nothing but their rows of the table and a reader."""

import json

import numpy as np

from augfeed_augment.labels import LABEL_KINDS, LabelKind
from augfeed_augment.plugins import pixel_step
from augfeed_server.datasets.reader import Annotated, Listing, Reader

ROWS = [
    LabelKind("serial", per="box", moves="kept", dtype="i8", fill=-1),
    LabelKind("diagonal", per="box", moves="points", shape=(2, 2)),
    LabelKind("regions", per="pixel", moves="nearest", dtype="u1", fill=255),
    LabelKind("relief", per="pixel", moves="nearest", shape=(1,), valid="has_relief"),
]
LABEL_KINDS.update({kind.name: kind for kind in ROWS})


def read(request):
    file, entries, kinds = request.path / "scenes.own", [], set()
    for name, scene in json.loads(request.disk.text(file)).items():
        planes = {kind: request.path / path for kind, path in scene["planes"].items()}
        request.passed_over.update(map(str, planes.values()))
        boxes, labels = [("thing", *box, False) for box in scene["boxes"]], scene["labels"] | planes
        entries.append(Annotated(name, request.path / scene["image"], boxes, file, labels=labels))
        kinds.update(labels)
    return Listing("detection", entries, kinds=sorted(kinds))


READER = Reader(
    "own", "Own", ["detection"], lambda asked: asked.disk.is_file(asked.path / "scenes.own"), read
)


@pixel_step
def upend(sample, rng):
    """Turns the picture upside down, cuts its last columns off, and drops the first box."""
    height = len(sample.image)
    sample.keep(np.arange(len(sample.boxes)) > 0)
    sample.image = sample.image[::-1, :-3]
    sample.boxes[:, [3, 1]] = height - sample.boxes[:, [1, 3]]
    sample.box_labels["diagonal"][..., 1] = height - sample.box_labels["diagonal"][..., 1]
    sample.pixel_labels = {name: plane[..., ::-1, :-3] for name, plane in sample.pixel_labels.items()}
    return sample
