"""Batches as PyTorch tensors. Importing `augfeed` does not import this, or torch."""

import copy
import os
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, Self

import torch
import torch.distributed
import torch.utils.data

from augfeed import forking
from augfeed.adapters import frameworks
from augfeed.adapters.device_loader import in_group, open_loader
from augfeed.adapters.epoch_sampler import EpochSampler
from augfeed.adapters.targets import (
    PLANE_TASKS,
    STRIDE,
    for_hugging_face,
    for_torchvision,
    loader_options,
    samples_in,
    with_plane,
)
from augfeed.batch import Batch
from augfeed.errors import FeedError, OptionError
from augfeed.local import with_feeder
from augfeed.preprocessor import Preprocessor

_EXPLAINED = 16  # batches; a framework may take some ahead of the training step


class FeedDataset(torch.utils.data.IterableDataset[Any]):
    """Yields whole batches, so loop over it directly or give its DataLoader `batch_size=None`.

    Give Lightning the FeedDataset itself. Under Accelerate loop over it directly: it is split already.

    Args:
        address, options: as for `augfeed.Loader`. If torch.distributed is initialised by now, its rank
            and world size stand in for RANK and WORLD_SIZE.
        device: where the tensors go. If the feeder renders on that GPU, they never touch the host.
            Otherwise they go to a GPU as they travel, a batch ahead, and are finished there.
        targets: True yields (images, targets) as torchvision's detectors take them. Images are RGB in 0..1.
            Each target has `boxes` in pixels, `labels`, `difficult`, `iscrowd`, `image_id` (an index into
            `loader.source_ids`), `to_source`, `size`, `filler` and `replaced`, and `masks` and `keypoints` if
            asked for. "hf" yields the keyword arguments of Hugging Face's detectors.
            For semantic labels and depth, True yields (images, labels), and "hf" `pixel_values` and `labels`.
            Those images are RGB, normalised as the recipe says.
        pixel_mask: with "hf", True marks the padding in `pixel_mask`, and counts boxes without it. That is
            only right for a model that heeds the mask, such as DETR.
    """

    def __init__(
        self,
        address: str | Sequence[str],
        *,
        device: torch.device | str | int = "cpu",
        targets: bool | Literal["hf"] = False,
        pixel_mask: bool = False,
        **options: Any,
    ) -> None:
        if pixel_mask and targets != "hf":
            raise OptionError("pixel_mask is for targets='hf'; a plain batch has one whenever it is padded")
        self.device, self.targets, self._pixel_mask = torch.device(device), targets, pixel_mask
        self._follows_group = options.get("world_size") is None
        self._options = self._for_loader(options, "detection")
        self.loader = open_loader(address, self.device, self._options)
        if targets is True and (task := self.loader.task) in PLANE_TASKS:  # only the feeder knew the task
            self.loader.close()
            self._options = self._for_loader(options, task)
            self.loader = open_loader(address, self.device, self._options)
        self._recent = deque[Batch](maxlen=_EXPLAINED)
        # By this name, since Lightning expects one beside a `sampler`.
        self.batch_sampler = EpochSampler(self.loader)
        if targets and self.loader.task not in ("detection", *PLANE_TASKS):
            self.close()
            raise OptionError(
                f"targets={targets!r} is for single pictures, but this is a {self.loader.task} feed"
            )

    @classmethod
    def local(
        cls, dataset: str | os.PathLike[str] | None = None, *, progress: bool = True, **options: Any
    ) -> Self:
        """With a private feeder, as `augfeed.local()`. `device` is where the tensors go, as always."""
        return with_feeder(cls, dataset, options, progress=progress)

    def validation(self, **options: Any) -> Self:
        """As `Loader.validation()`, with the same `targets`, `pixel_mask` and `device`."""
        if own := sorted(options.keys() & {"targets", "pixel_mask", "device"}):
            raise OptionError(
                f"validation() keeps training's {own[0]}; for another, give phase='test' instead"
            )
        other = copy.copy(self)
        other.loader = self.loader.validation(**self._for_loader(options, self.loader.task))
        other._recent = deque(maxlen=_EXPLAINED)
        other.batch_sampler, other._follows_group = EpochSampler(other.loader), False
        return other

    def explain(self, batch: Any, row: int) -> str:
        """As `Loader.explain`, for one of the last 16 batches that this has yielded, or for its targets."""
        if self.targets and self.loader.task in PLANE_TASKS:
            raise OptionError(
                "these targets do not say which samples they are: explain a batch without targets"
            )
        ids, maps, address = samples_in(batch)
        alike = [known for known in reversed(self._recent) if known.has_samples(ids, maps)]
        # Few samples can come alike in several epochs. Then only their memory tells the batches apart.
        same = [known for known in alike if known.labels_on_host["to_source"].ctypes.data == address]
        if not alike:
            raise OptionError(
                f"explain takes one of the last {_EXPLAINED} batches that this FeedDataset gave"
            )
        if not same and len({known.step for known in alike}) > 1:
            raise OptionError("several recent batches have these samples: explain one that was not copied")
        return self.loader.explain((same or alike)[0], row)

    def preprocessor(self) -> Preprocessor:
        """As `Loader.preprocessor`, with the padding that `targets="hf"` adds."""
        prepare = self.loader.preprocessor()
        if self.targets == "hf" and self.loader.task == "detection" and not self._pixel_mask:
            prepare.fields["images"]["pad_to_multiple"] = STRIDE
        return prepare

    def assume_epochs(self, epochs: int | None) -> None:
        """Takes a trainer's count for the option `epochs`, unless that was given.

        If the recipe counts from the run's end, `loader` is then a new one, at the same place.
        """
        if self._options.get("epochs") is not None or not self.loader.changes_with(epochs):
            return
        old, place = self.loader, self.loader.state_dict()
        self.loader = open_loader(old.address, self.device, self._options | {"epochs": epochs})
        self.batch_sampler.loader = self.loader
        self.loader.set_epoch(place["epoch"])
        if place["position"]:
            self.loader.load_state_dict(self.loader.state_dict() | {"position": place["position"]})
        old.close()

    def __iter__(self) -> Iterator[Any]:
        if torch.utils.data.get_worker_info() is not None:
            raise FeedError(f"each DataLoader worker would repeat the same batches: {forking.ADVICE}")
        frameworks.refuse_harmful_wrappers(self)
        if self._follows_group and in_group():
            self._require_group_size()
        for batch in self.batch_sampler.batches():
            self._recent.append(batch.without_arrays())
            if self.targets and self.loader.task in PLANE_TASKS:
                yield with_plane(batch, self.loader.tensor, self.loader.task, self.targets)
            elif self.targets == "hf":
                yield for_hugging_face(batch, self.loader.tensor, masks_padding=self._pixel_mask)
            else:
                yield for_torchvision(batch, self.loader.tensor) if self.targets else self._tensors(batch)

    def __len__(self) -> int:
        return len(self.loader)

    @property
    def sampler(self) -> Self:
        """Lightning tells the epoch to a loader's sampler, also when it resumes at an epoch's end."""
        return self

    @property
    def epoch(self) -> int:
        return self.loader.epoch

    def set_epoch(self, epoch: int) -> None:
        # Accelerate calls this in every process, but may loop in the first alone.
        frameworks.refuse_harmful_wrappers(self)
        if (trainer := frameworks.lightning_trainer()) is not None:
            self.assume_epochs(frameworks.lightning_epochs(trainer))
        self.batch_sampler.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self.loader.state_dict()

    def load_state_dict(self, state_dict: Mapping[str, Any], strict: bool = True) -> None:
        # The state is held against the run that saved it, since a resumed run may be given more epochs.
        if isinstance(state_dict, Mapping) and isinstance(choices := state_dict.get("choices", {}), Mapping):
            self.assume_epochs(choices.get("epochs"))
        self.batch_sampler.restore(state_dict, strict=strict)

    def close(self) -> None:
        self.loader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _for_loader(self, options: dict[str, Any], task: str) -> dict[str, Any]:
        if isinstance(options.get("dtype"), torch.dtype):
            options["dtype"] = str(options["dtype"]).removeprefix("torch.")
        return loader_options(self.targets, options, task) if self.targets else options

    def _require_group_size(self) -> None:
        """Ranks that each took themselves to be alone would all train on the same batches."""
        if (ranks := torch.distributed.get_world_size()) != self.loader.world_size:
            raise OptionError(
                f"this FeedDataset was made with world_size {self.loader.world_size}, but the process group "
                f"has {ranks} ranks: make it after init_process_group(), or give rank and world_size"
            )

    def _tensors(self, batch: Batch) -> dict[str, Any]:
        # Plans are records, which torch has no type for.
        plans = batch.pop("plans", None)
        tensors: dict[str, Any] = {name: self.loader.tensor(array) for name, array in batch.items()}
        if plans is not None:
            tensors["plans"] = {name: self.loader.tensor(plans[name].copy()) for name in plans.dtype.names}
        return tensors
