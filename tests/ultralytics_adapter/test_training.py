"""The real trainer, from its start to its result."""

import contextlib
import json
import os
import re
import signal
import sys
from collections import defaultdict
from pathlib import Path

import psutil
import pytest
import torch
from ultralytics import YOLO
from ultralytics.utils.metrics import DetMetrics

from augfeed.ultralytics import train
from augfeed.ultralytics.loader import TrainingLoader
from examples import train_yolo
from tests.docs.snippets import PAGES, blocks, is_for_ultralytics
from tests.harness import FeederProcess
from tests.ultralytics_adapter.helpers import IDENTITY, SMALL, StopError
from tests.ultralytics_adapter.ranks import TwoRankTrainer, validation_workers


def watched(model):
    """Fills the result with each epoch's batches, as the model gets them."""
    seen = defaultdict(list)

    def watch(trainer):
        def preprocess(batch, original=trainer.preprocess_batch):
            seen[trainer.epoch].append(dict(batch))
            return original(batch)

        trainer.preprocess_batch = preprocess

    model.add_callback("on_train_start", watch)
    return seen


def objects(batches):
    return sum(len(batch["cls"]) for batch in batches)


def labelled(data):
    return sum(len(file.read_text().splitlines()) for file in data.parent.glob("labels/train/*.txt"))


def feeders():
    found = []
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.NoSuchProcess):  # their validation's workers may end at any time
            if "private" in child.cmdline():
                found.append(child)
    return found


def test_one_process_with_forked_validation_then_a_resume(shapes, tmp_path):
    data, model, workers = shapes("detect"), YOLO("yolov8n.yaml"), []
    seen = watched(model)
    # On a CPU they set it to 0.
    model.add_callback("on_pretrain_routine_start", lambda trainer: setattr(trainer.args, "workers", 1))
    model.add_callback("on_fit_epoch_end", lambda trainer: workers.extend(validation_workers(trainer)))
    model.add_callback(
        "on_model_save", lambda own: (tmp_path / f"{own.epoch}.pt").write_bytes(own.last.read_bytes())
    )
    arguments = IDENTITY | SMALL | {"epochs": 3, "close_mosaic": 2, "mosaic": 1.0, "cls_pw": 1.0}
    result = train(model, data=str(data), **arguments | {"val": True, "plots": True, "multi_scale": 0.25})
    assert isinstance(result, DetMetrics)
    assert result is model.metrics
    assert workers
    assert not feeders()
    for epoch in range(3):
        assert [len(batch["img"]) for batch in seen[epoch]] == [8, 8, 5]
        assert {batch["img"].dtype for batch in seen[epoch]} == {torch.uint8}
    assert objects(seen[0]) > objects(seen[1]) == objects(seen[2]) == labelled(data)
    assert seen[1][0]["im_file"] != seen[2][0]["im_file"]
    written = {file.name for file in model.trainer.save_dir.iterdir()}
    assert {"labels.jpg", "train_batch0.jpg", "results.csv", "results.png"} <= written
    # Their loggers attach themselves along with this callback.
    assert any("platform" in each.__module__ for each in model.trainer.callbacks["on_train_end"])

    resumed = YOLO(tmp_path / "1.pt")
    again = watched(resumed)
    train(resumed, resume=True, plots=False)
    assert list(again) == [2]
    for ours, before in zip(again[2], seen[2], strict=True):
        assert torch.equal(ours["img"], before["img"])


