"""What a Loader yields."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from augfeed.errors import OptionError
from augfeed.fields import PREFIX

Array = NDArray[Any]

_PLANS = "plans."


class Batch(dict[str, Any]):
    """Arrays by name. They are the caller's: nothing overwrites them, however long they are kept."""

    # The small tensors as they came, on the host whatever the transport.
    labels_on_host: Mapping[str, Array] = MappingProxyType({})
    fields_on_host: Mapping[str, Array] = MappingProxyType({})  # by their keys
    data_id = 0  # tells the data that `ids` index from other data, such as another split
    dropped_boxes = 0  # past `max_boxes`
    step: tuple[int, int] | None = None  # the epoch, and the position at which all ranks' batches start

    def without_arrays(self) -> "Batch":
        """Enough to tell which samples it has, in little memory."""
        other = Batch()
        other.labels_on_host = {name: self.labels_on_host[name] for name in ("ids", "to_source")}
        other.data_id, other.step = self.data_id, self.step
        return other

    def has_samples(self, ids: Array, to_source: Array) -> bool:
        own = self.labels_on_host
        return np.array_equal(own["ids"], ids) and np.array_equal(own["to_source"], to_source, equal_nan=True)

    def caffe_label(self) -> NDArray[np.float32]:
        """The label blob of Caffe's AnnotatedData layer, (1, 1, M, 8).

        A row is image, label, instance, x0, y0, x1, y1, difficult. A batch without boxes has one row of -1.
        """
        labels = self.labels_on_host
        if "boxes" not in labels:
            raise OptionError("only detection batches have a Caffe label")
        if not len(labels["boxes"]):
            return np.full((1, 1, 1, 8), -1, np.float32)
        images, classes = labels["box_image"], labels["labels"]
        # SSD's were counted before its crop left boxes out, as in Caffe's records.
        groups, instances = (
            (labels["caffe.groups"], labels["caffe.instances"])
            if "caffe.groups" in labels
            else _grouped(images, classes)
        )
        rows = np.column_stack([images, classes, instances, labels["boxes"], labels["difficult"]])
        return rows.astype(np.float32)[None, None, np.lexsort((groups, images))]


def _grouped(images: Array, classes: Array) -> tuple[Array, Array]:
    """For each box, the first box of its class in its image, and its own number among those."""
    keys = images * (classes.max() + 2) + classes
    order = keys.argsort(kind="stable")
    starts = keys[order].searchsorted(keys[order])
    groups, instances = np.empty_like(order), np.empty_like(order)
    groups[order], instances[order] = order[starts], np.arange(len(order)) - starts
    return groups, instances


def from_labels(labels: dict[str, Array], fields: Mapping[str, str]) -> Batch:
    """Sorts the small tensors as they travel into those that are keys, and the rest."""
    batch = Batch({name: array for name, array in labels.items() if "." not in name})
    batch.labels_on_host = labels
    if fields:
        batch.fields_on_host = {key: labels[PREFIX + field] for key, field in fields.items()}
        batch.update(batch.fields_on_host)
    if drawn := {name[len(_PLANS) :]: array for name, array in labels.items() if name.startswith(_PLANS)}:
        record = [(name, array.dtype, array.shape[1:]) for name, array in drawn.items()]
        batch["plans"] = plans = np.empty(len(next(iter(drawn.values()))), record)
        for name, array in drawn.items():
            plans[name] = array
    return batch
