"""What a Trainer's `compute_metrics` gets of a detector: each picture's outputs and labels, once.

The Trainer gathers tensors that have a row for each sample. A detector's labels are a list of dicts whose
tensors differ in length, which it would cut short or fail on, so they travel as objects.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from accelerate.utils import gather_object, recursively_apply
from transformers.trainer_utils import EvalPrediction, denumpify_detensorize

from augfeed.batch import Array
from augfeed.torch import FeedDataset

Part = dict[str, Any]  # one rank's batch, as the keyword arguments of an EvalPrediction

_PADDING = -100  # the Trainer's own, and as a mask's logit it is the background


class Detections:
    """Those of one evaluation. It does what the Trainer's arguments ask of the Trainer's own loop."""

    def __init__(self, trainer: Any, feed: FeedDataset, *, keeps_all: bool) -> None:
        self._trainer, self._is_split = trainer, feed.loader.world_size > 1
        self._keeps_all = keeps_all or not trainer.args.batch_eval_metrics
        self._parts: list[Part] = []
        self._metrics: dict[str, Any] = {}

    def add(self, inputs: Any, loss: torch.Tensor, outputs: Any, labels: list[Any]) -> None:
        trainer, wanted = self._trainer, self._trainer.args.include_for_metrics
        if trainer.preprocess_logits_for_metrics is not None:
            outputs = trainer.preprocess_logits_for_metrics(outputs, labels)
        values = {"predictions": outputs}
        if "loss" in wanted:
            values["losses"] = loss.repeat(len(labels))
        if "inputs" in wanted:
            values["inputs"] = inputs["pixel_values"]
        rows = [row for row, target in enumerate(labels) if not (target["filler"] or target["replaced"])]
        own = _on_host(values, rows) | {
            "label_ids": _each_tensor(torch.Tensor.cpu, [labels[n] for n in rows])
        }
        parts = _each_tensor(_array, gather_object([own]) if self._is_split else [own])
        if self._keeps_all:
            self._parts += [part for part in parts if part["label_ids"]]
        if trainer.args.batch_eval_metrics and trainer.compute_metrics is not None:
            step = recursively_apply(torch.from_numpy, _joined(parts), test_type=_is_array)
            is_last = trainer.accelerator.gradient_state.end_of_dataloader
            self._metrics = trainer.compute_metrics(EvalPrediction(**step), compute_result=is_last)

    def added_to(self, output: Any, prefix: str) -> Any:
        """The Trainer's EvalLoopOutput, with these predictions and their metrics."""
        trainer = self._trainer
        if self._parts:
            whole = (_joined if trainer.args.eval_do_concat_batches else _listed)(self._parts)
            output = output._replace(predictions=whole["predictions"], label_ids=whole["label_ids"])
            if trainer.compute_metrics is not None and not trainer.args.batch_eval_metrics:
                self._metrics = trainer.compute_metrics(EvalPrediction(**whole))
        for name, value in denumpify_detensorize(self._metrics or {}).items():
            output.metrics[name if name.startswith(f"{prefix}_") else f"{prefix}_{name}"] = value
        return output


def _listed(parts: Sequence[Part]) -> Part:
    return {name: [part[name] for part in parts] for name in parts[0]}


def _joined(parts: Sequence[Part]) -> Part:
    columns = _listed(parts)
    labels = [target for batch in columns.pop("label_ids") for target in batch]
    return {name: _concatenated(batches) for name, batches in columns.items()} | {"label_ids": labels}


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray)


def _on_host(value: Any, rows: list[int]) -> Any:
    return _each_tensor(lambda tensor: (tensor[rows] if tensor.ndim else tensor).cpu(), value)


def _each_tensor(function: Callable[[torch.Tensor], Any], value: Any) -> Any:
    return recursively_apply(function, value)


def _array(tensor: torch.Tensor) -> Array:
    return np.asarray(tensor.float() if tensor.dtype == torch.bfloat16 else tensor)


def _concatenated(batches: Sequence[Any]) -> Any:
    first = batches[0]
    if isinstance(first, Mapping):
        return {name: _concatenated([batch[name] for batch in batches]) for name in first}
    if isinstance(first, tuple | list):
        return type(first)(map(_concatenated, zip(*batches, strict=True)))
    arrays = [np.atleast_1d(batch) for batch in batches]
    largest = np.max([array.shape for array in arrays], axis=0)[1:]
    joined = np.full((sum(map(len, arrays)), *largest), np.array(_PADDING).astype(arrays[0].dtype))
    start = 0
    for array in arrays:
        joined[(slice(start, start := start + len(array)), *map(slice, array.shape[1:]))] = array
    return joined
