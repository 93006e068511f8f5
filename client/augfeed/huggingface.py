"""The Hugging Face Trainer for feeds. This module alone needs transformers and accelerate."""

import logging
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import transformers
from accelerate.data_loader import DataLoaderStateMixin
from accelerate.state import GradientState

from augfeed.adapters.checkpoints import load_missing
from augfeed.adapters.evaluation import Detections
from augfeed.adapters.saved_model import name_classes, remove_image_processor, save_image_processor
from augfeed.errors import MismatchError, OptionError
from augfeed.preprocessor import Preprocessor
from augfeed.torch import FeedDataset

log = logging.getLogger("augfeed")

_STATE_KEY = "augfeed"  # among the `stateful_callbacks` of a checkpoint's trainer_state.json
# A detector's other outputs are large, and their shapes follow those of the pictures.
_SCORED_OUTPUTS = ("loss", "loss_dict", "logits", "pred_boxes", "pred_masks")


def coco_metrics(feed: FeedDataset, processor: Any) -> Callable[[Any], dict[str, float]]:
    """A `compute_metrics` that gives COCO's mAP of a detector's boxes. It needs pycocotools.

    Args:
        feed: the one that is evaluated, with `targets="hf"`.
        processor: the model's image processor, which knows how to read its logits.
    """
    from augfeed.scores import coco_scores

    def compute_metrics(found: Any) -> dict[str, float]:
        outputs, labels, results = found.predictions, found.label_ids, []
        batches = zip(outputs, labels, strict=True) if isinstance(outputs, list) else [(outputs, labels)]
        for batch, targets in batches:
            logits, boxes, *_ = (torch.from_numpy(each) for each in batch if not isinstance(each, Mapping))
            detections = processor.post_process_object_detection(
                SimpleNamespace(logits=logits, pred_boxes=boxes),
                threshold=0,
                target_sizes=[target["size"].tolist() for target in targets],
            )
            results += feed.loader.coco_results(detections, targets)
        return coco_scores(feed.loader, results)

    return compute_metrics


class FeedTrainer(transformers.Trainer):
    """A Trainer that also takes a FeedDataset wherever it takes a dataset.

    The batch size is then the FeedDataset's. A `data_collator` gets one whole batch, and returns the
    model's keyword arguments. Without one, the model gets those keys of the batch that it names.

    With `targets="hf"`, a detector's `compute_metrics` gets a dict of labels for each picture, and of the
    model's outputs the losses, logits, boxes and masks.
    """

    _detections: "Detections | None" = None  # while a detector is evaluated
    _checkpoint = ""  # that is being loaded
    _preprocessor: Preprocessor | None = None  # of the training feed

    def get_train_dataloader(self) -> Any:
        if not isinstance(feed := self.train_dataset, FeedDataset):
            return super().get_train_dataloader()
        self.remove_callback(_KeepPlace)
        self.add_callback(_KeepPlace(feed))
        try:  # now, so that no checkpoint has to wait for the feeder
            self._preprocessor = feed.preprocessor()
        except OptionError as error:
            log.warning("checkpoints get no preprocessor: %s", error)
        return _Batches(feed, self._inputs_maker())

    def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
        if isinstance(dataloader, _Batches):  # `_KeepPlace` has moved the feed, so there is nothing to skip
            return dataloader
        return super().get_resumed_dataloader(dataloader, num_batches)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        feed = self.eval_dataset if eval_dataset is None else eval_dataset
        if isinstance(feed, str):
            feed = self.eval_dataset[feed]
        if not isinstance(feed, FeedDataset):
            return super().get_eval_dataloader(eval_dataset)
        return _EvaluationBatches(feed, self._inputs_maker())

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        if not isinstance(test_dataset, FeedDataset):
            return super().get_test_dataloader(test_dataset)
        return _EvaluationBatches(test_dataset, self._inputs_maker())

    def num_examples(self, dataloader: Any) -> Any:
        if isinstance(dataloader, _Batches):
            return dataloader.feed.loader.samples
        return super().num_examples(dataloader)

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        feed = dataloader.feed if isinstance(dataloader, _Batches) else None
        if feed is not None and feed.loader.world_size == 1:
            self.gather_function = lambda values: values  # each process has all samples itself
        if feed is not None and feed.targets == "hf" and feed.loader.task == "detection":
            self._detections = Detections(self, feed, keeps_all=description == "Prediction")
        try:
            output = super().evaluation_loop(
                dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix
            )
            return self._detections.added_to(output, metric_key_prefix) if self._detections else output
        finally:
            self._detections = None

    def prediction_step(self, model: Any, inputs: Any, *arguments: Any, **options: Any) -> Any:
        loss, logits, labels = super().prediction_step(model, inputs, *arguments, **options)
        if self._detections is None or logits is None or not isinstance(labels, list):
            return loss, logits, labels
        self._detections.add(inputs, loss, logits, labels)
        return loss, None, None

    def compute_loss(self, model: Any, inputs: Any, *arguments: Any, **options: Any) -> Any:
        result = super().compute_loss(model, inputs, *arguments, **options)
        if self._detections and isinstance(result, tuple) and hasattr(result[1], "pred_boxes"):
            return result[0], {name: value for name, value in result[1].items() if name in _SCORED_OUTPUTS}
        return result

    def _save(self, output_dir: str | None = None, state_dict: Any = None) -> None:
        prepare, config = self._preprocessor, getattr(self.model, "config", None)
        if prepare:
            name_classes(config, prepare.classes)
        super()._save(output_dir, state_dict)
        if not (prepare and self.args.should_save):
            return
        prepare.save((folder := Path(output_dir or self.args.output_dir)) / "preprocessor.json")
        # A collator may change the pixels.
        is_plain = (
            self.data_collator is transformers.default_data_collator and self.train_dataset.targets == "hf"
        )
        if not (is_plain and save_image_processor(prepare, getattr(config, "model_type", ""), folder)):
            remove_image_processor(folder)
            if self.processing_class is not None:
                log.warning(
                    "%s: processing_class may differ from the test phase, which preprocessor.json has", folder
                )

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        self._checkpoint = resume_from_checkpoint
        super()._load_from_checkpoint(resume_from_checkpoint, model)

    def _load_best_model(self) -> None:
        self._checkpoint = str(self.state.best_model_checkpoint)
        super()._load_best_model()

    def _issue_warnings_after_load(self, load_result: Any) -> None:
        if load_result.missing_keys:
            load_missing(self.model, self._checkpoint, load_result.missing_keys)
        else:
            super()._issue_warnings_after_load(load_result)

    def _inputs_maker(self) -> Callable[[Any], Any]:
        collator: Callable[[Any], Any] = self.data_collator
        if collator is not transformers.default_data_collator:
            return collator
        # The Trainer's own filter knows the model's arguments, also under PEFT. It takes a list.
        only_used = self._get_collator_with_removed_columns(lambda batches: batches[0])
        return lambda batch: only_used([batch])


