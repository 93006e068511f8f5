"""What the tests of all frameworks share: a tiny model, and the samples that it should see."""

import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path

import torch
import transformers

from augfeed import Loader
from tests.feeders import take
from tests.harness import sample_digests

BATCH, STEPS = 8, 5  # an epoch of the feed "ssd" has 5 batches, and the last is short


def digest(batch):
    """Covers each sample's pixels and boxes, so it tells epochs apart and shows a tensor that was cut."""
    return sample_digests({name: tensor.numpy() for name, tensor in batch.items()})


def plain(address, batches, feed="ssd", **options):
    """The digests of what an uninterrupted Loader gives, batch by batch."""
    with Loader(address, feed=feed, **{"batch_size": BATCH, **options}) as loader:
        return [sample_digests(batch) for batch in take(loader, batches)]


@contextlib.contextmanager
def master_address():
    """A host and a port that torch can listen on, but that nobody is given as a free one while it starts."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, True)
        holder.bind(("127.0.0.1", 0))
        yield tuple(map(str, holder.getsockname()))


def run_two_processes(module, *arguments):
    command, processes = [sys.executable, "-m", module, *arguments], []
    with master_address() as (host, port), contextlib.ExitStack() as stack:
        env = os.environ | {"MASTER_ADDR": host, "MASTER_PORT": port}
        env |= {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2"}
        for rank in "01":
            own = env | {"RANK": rank, "LOCAL_RANK": rank, "OMP_NUM_THREADS": "1"}
            processes.append(
                stack.enter_context(subprocess.Popen(command, env=own, cwd=Path(__file__).parents[2]))
            )
            stack.callback(processes[-1].kill)
        assert [process.wait(600) for process in processes] == [0, 0]


class Tiny(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(()))

    def forward(self, images, ids):
        return {"loss": (self.weight * images.mean() / 255 - 1) ** 2, "logits": ids.float()}


def tiny_detr(labels):
    backbone = transformers.ResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_indices=[1, 2, 3, 4]
    )
    sizes = {"encoder_layers": 1, "decoder_layers": 1, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
    return transformers.DetrConfig(
        backbone_config=backbone, d_model=128, num_queries=8, num_labels=labels, **sizes
    )


def tiny_detector(kind, labels):
    """A model with the same random weights each time, and its processor."""
    torch.manual_seed(0)
    if kind == "detr":
        return transformers.DetrForObjectDetection(tiny_detr(labels)), transformers.DetrImageProcessor()
    if kind == "yolos":
        sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
        config = transformers.YolosConfig(
            image_size=[64, 64], num_detection_tokens=8, num_labels=labels, initializer_range=0.1, **sizes
        )
        return transformers.YolosForObjectDetection(config), transformers.YolosImageProcessor()
    backbone = transformers.RTDetrResNetConfig(
        embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, layer_type="basic", out_indices=[2, 3, 4]
    )
    sizes = {"encoder_hidden_dim": 32, "d_model": 32, "encoder_ffn_dim": 16, "decoder_ffn_dim": 16}
    channels = {"encoder_in_channels": [8] * 3, "decoder_in_channels": [32] * 3}
    config = transformers.RTDetrConfig(
        backbone_config=backbone, decoder_layers=2, num_queries=8, num_labels=labels, **sizes, **channels
    )
    model = transformers.RTDetrForObjectDetection(config)
    anchors = model.model.generate_anchors

    def near_the_centre(*arguments, **options):
        """Where the other two models' first guesses lie."""
        logits, valid = anchors(*arguments, **options)
        return logits * 0.03, valid

    model.model.generate_anchors = near_the_centre
    return model, transformers.RTDetrImageProcessor()
