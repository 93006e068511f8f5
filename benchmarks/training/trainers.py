"""A model that trains on one source's batches, as a contender. PyTorch is imported only in its process."""

import contextlib
import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from benchmarks.timing import Stream
from benchmarks.training.sources import Needs, Source

MODELS = {"resnet50": "ResNet-50", "ssd": "SSD300 with VGG-16"}
_CLASSES = 21


@dataclass(frozen=True)
class Training:
    model: str
    source: Source
    batch_size: int
    device: str
    untimed_steps: int = 0  # before each turn, to use up what the source has made ahead

    @contextlib.contextmanager
    def __call__(self) -> Iterator[Stream]:
        import torch

        torch.set_num_threads(1)
        on_gpu = self.device == "cuda"
        # The source comes first, so that a DataLoader's workers are forked from a small process.
        with self.source(Needs(self.batch_size, self.device, self.model == "ssd")) as supply:
            step = _stepper(self.model, self.device)
            yield Stream(
                itertools.starmap(step, supply.batches),
                self.untimed_steps,
                supply.helpers,
                settle=torch.cuda.synchronize if on_gpu else lambda: None,
                pause=torch.cuda.empty_cache,
            )


def _stepper(model: str, device: str) -> Callable[[Any, Any], int]:
    """In bfloat16 and channels last. cuDNN does not search for kernels, so every process gets the same."""
    import torch
    from torchvision import models

    layout = torch.channels_last
    if model == "ssd":
        plain = {"weights_backbone": None, "image_mean": [0, 0, 0], "image_std": [1, 1, 1]}
        network = models.detection.ssd300_vgg16(num_classes=_CLASSES, **plain)
    else:
        network = models.resnet50()
    network.to(device, memory_format=layout).train()
    # The rate is small enough that random weights stay finite.
    optimizer = torch.optim.SGD(network.parameters(), 1e-6, momentum=0.9)

    def loss(images: Any, targets: Any) -> Any:
        if model == "ssd":
            return sum(network(list(images), targets).values())
        scores = network(images.contiguous(memory_format=layout))
        return torch.nn.functional.cross_entropy(scores, torch.arange(len(scores), device=device) % _CLASSES)

    def step(images: Any, targets: Any) -> int:
        with torch.autocast(device, torch.bfloat16, enabled=device == "cuda"):
            value = loss(images, targets)
        value.backward()
        optimizer.step()
        optimizer.zero_grad()
        return len(images)

    return step