class _Batches:
    """What the Trainer needs of a DataLoader."""

    def __init__(self, feed: FeedDataset, make_inputs: Callable[[Any], Any]) -> None:
        self.feed, self._make_inputs = feed, make_inputs

    def __len__(self) -> int:
        return len(self.feed)

    def __iter__(self) -> Iterator[Any]:
        return map(self._make_inputs, self.feed)

    def set_epoch(self, epoch: int) -> None:
        self.feed.set_epoch(epoch)


class _EvaluationBatches(_Batches, DataLoaderStateMixin):
    """Tells Accelerate which batch is the last, and how much of it is not filler, for it to gather."""

    def __iter__(self) -> Iterator[Any]:
        loader = self.feed.loader
        self.set_epoch(0)  # so that scores compare, also on a feed that augments
        self.gradient_state = GradientState()
        self.begin()
        # Accelerate cuts every tensor to `remainder` rows, boxes too. One rank has no filler to cut.
        if loader.world_size > 1 and not loader.drop_last:
            self.remainder = loader.samples % (loader.batch_size * loader.world_size)
        try:
            for number, inputs in enumerate(super().__iter__(), 1):
                self.end_of_dataloader = number == len(self)
                yield inputs
        finally:
            self.end()


class _KeepPlace(transformers.TrainerCallback):
    """Puts the feed's state into checkpoints, and moves the feed to where the Trainer resumes."""

    def __init__(self, feed: FeedDataset) -> None:
        self._feed = feed

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        state.stateful_callbacks[_STATE_KEY] = self._feed.state_dict()

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        if state.global_step > 0 and not args.ignore_data_skip:
            self._resume(args, state)
        self._feed.assume_epochs(state.num_train_epochs)

    def _resume(self, args: Any, state: Any) -> None:
        loader, accumulated = self._feed.loader, args.gradient_accumulation_steps
        epoch, steps = divmod(state.global_step, -(-len(loader) // accumulated))
        position = steps * accumulated * loader.batch_size * loader.world_size
        # A checkpoint that another Trainer wrote has no state, and the count of steps is all there is.
        counted = loader.state_dict() | {"epoch": epoch, "position": position}
        saved = state.stateful_callbacks.get(_STATE_KEY, counted)
        self._feed.load_state_dict(saved)
        if (saved["epoch"], saved["position"]) != (epoch, position):
            raise MismatchError(
                f"the checkpoint is at sample {saved['position']} of epoch {saved['epoch']}, but the Trainer "
                f"would go on at sample {position} of epoch {epoch}: keep the number of samples in a step as "
                "it was, or set ignore_data_skip=True to start that epoch anew"
            )