def test_out_of_memory_halves_the_batch_and_a_time_limit_ends_the_mosaics(shapes):
    model, failures = YOLO("yolov8n-seg.yaml"), [torch.OutOfMemoryError("CUDA out of memory")]
    seen = watched(model)

    def fail_once(*_):
        if failures:
            raise failures.pop()

    def close_now(trainer):
        if trainer.epoch:
            assert trainer.epochs > 9  # as many as they now expect in that time
            trainer.args.close_mosaic = trainer.epochs - 1

    def stop(trainer):
        if trainer.epoch:
            raise StopError

    model.add_callback("on_train_start", lambda trainer: trainer.model.register_forward_pre_hook(fail_once))
    model.add_callback("on_train_batch_end", lambda trainer: trainer.model._forward_pre_hooks.clear())
    model.add_callback("on_train_epoch_start", close_now)
    model.add_callback("on_train_epoch_end", stop)
    arguments = (
        IDENTITY | SMALL | {"mosaic": 1.0, "epochs": 9, "close_mosaic": 1, "time": 99.0, "save": False}
    )
    with pytest.raises(StopError):
        train(model, data=str(shapes("segment")), **arguments | {"batch": 14})
    assert [len(batch["img"]) for batch in seen[0]] == [14, 7, 7, 7]
    assert objects(seen[0][1:]) > objects(seen[1]) == labelled(shapes("segment"))
    assert not feeders()


def test_ctrl_c_leaves_no_feeder(shapes):
    model = YOLO("yolov8n.yaml")
    model.add_callback("on_train_batch_end", lambda _: feeders() and signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        train(model, data=str(shapes("detect")), **SMALL)
    assert not feeders()


def test_two_ranks_share_one_feeder_and_split_each_epoch(shapes, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    model = YOLO("yolov8n.yaml")
    arguments = SMALL | {"epochs": 2, "close_mosaic": 1, "val": True, "fraction": 8}
    arguments["batch"] = 4  # each rank's validation forks only for over one batch
    train(model, data=str(shapes("detect")), trainer=TwoRankTrainer, **arguments)
    logs = [(model.trainer.save_dir / f"rank{rank}.jsonl").read_text().splitlines() for rank in (0, 1)]
    entries = [json.loads(line) for lines in logs for line in lines]
    assert [*map(len, logs)] == [4, 4]
    assert all(entry["workers"] for entry in entries if entry["epoch"])  # the first validation forks them
    first, second = ([f for each in entries if each["epoch"] == n for f in each["files"]] for n in (0, 1))
    assert first != second
    assert sorted(Path(file).stem for file in first) == [f"{number:05}" for number in range(8)]
    assert sorted(first) == sorted(second)
    (address,) = {entry["address"] for entry in entries}
    assert not os.path.lexists(address.removeprefix("unix:"))
    assert len((model.trainer.save_dir / "results.csv").read_text().splitlines()) == 3


def test_the_example_trains_a_pose_model(shapes, monkeypatch, capsys):
    arguments = [
        "--model",
        "yolo26n-pose.yaml",
        "--epochs",
        "1",
        "--imgsz",
        "64",
        "--project",
        SMALL["project"],
    ]
    monkeypatch.setattr(sys, "argv", ["train_yolo", str(shapes("pose")), *arguments])
    train_yolo.main()
    assert "metrics/mAP50-95(P)" in capsys.readouterr().out


def test_the_manuals_snippets_train(shapes):
    """They get a small set, a CPU, and random weights in place of a download."""
    codes = [code for page in PAGES for code in blocks(page, "python") if is_for_ultralytics(code)]
    assert len(codes) >= 2
    with FeederProcess(shapes("detect"), "--recipe", "yolo", "--option", "max_side=640") as feeder:
        for code in codes:
            code = re.sub(r"(yolo\d+)\w\.pt", r"\1n.yaml", code).replace("localhost:50051", feeder.address)
            code = re.sub(r", (epochs=\d+|device=\[.*?\])", "", code)
            code = code.replace('data="coco.yaml"', "data=DATA, **SMALL")
            models = []

            def kept(name, models=models):
                models.append(YOLO(name))
                return models[-1]

            names = {"DATA": str(shapes("detect")), "SMALL": SMALL, "YOLO": kept, "train": train}
            exec(code.replace("from ultralytics import YOLO", ""), names)
            assert isinstance(models[0].trainer.train_loader, TrainingLoader)
            assert isinstance(models[0].metrics, DetMetrics)
