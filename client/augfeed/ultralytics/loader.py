"""A Loader with the members that Ultralytics' trainer uses of its own training loader."""

import functools
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from augfeed.adapters.device_loader import DeviceLoader, open_loader
from augfeed.batch import Array
from augfeed.errors import OptionError
from augfeed.loader import Loader
from augfeed.ultralytics import arguments
from augfeed.ultralytics.batches import centred, for_trainer
from augfeed.ultralytics.planes import label_table
from augfeed.ultralytics.recipes import PLANE_TASKS


class TrainingLoader:
    num_workers = 0  # processes of the trainer's, for its log

    def __init__(
        self, trainer: Any, address: str | Sequence[str], batch_size: int, options: dict[str, Any]
    ) -> None:
        self._trainer, self._address = trainer, address
        args = trainer.args
        self.drop_last = bool(args.compile)  # a short batch would be compiled anew
        self._options = options | {
            "recipe": arguments.recipe_of(args, trainer.data, mixes=True),
            "phase": "train",
            "masks": args.task == "segment",
            "keypoints": args.task == "pose",
            "oriented_boxes": args.task == "obb",
            "batch_size": batch_size,
            "seed": args.seed,
            "shuffle": True,
            "drop_last": self.drop_last,
            "dtype": "uint8",
        }
        self.loader = self._open()
        try:
            if self.loader.task != (args.task if args.task in PLANE_TASKS else "detection"):
                raise OptionError(f"task is {args.task!r}, but the feeder serves {self.loader.task} data")
            is_shared = trainer.connection.address is not None
            self._table = label_table(self.loader, args, trainer.data, is_shared=is_shared)
        except OptionError:
            self.close()
            raise
        samples = arguments.kept_samples(args, self.loader.samples)
        self.batch_size = min(batch_size, max(samples // self.loader.world_size, 1))
        if samples < self.loader.samples:
            self._options["subset"] = f":{samples}"
        if samples < self.loader.samples or self.batch_size < batch_size:
            self._options["batch_size"] = self.batch_size
            self.reset()
        self.dataset, self.sampler = _Dataset(self, bool(args.single_cls)), _Sampler(self)

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        """Nothing happens before the first batch is asked for, since the trainer makes iterators in vain."""
        loader, trainer = self.loader, self._trainer
        # The trainer tells a lone loader no epoch, though it starts late on a resume and may repeat one.
        loader.set_epoch(getattr(trainer, "epoch", trainer.start_epoch))
        for batch in loader.on_device():
            theirs = for_trainer(batch, loader.tensor, self.dataset.im_files, trainer.args, trainer.data)
            if self._table is not None:
                theirs["semantic_mask"] = loader.tensor(self._table)[theirs["semantic_mask"]]
            yield theirs

    def source_planes(self, most: int | None) -> Iterator[Array]:
        """The semantic labels or the depth of so many samples, without augmentation."""
        key, still = self.loader.task, {"train": {"steps": [{"flip": {"p": 0}}]}}
        options: dict[str, Any] = self._options | {
            "recipe": still,
            "batch_size": 1,
            "rank": 0,
            "world_size": 1,
        }
        with Loader(self._address, **options) as loader:
            for batch in itertools.islice(loader, most):
                yield batch[key] if self._table is None else self._table[batch[key]]

    def stop_mixing(self, args: Any) -> None:
        """It takes effect with `reset`."""
        self._options["recipe"] = arguments.recipe_of(args, self._trainer.data, mixes=False)

    def reset(self) -> None:
        old, self.loader = self.loader, self._open()
        old.close()

    def close(self) -> None:
        self.loader.close()

    def _open(self) -> DeviceLoader:
        return open_loader(self._address, self._trainer.device, self._options)


class _Dataset:
    def __init__(self, owner: TrainingLoader, is_single_class: bool) -> None:
        self._owner, self._is_single_class = owner, is_single_class
        # A file that is listed again has a number after its name.
        self.im_files = [re.sub(r"#\d+$", "", name) for name in owner.loader.sample_names]

    def __len__(self) -> int:
        return self._owner.loader.samples

    def close_mosaic(self, hyp: Any) -> None:
        self._owner.stop_mixing(hyp)

    @functools.cached_property
    def labels(self) -> list[dict[str, Any]]:
        """Each picture's classes and boxes, for the plot of labels and for class weights."""
        if self._owner.loader.task in PLANE_TASKS:
            none = {"cls": np.zeros((0, 1), np.float32), "bboxes": np.zeros((0, 4), np.float32)}
            return [{"im_file": name, **none} for name in self.im_files[: len(self)]]
        arrays = self._owner.loader.box_arrays()
        classes = np.zeros_like(arrays["labels"]) if self._is_single_class else arrays["labels"]
        cls, boxes = classes.astype(np.float32)[:, None], centred(arrays["corners"].reshape(-1, 4))
        bounds = [0, *arrays["counts"].cumsum().tolist()]
        sizes, rows = arrays["sizes"].reshape(-1, 2).tolist(), map(slice, bounds, bounds[1:])
        return [
            {"im_file": self.im_files[sample], "shape": tuple(size), "cls": cls[own], "bboxes": boxes[own]}
            for sample, size, own in zip(arrays["samples"].tolist(), sizes, rows, strict=True)
        ]


class _Sampler:
    def __init__(self, owner: TrainingLoader) -> None:
        self._owner = owner

    def __len__(self) -> int:
        """This rank's samples. With several ranks, all batches are full."""
        loader = self._owner.loader
        return loader.samples if loader.world_size == 1 else len(loader) * loader.batch_size

    def set_epoch(self, epoch: int) -> None:
        self._owner.loader.set_epoch(epoch)
