"""Decides where each loop over a FeedDataset starts and ends."""

import itertools
import logging
from collections.abc import Iterator, Mapping
from typing import Any

from augfeed.adapters import frameworks
from augfeed.adapters.device_loader import DeviceLoader
from augfeed.batch import Batch

log = logging.getLogger("augfeed")


class EpochSampler:
    """Passes the trainer's epoch on to the Loader, except in a Lightning fit that restored the feed.

    Lightning's count goes wrong on a resume with `max_steps`: it takes the epoch that `max_steps` cut short
    as done, and ends the first new one after a batch or none. Following that count would leave samples out,
    so a restored feed goes on from its own place, whatever Lightning calls the epoch.
    """

    def __init__(self, loader: DeviceLoader) -> None:
        self.batch_size = loader.batch_size  # Lightning reads it for DeepSpeed
        self.loader = loader
        self._restored = False
        self._told: int | None = None  # the trainer's last epoch, since any restoring
        self._most_batches: int | None = None  # of the next loop

    def restore(self, state: Mapping[str, Any], *, strict: bool) -> None:
        self.loader.load_state_dict(state, strict)
        self._restored, self._told = True, None

    def set_epoch(self, epoch: int) -> None:
        if self._told is not None and epoch not in (self._told, self._told + 1):
            self._restored = False  # this is another fit
        trainer = frameworks.lightning_trainer()
        if trainer is not None and self._restored:
            self._go_on(trainer.num_training_batches)
        else:
            if trainer is not None and self._told is None:
                self._report_skipped(trainer, epoch)
            self.loader.set_epoch(epoch)
        self._told = epoch

    def batches(self) -> Iterator[Batch]:
        is_untold = self.loader.epoch == 0 and self._told is None and not self._restored
        if is_untold and (epoch := frameworks.trainer_epoch()):
            self.loader.set_epoch(epoch)
            log.warning(
                "a DataLoader hides the feed's state, so it goes on at the start of the trainer's epoch %d. "
                "To resume at the next sample, give Lightning or FeedTrainer the FeedDataset itself",
                epoch,
            )
        most, self._most_batches = self._most_batches, None
        return itertools.islice(self.loader.on_device(), most)

    def _report_skipped(self, trainer: Any, epoch: int) -> None:
        """Lightning counts an epoch that was stopped early as done, and has no room for its rest later."""
        loader = self.loader
        step = loader.batch_size * loader.world_size
        end = min(loader.samples, min(trainer.num_training_batches, len(loader)) * step)
        for saved in frameworks.unread_states(trainer):
            is_ours = saved.get("fingerprint") == loader.state_dict()["fingerprint"]
            if is_ours and saved["epoch"] < epoch and saved["position"] < end:
                log.warning(
                    "the checkpoint was saved within epoch %d, but Lightning goes on with the next, so "
                    "%d samples are skipped. To keep them, save with every_n_train_steps",
                    saved["epoch"],
                    end - saved["position"],
                )

    def _go_on(self, epoch_batches: int) -> None:
        """Makes the next loop start after the last batch that the trainer had."""
        loader = self.loader
        place = loader.state_dict()
        if epoch_batches < len(loader):  # by `limit_train_batches`, which leaves out each epoch's rest
            had = place["position"] // (loader.batch_size * loader.world_size)
            if had >= epoch_batches:
                place, had = place | {"epoch": place["epoch"] + 1, "position": 0}, 0
            self._most_batches = epoch_batches - had
        loader.load_state_dict(place)
