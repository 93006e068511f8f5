"""A Loader whose batches go to one of torch's devices by the quickest way. This module needs torch."""

import contextlib
import copy
import logging
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
import torch
import torch.distributed

from augfeed.adapters.staging import Link, StagingBuffers
from augfeed.batch import Array, Batch
from augfeed.errors import FeedError, UnreachableError
from augfeed.loader import Loader
from augfeed.options import whole
from augfeed.stream.assembly import Delivery

log = logging.getLogger("augfeed")

_ASKING_SECONDS = 10


def open_loader(
    address: str | Sequence[str], device: torch.device, options: Mapping[str, Any]
) -> "DeviceLoader":
    """For a GPU it tries CUDA IPC first, unless the options name a transport."""
    if device.type != "cuda":
        return DeviceLoader(address, device=device, **options)
    options = {"gpu": torch.cuda.current_device() if device.index is None else device.index, **options}
    if options.get("transport", "auto") != "auto":
        return DeviceLoader(address, device=device, **options)
    try:
        return DeviceLoader(address, device=device, **{**options, "transport": "cuda"})
    except UnreachableError:
        raise  # the host's transports would wait as long again
    except FeedError as error:
        reason = str(error)
    # An error that has nothing to do with the GPU comes again here, and is then not logged as the reason.
    loader = DeviceLoader(address, device=device, **options)
    # A trainer without CuPy expects nothing else.
    level = logging.WARNING if sys.modules.get("cupy") else logging.INFO
    log.log(level, "batches come through the host: %s", reason)
    return loader


def in_group() -> bool:
    return bool(torch.distributed.is_available() and torch.distributed.is_initialized())


def link_to(device: torch.device) -> Link | None:
    """None for a device that gets its batches as the host has finished them."""
    return Link(device) if device.type == "cuda" else None


class DeviceLoader(Loader):
    """Its ranks are those of torch.distributed, if that is initialised."""

    _idle_epochs: tuple[int | None, ...] = ()  # the lengths of a run that change nothing
    _staging: StagingBuffers | None = None

    def __init__(self, address: str | Sequence[str], *, device: torch.device, **options: Any) -> None:
        self.device, self._link = device, link_to(device)
        super().__init__(address, **options)

    def __iter__(self) -> Iterator[Batch]:
        return self._loop_to(device=False)

    def on_device(self) -> Iterator[Batch]:
        """One epoch, as a plain loop. Pass its batches' values through `tensor`."""
        return self._loop_to(device=True)

    def tensor(self, array: Any) -> torch.Tensor:
        """A batch's value or any NumPy array on the device, for the current stream."""
        if isinstance(array, torch.Tensor):
            return array
        if not isinstance(array, np.ndarray):
            return torch.from_dlpack(array).to(self.device)
        return self._link.send(array) if self._link else torch.from_numpy(array).to(self.device)

    def box_arrays(self) -> dict[str, Array]:
        """All the feed's boxes before augmentation, for a trainer that takes statistics of them."""
        return self._scoring.box_arrays()

    def validation(self, **options: Any) -> Self:
        return super().validation(device=self.device, **options)

    def changes_with(self, epochs: int | None) -> bool:
        """Whether a run of this length may get other samples."""
        if not self._feed.training or self._chosen.epochs == (epochs or 0) or epochs in self._idle_epochs:
            return False
        choices = copy.copy(self._chosen)
        choices.epochs = whole("epochs", epochs, 1) if epochs else 0
        with contextlib.suppress(UnreachableError):  # a new Loader waits for the feeder
            other = self._cluster.replicas[0].derived(self._feed.name, choices, _ASKING_SECONDS)
            if other.fingerprint == self._feed.fingerprint:
                self._idle_epochs += (epochs,)
        return epochs not in self._idle_epochs

    def _loop_to(self, *, device: bool) -> Iterator[Batch]:
        if self._staging:
            self._staging.choose(to_device=device)
        yield from super().__iter__()

    def _through_host(self) -> Delivery:
        self._staging = StagingBuffers(self._link) if self._link else None
        return self._staging or super()._through_host()

    def _ambient_ranks(self) -> Mapping[str, str]:
        if not in_group():
            return super()._ambient_ranks()
        return {
            "RANK": str(torch.distributed.get_rank()),
            "WORLD_SIZE": str(torch.distributed.get_world_size()),
        }
