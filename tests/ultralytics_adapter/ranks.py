"""Ultralytics starts ranks only for GPUs. This trainer has it start two on the CPU, with gloo."""

import json
import os
from pathlib import Path

import torch
from ultralytics.models.yolo.detect import DetectionTrainer


class OnCpu(torch.nn.parallel.DistributedDataParallel):
    def __init__(self, module, device_ids, **options):
        super().__init__(module, **options)


class TwoRankTrainer(DetectionTrainer):
    def __init__(self, *given, **named):
        super().__init__(*given, **named)
        self.world_size, self.ddp = 2, "LOCAL_RANK" not in os.environ
        self.args.workers = 1  # on a CPU they set it to 0

    def _setup_ddp(self):
        torch.distributed.init_process_group("gloo")
        torch.nn.parallel.DistributedDataParallel = OnCpu

    def final_eval(self):
        """Under several ranks, theirs needs CUDA. Each epoch's validation does not."""

    def preprocess_batch(self, batch):
        entry = {"epoch": self.epoch, "files": batch["im_file"], "address": self.train_loader.loader.address}
        entry["workers"] = len(validation_workers(self))
        with Path(self.save_dir, f"rank{os.environ['RANK']}.jsonl").open("a") as log:
            print(json.dumps(entry), file=log)
        return super().preprocess_batch(batch)


def validation_workers(trainer):
    """The running processes of their validation loader that were forked."""
    workers = getattr(trainer.test_loader.iterator, "_workers", ())
    return [each for each in workers if each.is_alive() and each._popen.method == "fork"]
