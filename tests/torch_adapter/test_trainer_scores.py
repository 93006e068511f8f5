"""FeedTrainer's mAP is that of a plain loop. As a program, this is one of two processes that evaluate."""

import json
import sys
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
import torch
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from augfeed.huggingface import FeedTrainer, coco_metrics
from augfeed.torch import FeedDataset
from tests.torch_adapter import scored
from tests.torch_adapter.helpers import run_two_processes, tiny_detector
from tests.torch_adapter.jobs import arguments

PICTURES = scored.COUNTS["valid"]
FEEDS = {
    "rt_detr": {"recipe": "rtdetr"},
    "detr": {"recipe": "detr", "pixel_mask": True},
    "yolos": {"recipe": "detr"},
}


def training(address, kind, **options):
    options = {"override": {"size": 96}, "batch_size": 4, "background": False, **FEEDS[kind], **options}
    return FeedDataset(address, feed="coco", targets="hf", **options)


def fitted(kind, models):
    model, processor = tiny_detector(kind, 2)
    model.load_state_dict(torch.load(models / f"{kind}.pt"))
    return model.eval(), processor


def by_trainer(address, kind, models, folder, feed_options=None, **options):
    """The mAP, and each picture's number and classes as `compute_metrics` got them."""
    (model, processor), seen = fitted(kind, models), []
    settings = arguments(folder, **options)
    with training(address, kind) as train, train.validation(batch_size=4, **feed_options or {}) as feed:

        def compute_metrics(found):
            labels = found.label_ids if settings.eval_do_concat_batches else chain(*found.label_ids)
            seen.extend([target["image_id"].item(), target["class_labels"].tolist()] for target in labels)
            return coco_metrics(feed, processor)(found)

        return [
            FeedTrainer(model, settings, compute_metrics=compute_metrics).evaluate(feed)["eval_map"],
            seen,
        ]


@torch.no_grad()
def by_plain_loop(feeder, kind, models):
    """Against the dataset's own file."""
    (model, processor), results = fitted(kind, models), []
    with training(feeder.address, kind) as train, train.validation(batch_size=4) as feed:
        for batch in feed:
            sizes = [target["size"].tolist() for target in batch["labels"]]
            found = processor.post_process_object_detection(model(**batch), 0, sizes)
            results += feed.loader.coco_results(found, batch)
    truth = COCO(feeder.root / "coco/valid/_annotations.coco.json")
    scorer = COCOeval(truth, truth.loadRes(results), "bbox")
    scorer.evaluate()
    scorer.accumulate()
    scorer.summarize()
    assert 0.02 < scorer.stats[0] < 0.9, kind
    labels = [[number, [each[0] for each in scored.objects(number)]] for number in range(PICTURES)]
    return [pytest.approx(scorer.stats[0], rel=1e-6), labels]


@pytest.fixture(scope="module")
def models(scored_feeder, tmp_path_factory):
    """A few steps on some validation pictures give each a score that is neither 0 nor 1."""
    folder = tmp_path_factory.mktemp("models")
    for kind in FEEDS:
        with training(scored_feeder.address, kind) as train, train.validation(batch_size=4) as feed:
            model, batch = tiny_detector(kind, 2)[0].eval(), next(iter(feed))
        optimizer = torch.optim.Adam(model.parameters(), 1e-3)
        for _ in range(30):
            optimizer.zero_grad()
            model(**batch).loss.backward()
            optimizer.step()
        torch.save(model.state_dict(), folder / f"{kind}.pt")
    return folder


@pytest.fixture(scope="module")
def expected(scored_feeder, models):
    return {kind: by_plain_loop(scored_feeder, kind, models) for kind in FEEDS}


@pytest.mark.parametrize("kind", FEEDS)
@pytest.mark.parametrize("concatenates", [True, False])
def test_one_process(scored_feeder, models, expected, tmp_path, kind, concatenates):
    found = by_trainer(scored_feeder.address, kind, models, tmp_path, eval_do_concat_batches=concatenates)
    assert found == expected[kind]


def test_two_processes(scored_feeder, models, expected, tmp_path):
    run_two_processes(__name__, scored_feeder.address, models, tmp_path)
    for rank in range(2):
        report = json.loads((tmp_path / f"{rank}.json").read_text())
        assert report == {kind: [expected[kind]] * 2 for kind in FEEDS}


def test_metrics_by_batch_and_predictions_get_each_picture(scored_feeder, tmp_path):
    calls = []

    def compute_metrics(found, compute_result):
        calls.append((len(found.label_ids), len(found.predictions), len(found.losses), compute_result))
        return {"calls": len(calls)}

    settings = arguments(tmp_path, batch_eval_metrics=True, include_for_metrics=["loss"])
    trainer = FeedTrainer(
        tiny_detector("detr", 2)[0],
        settings,
        compute_metrics=compute_metrics,
        preprocess_logits_for_metrics=lambda outputs, _: outputs[2],
    )
    with training(scored_feeder.address, "detr") as train, train.validation(batch_size=8) as feed:
        output = trainer.predict(feed)
    assert calls == [(8, 8, 8, False), (7, 7, 7, True)]
    assert (output.predictions.shape, output.metrics["test_calls"]) == ((PICTURES, 8, 4), 2)


def test_rt_detr_trains_under_detrs_recipe(scored_feeder, tmp_path):
    """Its pictures have sides that are no multiples of the model's stride."""
    with training(scored_feeder.address, "rt_detr", recipe="detr", override={"size": 120}) as feed:
        settings = arguments(tmp_path, max_steps=2, save_strategy="no")
        trainer = FeedTrainer(tiny_detector("rt_detr", 2)[0], settings, train_dataset=feed)
        assert 0 < trainer.train().training_loss < np.inf


@pytest.mark.parametrize("kind", FEEDS)
def test_a_resumed_detector_gets_its_weights_back(scored_feeder, tmp_path, kind):
    def train(resume=None):
        model = tiny_detector(kind, 2)[0]
        with training(scored_feeder.address, kind, override={"size": 128}) as feed:
            settings = arguments(tmp_path, max_steps=2, learning_rate=1e-3)
            FeedTrainer(model, settings, train_dataset=feed).train(resume)
        return model.state_dict()

    torch.testing.assert_close(train(), train(str(tmp_path / "checkpoint-1")), rtol=0, atol=1e-6)


def main(address, models, folder):
    rank, report = arguments(folder).process_index, {}
    for kind in FEEDS:  # with the pictures split over the processes, and with all of them in each
        splits = ({"rank": rank, "world_size": 2}, {"rank": 0, "world_size": 1})
        report[kind] = [by_trainer(address, kind, models, folder, split) for split in splits]
    (folder / f"{rank}.json").write_text(json.dumps(report))
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], *map(Path, sys.argv[2:]))
