"""What each pixel of a frame is: by the network that ships with the product, or by the caller's own map."""

from dataclasses import dataclass
from functools import cache, cached_property
from importlib.resources import files

import cv2
import numpy as np
import onnxruntime
from scipy.special import expit
from skimage.morphology import skeletonize

from guidance.arrays import Floats, Pixels
from guidance.compiled import kernel
from guidance.vessels import channels
from guidance.vessels.channels import (
    CATHETER,
    CENTRE,
    CHANNELS,
    LOG_RADIUS,
    LOGIT_STEP,
    LUMEN,
    REGRESSION_GAIN,
    STRIDE_PX,
    TIP,
    WIRE,
)

LOGITS = (np.arange(256, dtype=np.float32) - 128) * np.float32(LOGIT_STEP)
PROBABILITIES = expit(LOGITS)
CENTRE_SIGMA_PX = 0.85  # as the network draws a centreline


@dataclass(frozen=True, eq=False)
class Maps:
    """Probabilities at the size of the attenuation image that they were made from, each unpacked when first read."""

    shape: tuple[int, int]
    coarse: Pixels  # (rows / 2, columns / 2, CHANNELS) or a little more: the network's bytes

    def __post_init__(self) -> None:
        self.coarse.flags.writeable = False

    @cached_property
    def lumen(self) -> Floats:
        return self._map(LUMEN)

    @cached_property
    def centre(self) -> Floats:
        """A thin ridge along each artery, whatever its width."""
        return self._map(CENTRE)

    @cached_property
    def catheter(self) -> Floats:
        return self._map(CATHETER)

    @cached_property
    def wire(self) -> Floats:
        """Or any other device."""
        return self._map(WIRE)

    def _map(self, which: int) -> Floats:
        values: Floats = cv2.LUT(_unfolded(self.coarse, which)[: self.shape[0], : self.shape[1]], PROBABILITIES)
        values.flags.writeable = False
        return values


def network_maps(attenuation: Floats) -> Maps:
    rows, columns = attenuation.shape
    padded = cv2.copyMakeBorder(attenuation, 0, -rows % STRIDE_PX, 0, -columns % STRIDE_PX, cv2.BORDER_REPLICATE)
    return Maps((rows, columns), _network().run(None, {"image": channels.standardised(padded)[None]})[0][0])


def given_maps(lumen: Floats) -> Maps:
    """From a map of vessel probability alone, which tells of no flow, name or device."""
    inside = lumen > 0.5
    skeleton = skeletonize(inside)
    gap_px = cv2.distanceTransform((~skeleton).astype(np.uint8), cv2.DIST_L2, 5)
    centre = (
        cv2.GaussianBlur(lumen * np.exp(-0.5 * (np.minimum(gap_px, 20) / CENTRE_SIGMA_PX) ** 2), (0, 0), 0.7) * 1.25
    )
    radius_px = cv2.dilate(cv2.distanceTransform(inside.astype(np.uint8), cv2.DIST_L2, 5), np.ones((3, 3)))[::2, ::2]
    coarse = np.full((*radius_px.shape, CHANNELS), 128, np.uint8)
    stored = 128 + np.log(np.maximum(radius_px - 0.4, 0.5)) * REGRESSION_GAIN / LOGIT_STEP
    coarse[..., LOG_RADIUS], coarse[..., TIP] = stored.clip(0, 255), 0
    coarse[..., channels.NAMES + channels.ARTERIES.index(None)] = 255
    rows, columns = lumen.shape
    planes = np.zeros((2 * len(coarse), 2 * coarse.shape[1], 4), np.uint8)
    for which, values in ((LUMEN, lumen), (CENTRE, centre)):
        planes[:rows, :columns, which] = np.searchsorted(PROBABILITIES[:-1], values)
    coarse[..., :16] = planes.reshape(len(coarse), 2, -1, 2, 4).transpose(0, 2, 4, 1, 3).reshape(len(coarse), -1, 16)
    return Maps((rows, columns), coarse)


@cache
def _network() -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    weights = files(__package__).joinpath("network.onnx").read_bytes()
    onnxruntime.disable_telemetry_events()
    return onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])


@kernel
def _unfolded(coarse: Pixels, which: int) -> Pixels:
    pairs = coarse.view(np.uint16)  # each row of a 2×2 block moves as one
    rows, columns, _ = coarse.shape
    plane = np.empty((2 * rows, columns), np.uint16)
    for row in range(rows):
        for column in range(columns):
            for odd in range(2):
                plane[2 * row + odd, column] = pairs[row, column, np.uint64(2 * which + odd)]
    return plane.view(np.uint8)
