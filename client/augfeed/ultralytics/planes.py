"""For the semantic and depth tasks: the numbers of the classes, and the statistics of the labels."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from augfeed.batch import Array
from augfeed.errors import OptionError
from augfeed.loader import Loader
from augfeed.ultralytics.arguments import kept_classes

_IGNORED = 255
_PLOTTED_PICTURES, _PLOTTED_STRIDE = 200, 4

_Trainer: Any = object  # the model's trainer follows among the bases


def label_table(loader: Loader, args: Any, data: Mapping[str, Any], *, is_shared: bool) -> Array | None:
    """The trainer's label for each of a semantic feed's. None if they are the same."""
    # With one class, 0 is the background and 1 that class, whatever their names.
    if args.task != "semantic" or (data["nc"] == 1 and len(loader.classes) <= 2):
        return None
    same = np.arange(_IGNORED + 1, dtype=np.int32)
    table, names = same.copy(), list(data["names"].values())
    if is_shared and loader.classes != names:
        if lacking := [name for name in loader.classes if name not in names]:
            raise OptionError(f"names in the dataset's YAML lacks {lacking[0]!r}, which the feeder serves")
        table[: len(loader.classes)] = [names.index(name) for name in loader.classes]
    if args.classes is not None:
        table[~np.isin(table, kept_classes(args, data) or [])] = _IGNORED
    return None if np.array_equal(table, same) else table


class _SemanticStatistics(_Trainer):
    def get_class_counts(self, max_masks: int | None = None) -> Array:
        """Each class's pixels, for their plot of the labels and their class weights."""
        counts = np.zeros(_IGNORED + 1)
        for plane in self.train_loader.source_planes(max_masks):
            counts += np.bincount(plane.ravel(), minlength=len(counts))
        return counts[: self.data["nc"]].astype(np.float32)


class _DepthStatistics(_Trainer):
    def plot_training_labels(self) -> None:
        """Theirs reads the files through their own dataset."""
        from matplotlib.figure import Figure  # which Ultralytics brings

        planes = self.train_loader.source_planes(_PLOTTED_PICTURES)
        depths = np.concatenate([each[..., ::_PLOTTED_STRIDE, ::_PLOTTED_STRIDE].ravel() for each in planes])
        figure, file = Figure(layout="tight"), self.save_dir / "labels.jpg"
        figure.add_subplot(xlabel="Depth in metres", ylabel="Sampled pixels").hist(depths[depths > 0], 100)
        figure.savefig(file, dpi=200)
        self.on_plot(file)


STATISTICS: dict[str, type] = {"semantic": _SemanticStatistics, "depth": _DepthStatistics}
