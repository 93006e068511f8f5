"""torchvision's SSD, at the paper's size or small enough to train on a CPU. No weights are downloaded."""

from itertools import pairwise

from torch import Tensor, nn
from torchvision.models.detection import ssd300_vgg16
from torchvision.models.detection.anchor_utils import DefaultBoxGenerator
from torchvision.models.detection.ssd import SSD

SMALL_SIDE = 96


def vgg_ssd(classes: int) -> SSD:
    """`classes` counts the background, as `len(loader.classes)` does."""
    return ssd300_vgg16(weights=None, weights_backbone=None, num_classes=classes)


def small_ssd(classes: int) -> SSD:
    """The same heads, matching and loss on a small backbone, for 96 x 96 images."""
    anchors = DefaultBoxGenerator([[2]] * 3, scales=[0.12, 0.28, 0.55, 0.9])
    return SSD(
        _Backbone(),
        anchors,
        (SMALL_SIDE, SMALL_SIDE),
        classes,
        score_thresh=0.02,
        topk_candidates=50,
        detections_per_img=50,
    )


DETECTORS = {"vgg": vgg_ssd, "small": small_ssd}


def _stage(*widths: int) -> nn.Sequential:
    """Convolutions through these widths, of which the first halves the resolution."""
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise(widths):
        convolution = nn.Conv2d(inputs, outputs, 3, stride=1 if layers else 2, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)]
    return nn.Sequential(*layers)


class _Backbone(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(_stage(3, 16), _stage(16, 24, 24))
        self.stages = nn.ModuleList([_stage(24, 48, 48), _stage(48, 64, 64), _stage(64, 64, 64)])
        self.out_channels = [48, 64, 64]

    def forward(self, images: Tensor) -> dict[str, Tensor]:
        features, maps = self.stem(images), {}
        for level, stage in enumerate(self.stages):
            maps[str(level)] = features = stage(features)
        return maps
