"""The U-Net (Ronneberger et al., 2015), shaped so that one core runs it in 8-bit integers in about 2 ms."""

import itertools

from torch import Tensor, nn
from torch.nn import functional

from guidance.vessels.channels import CHANNELS, INPUT_STEP, INPUT_ZERO

WIDTHS = (16, 32, 64, 96, 128)  # at a half, a quarter, ... of the input's side
LAST_WIDTH = 32


def contrast(images: Tensor) -> Tensor:
    """What the network takes, from a batch of what `channels.standardised` gives."""
    return (images.permute(0, 3, 1, 2).float() - INPUT_ZERO) * INPUT_STEP


def _convolution(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Sequential:
    padding = (size - stride + 1) // 2
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, padding, bias=False), nn.BatchNorm2d(outputs), nn.ReLU(inplace=True)
    )


class _Residual(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.body = _convolution(width, width)

    def forward(self, features: Tensor) -> Tensor:
        return features + self.body(features)


class UNet(nn.Module):
    """Takes a frame folded into 2×2 blocks, (batch, 4, rows / 2, columns / 2), and gives logits at that size.

    Most weights sit at the coarse levels, where they cost little time and see the whole tree, which naming needs.
    """

    def __init__(self) -> None:
        super().__init__()
        self.down = nn.ModuleList([nn.Sequential(_convolution(4, WIDTHS[0]), _convolution(WIDTHS[0], WIDTHS[0]))])
        self.narrow, self.up = nn.ModuleList(), nn.ModuleList()
        for level, (fine, coarse) in enumerate(itertools.pairwise(WIDTHS)):
            blocks = [_Residual(coarse) for _ in range(2 if level else 1)]
            self.down.append(nn.Sequential(_convolution(fine, coarse, stride=2), *blocks))
            self.narrow.append(nn.Sequential(nn.Conv2d(coarse, fine, 1, bias=False), nn.BatchNorm2d(fine)))
            self.up.append(_convolution(fine, fine if level else LAST_WIDTH))
        self.head = nn.Conv2d(LAST_WIDTH, CHANNELS, 1)

    def forward(self, image: Tensor) -> Tensor:
        return self.head(self.features(image))

    def features(self, features: Tensor) -> Tensor:
        skips = []
        for stage in self.down:
            features = stage(features)
            skips.append(features)
        for skip, narrow, up in reversed(list(zip(skips, self.narrow, self.up, strict=False))):
            features = up(skip + functional.interpolate(narrow(features), scale_factor=2.0))
        return features
