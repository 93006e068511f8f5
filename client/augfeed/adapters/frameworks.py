"""Finds out which training framework is calling a FeedDataset, and refuses the wrappers that spoil batches.

A DataLoader, Accelerate and Lightning tell a dataset nothing about themselves, so we read the call stack.
That happens once a loop, and imports none of them.
"""

import inspect
import math
from collections.abc import Iterator, Mapping
from typing import Any

import torch.utils.data

from augfeed.errors import OptionError

_LIGHTNING = ("lightning.pytorch.trainer.trainer", "pytorch_lightning.trainer.trainer")
_PREPARED = ("DataLoaderDispatcher", "DataLoaderShard", "IterableDatasetShard")


def lightning_trainer() -> Any:
    """The Lightning Trainer whose training loop is calling, or None."""
    trainer = next(_callers(*_LIGHTNING), None)
    return trainer if trainer is not None and trainer.training else None


def lightning_epochs(trainer: Any) -> int | None:
    """The length of the fit, unless it has no end."""
    steps = math.ceil(trainer.num_training_batches / trainer.accumulate_grad_batches)
    ends = (trainer.max_epochs or 0, math.ceil(trainer.max_steps / steps))
    return min((end for end in ends if end > 0), default=None)


def refuse_harmful_wrappers(dataset: object) -> None:
    """A dataset of the user's own between us and the wrapper may regroup samples, and so is let through."""
    for wrapper in _callers("accelerate.data_loader"):
        if type(wrapper).__name__ in _PREPARED and wrapper.dataset is dataset:
            raise OptionError(
                "Accelerate would cut this FeedDataset's batches and split them over processes once more. "
                "Loop over FeedDataset(address, device=accelerator.device) itself, with no DataLoader, and "
                "save its place with accelerator.register_for_checkpointing(). "
                "In place of the Hugging Face Trainer, use augfeed.huggingface.FeedTrainer"
            )
    for fetcher in _callers("torch.utils.data._utils.fetch"):
        # A collate_fn of the user's own may well take the batch out of its list.
        if (
            fetcher.dataset is dataset
            and fetcher.auto_collation
            and fetcher.collate_fn is torch.utils.data.default_collate
        ):
            raise OptionError(
                "a FeedDataset yields whole batches, which this DataLoader would stack along another axis: "
                "give the DataLoader batch_size=None, and the FeedDataset your batch_size"
            )


def trainer_epoch() -> int:
    """That of the Lightning or Hugging Face Trainer whose training loop is calling, or else 0."""
    if (trainer := lightning_trainer()) is not None:
        return int(trainer.current_epoch)
    for trainer in _callers("transformers.trainer"):
        if getattr(trainer, "is_in_train", False) and trainer.model.training:
            return int(trainer.state.epoch or 0)
    return 0


def unread_states(trainer: Any) -> list[Mapping[str, Any]]:
    """The loaders' states in a checkpoint that Lightning takes to be from an epoch's end."""
    return list(getattr(trainer.fit_loop, "_combined_loader_states_to_load", ()))


def _callers(*modules: str) -> Iterator[Any]:
    """The `self` of each method of these modules that is on the call stack, from the innermost."""
    frame = inspect.currentframe()
    while frame is not None:
        # Only these frames' locals are read, as reading keeps them alive, tensors and all.
        if frame.f_globals.get("__name__") in modules and frame.f_code.co_varnames[:1] == ("self",):
            yield frame.f_locals["self"]
        frame = frame.f_back
