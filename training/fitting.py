"""The loss, and the steps that lower it."""

from collections.abc import Iterator

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.data import DataLoader, Dataset

from guidance.arrays import Floats
from guidance.vessels.channels import ARTERIES, CENTRE, FLOW, LOG_RADIUS, NAMES, SIDE_PX, TIP, standardised
from training.examples import Example, Library, example
from training.network import UNet, contrast

BATCH = 8
LEARNING_RATE, WEIGHT_DECAY, WARM_UP_STEPS = 2.5e-3, 0.06, 150
MAP_WEIGHTS = torch.tensor([2.5, 7.0, 3.0, 3.0]).repeat_interleave(4)


class Fitting:
    """Muon for the convolutions, which halves the steps that they need, and AdamW for the rest."""

    def __init__(self, seed: int, steps: int) -> None:
        torch.manual_seed(seed)
        self.network = UNet().to(memory_format=torch.channels_last)
        self.network.head.bias.data[: 4 * 4] = self.network.head.bias.data[TIP] = -4
        self._seed, self._steps, self.step = seed, steps, 0
        weights = list(self.network.parameters())
        self._kernels = [weight for weight in weights[1:-2] if weight.ndim == 4]
        self._matrices = [_as_matrix(kernel.data) for kernel in self._kernels]
        others = [weight for weight in weights if not any(weight is kernel for kernel in self._kernels)]
        self._optimisers = [
            torch.optim.Muon(self._matrices, weight_decay=WEIGHT_DECAY, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(others, weight_decay=0, betas=(0.9, 0.99), fused=True),
        ]

    def run(self, library: Library, until_step: int, polishing: bool) -> Iterator[Floats]:
        """Yields each step's losses."""
        self.network.train()
        indices = range(self.step * BATCH, until_step * BATCH)
        for batch in DataLoader(_Examples(library, self._seed, polishing), BATCH, sampler=indices, num_workers=1):
            with torch.autocast("cpu", torch.bfloat16):
                features = self.network.features(contrast(batch.image))
            losses = _losses(features.permute(0, 2, 3, 1), self.network.head, batch)
            self.network.zero_grad()
            losses.sum().backward()
            torch.nn.utils.clip_grad_norm_(self.network.parameters(), 3.0)
            for matrix, kernel in zip(self._matrices, self._kernels, strict=True):
                matrix.grad = _as_matrix(kernel.grad)
            self.step += 1
            share = min(self.step / WARM_UP_STEPS, 1, 1.25 * (1 - self.step / self._steps) + 0.005)
            for optimiser in self._optimisers:
                optimiser.param_groups[0]["lr"] = LEARNING_RATE * share
                optimiser.step()
            yield losses.detach().numpy()

    def probabilities(self, attenuation: Floats) -> Floats:
        """The four maps at the frame's own size: the mean over two magnifications, for labelling real frames."""
        self.network.eval()
        total = np.zeros((*attenuation.shape, 4), np.float32)
        for side_px in (SIDE_PX, SIDE_PX + 64):
            image = standardised(cv2.resize(attenuation, (side_px, side_px), interpolation=cv2.INTER_AREA))
            with torch.no_grad(), torch.autocast("cpu", torch.bfloat16):
                logits = self.network(contrast(torch.from_numpy(image)[None]))
            maps = functional.pixel_shuffle(logits[0, :16].float().sigmoid(), 2)
            total += cv2.resize(maps.permute(1, 2, 0).numpy(), attenuation.shape[::-1]) / 2
        return total.transpose(2, 0, 1)

    def state(self) -> dict:
        optimisers = [optimiser.state_dict() for optimiser in self._optimisers]
        return {"step": self.step, "network": self.network.state_dict(), "optimisers": optimisers}

    def restore(self, state: dict) -> None:
        self.step = state["step"]
        self.network.load_state_dict(state["network"])
        for optimiser, saved in zip(self._optimisers, state["optimisers"], strict=True):
            optimiser.load_state_dict(saved)


class _Examples(Dataset):
    def __init__(self, library: Library, seed: int, polishing: bool) -> None:
        self._library, self._seed, self._polishing = library, seed, polishing

    def __getitem__(self, index: int) -> Example:
        return example(np.random.default_rng([self._seed, index]), self._library, self._polishing)


def _as_matrix(kernel: Tensor) -> Tensor:
    return kernel.permute(0, 2, 3, 1).view(len(kernel), -1)


def _losses(features: Tensor, head: nn.Conv2d, batch: Example) -> Tensor:
    """For the maps, the centreline's overlap, the tip, names, flow and radius. The head runs only where taught."""
    weight, pixels = head.weight.flatten(1), features.flatten(1, 2)
    dense = [*range(16), TIP]
    logits = (weight[dense].bfloat16() @ pixels.mT + head.bias[dense, None].bfloat16()).float()
    maps, tips = logits.split([16, 1], 1)
    targets, weights = batch.maps.flatten(2), batch.weights.view(-1, 2, 1, 4, maps.shape[2])
    entropies = (functional.softplus(maps) - maps * targets).view(-1, 2, 2, 4, maps.shape[2])
    marks = (entropies * weights).mean((0, 4)).flatten() @ MAP_WEIGHTS / 4
    centres = slice(4 * CENTRE, 4 * CENTRE + 4)
    found, true = maps[:, centres].sigmoid() * weights[:, 0, 0], targets[:, centres] * weights[:, 0, 0]
    # By example, so that a few false pixels matter in a frame with no contrast.
    overlap = ((found - true).square().sum((1, 2)) / ((found.square() + true.square()).sum((1, 2)) + 60)).mean()
    tip = functional.binary_cross_entropy_with_logits(tips[:, 0], *batch.tip.flatten(2).unbind(1))

    at = weight @ pixels[torch.arange(len(pixels))[:, None], batch.cells].float().mT + head.bias[:, None]
    name, flow, log_radius, weights = batch.points.transpose(1, 2).split([1, 2, 1, 3], 1)
    scores = at[:, NAMES : NAMES + len(ARTERIES)]
    errors = [
        functional.cross_entropy(scores, name[:, 0].long(), reduction="none") + 2e-4 * scores.square().sum(1),
        (at[:, FLOW : FLOW + 2] - flow).square().sum(1),
        (at[:, LOG_RADIUS] - log_radius[:, 0]).abs(),
    ]
    names, flows, radii = (torch.stack(errors, 1) * weights).mean((0, 2))
    return torch.stack([marks, 0.6 * overlap, 25 * tip, 0.8 * names, 0.5 * flows, 0.6 * radii])
