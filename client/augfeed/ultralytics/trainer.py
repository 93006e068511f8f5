"""The methods that take the place of those of the model's trainer."""

import importlib.util
import inspect
import logging
import os
import re
from collections.abc import Sequence
from typing import Any

import torch.distributed

from augfeed.private_feeder import PrivateFeeder
from augfeed.ultralytics import arguments
from augfeed.ultralytics.connection import Connection, await_start
from augfeed.ultralytics.loader import TrainingLoader
from augfeed.ultralytics.planes import STATISTICS

log = logging.getLogger("augfeed")

_Trainer: Any = object  # the model's trainer follows among the bases, which is not known before the call


class _ProblemsOnce(logging.Filter):
    """The feeder logs the dataset's problems, and so does each of the Loaders that a run opens."""

    def __init__(self, task: str) -> None:
        self._said: set[str] = set()
        # The feeder speaks for a job that takes only upright boxes, and these tasks take the corners.
        self._untrue = "rotated-box" if task in ("obb", "segment") else None

    def filter(self, record: logging.LogRecord) -> bool:
        problem = re.search(r"([\w-]+) \((repaired|guessed|noted|dropped), .*", record.getMessage())
        if not problem:
            return True
        is_new = problem[0] not in self._said and problem[1] != self._untrue
        self._said.add(problem[0])
        return is_new


class _FeederMethods(_Trainer):
    connection: Connection
    _feeder: PrivateFeeder | None = None  # in the first of each machine's ranks
    _private_address: str | None = None

    def __init__(self, *given: Any, **named: Any) -> None:
        super().__init__(*given, **named)
        self._loaders: list[TrainingLoader] = []
        root = next(each for each in type(self).__mro__ if each.__name__ == "BaseTrainer")
        defaults = vars(inspect.signature(root).parameters["cfg"].default)
        arguments.check(self.args, defaults, self.data, is_shared=self.connection.address is not None)

    def train(self) -> Any:
        log.addFilter(once := _ProblemsOnce(self.args.task))
        try:
            return super().train()
        finally:
            log.removeFilter(once)
            self.close_feeder()

    def close_feeder(self) -> None:
        for loader in self._loaders:
            loader.close()
        if self._feeder:
            self._feeder.leave(self)
        self._feeder = self._private_address = None

    def get_dataloader(
        self, dataset_path: Any, batch_size: int = 16, rank: int = 0, mode: str = "train"
    ) -> Any:
        """`rank` counts within this machine. It is -1 for a loader that has the whole dataset to itself."""
        if mode != "train":
            return super().get_dataloader(dataset_path, batch_size, rank, mode)
        in_group = rank != -1 and torch.distributed.is_available() and torch.distributed.is_initialized()
        own, ranks = (
            (torch.distributed.get_rank(), torch.distributed.get_world_size()) if in_group else (0, 1)
        )
        if own == 0 and not self._loaders:
            self._mention_extras()
        options = self.connection.loader_options(self.args, self.data) | {"rank": own, "world_size": ranks}
        address = self.feeder_address(rank if in_group else None)
        self._loaders.append(TrainingLoader(self, address, batch_size, options))
        return self._loaders[-1]

    def feeder_address(self, local_rank: int | None) -> str | Sequence[str]:
        """Each machine's first rank starts the feeder, whether Ultralytics or the user ran torchrun."""
        if self.connection.address is not None:
            return self.connection.address
        if not (self._private_address or local_rank):
            ranks = int(os.environ.get("LOCAL_WORLD_SIZE", "1"))
            options = self.connection.feeder_options(self.args, self.data, ranks)
            self._feeder = PrivateFeeder(options, self, self.connection.feeder_variables(self.device))
            self._private_address = await_start(self._feeder, progress=bool(self.args.verbose))
        if local_rank is not None:
            addresses: list[Any] = [None] * torch.distributed.get_world_size()
            torch.distributed.all_gather_object(addresses, self._private_address)
            self._private_address = (
                self._private_address or addresses[torch.distributed.get_rank() - local_rank]
            )
        assert self._private_address
        return self._private_address

    def _mention_extras(self) -> None:
        if getattr(self.args, "augmentations", None) is None and importlib.util.find_spec("albumentations"):
            log.warning(
                "augfeed leaves out the blur, median, grey and CLAHE that Ultralytics gives 1% of the "
                "pictures each when Albumentations is installed"
            )


def with_feeder(base: type, connection: Connection, task: str) -> type:
    """Ultralytics pickles this class for its ranks, and attaches its loggers only to one named "…Trainer"."""
    statistics = [STATISTICS[task]] if task in STATISTICS else []
    return type("FeedTrainer", (_FeederMethods, *statistics, base), {"connection": connection})
