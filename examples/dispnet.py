"""A small network after DispNetCorr1D, its loss and its score."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from augfeed.torch import FeedDataset


class SmallDispNet(nn.Module):
    """Shared features, their correlation along rows, and an encoder and decoder with skip connections.

    Takes views whose sides are multiples of 8. `reach` is the largest disparity that it correlates.
    """

    def __init__(self, reach: int = 24) -> None:
        super().__init__()
        self.shifts = reach // 2 + 1
        self.features = nn.Sequential(_layer(3, 12, stride=2), nn.Conv2d(12, 12, 3, padding=1))
        self.down_4 = nn.Sequential(_layer(self.shifts + 12, 32, stride=2), _layer(32, 32))
        self.down_8 = nn.Sequential(_layer(32, 48, stride=2), _layer(48, 48))
        self.up_4 = _layer(48 + 32, 24)
        self.predict_8 = nn.Conv2d(48, 1, 3, padding=1)
        self.predict_4 = nn.Conv2d(24, 1, 3, padding=1)

    def forward(self, left: Tensor, right: Tensor) -> list[Tensor]:
        """A coarse and a fine estimate of the left view's disparity, each (N, 1, H, W) in pixels."""
        left_features, right_features = self.features(torch.cat([left, right])).chunk(2)
        at_4 = self.down_4(torch.cat([self._correlate(left_features, right_features), left_features], 1))
        at_8 = self.down_8(at_4)
        refined = self.up_4(torch.cat([functional.interpolate(at_8, scale_factor=2), at_4], 1))
        return [
            functional.interpolate(estimate, left.shape[2:], mode="bilinear") * self.shifts
            for estimate in (self.predict_8(at_8), self.predict_4(refined))
        ]

    def _correlate(self, left: Tensor, right: Tensor) -> Tensor:
        """A point at x in the left view lies at x - disparity in the right one."""
        width = left.shape[3]
        left, right = functional.normalize(left), functional.normalize(right)
        right = functional.pad(right, (self.shifts - 1, 0))
        return torch.stack([(left * right[..., x : x + width]).sum(1) for x in range(self.shifts)], 1)


def disparity_loss(model: nn.Module, batch: dict[str, Tensor]) -> Tensor:
    coarse, fine = (
        _errors(estimate, batch).sum() / batch["valid"].sum().clamp(min=1)
        for estimate in model(batch["left"], batch["right"])
    )
    return 0.3 * coarse + fine


@torch.no_grad()
def end_point_error(model: nn.Module, feed: FeedDataset) -> float:
    """The mean error in pixels, over all pixels of one epoch that have a truth."""
    model.eval()
    error, pixels = 0.0, 0
    for batch in feed:
        error += _errors(model(batch["left"], batch["right"])[-1], batch).sum().item()
        pixels += batch["valid"].sum().item()
    return error / pixels / feed.loader.truth_scale


def _errors(estimate: Tensor, batch: dict[str, Tensor]) -> Tensor:
    # Padding, and pixels of unknown disparity, are not valid.
    return (estimate - batch["disparity"]).abs() * batch["valid"]


def _layer(inputs: int, outputs: int, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, stride, padding=1), nn.LeakyReLU(0.1, inplace=True))
