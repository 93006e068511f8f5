"""What a Loader yields."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from augfeed.errors import OptionError

Array = NDArray[Any]


class Batch(dict[str, Any]):
    """Arrays by name. They are the caller's: nothing overwrites them, however long they are kept."""

    # Each box's group within its image, and its number within that group.
    caffe_order: tuple[Array, Array] | None = None

    def caffe_label(self) -> NDArray[np.float32]:
        """The label blob of Caffe's AnnotatedData layer, (1, 1, M, 8).

        A row is image, label, instance, x0, y0, x1, y1, difficult. A batch without boxes has one row of -1.
        """
        if self.caffe_order is None:
            raise OptionError("only detection batches have a Caffe label")
        groups, instances = self.caffe_order
        if not len(groups):
            return np.full((1, 1, 1, 8), -1, np.float32)
        columns = (self["box_image"], self["labels"], instances, self["boxes"], self["difficult"])
        rows = np.column_stack(columns).astype(np.float32)
        return rows[None, None, np.lexsort((groups, self["box_image"]))]


def from_labels(labels: dict[str, Array]) -> Batch:
    """Sorts the small tensors as they travel into those that are keys, and the rest."""
    batch = Batch({name: array for name, array in labels.items() if "." not in name})
    if "caffe.groups" in labels:
        batch.caffe_order = labels["caffe.groups"], labels["caffe.instances"]
    fields = {name.partition(".")[2]: array for name, array in labels.items() if name.startswith("plans.")}
    if fields:
        record = [(name, array.dtype, array.shape[1:]) for name, array in fields.items()]
        batch["plans"] = plans = np.empty(len(batch["ids"]), record)
        for name, array in fields.items():
            plans[name] = array
    return batch
