"""What each pixel of a frame is: by the network that ships with the product, or by the caller's own map."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import cv2
import numpy as np
import onnxruntime
from scipy.special import expit
from skimage.morphology import skeletonize

from guidance.arrays import Floats, Pixels
from guidance.compiled import kernel
from guidance.vessels import channels
from guidance.vessels.channels import CHANNELS, LOG_RADIUS, LOGIT_STEP, REGRESSION_GAIN, STRIDE_PX, TIP

LOGITS = (np.arange(256, dtype=np.float32) - 128) * np.float32(LOGIT_STEP)
PROBABILITIES = expit(LOGITS)
CENTRE_SIGMA_PX = 0.85  # as the network draws a centreline


@dataclass(frozen=True, eq=False)
class Maps:
    """Probabilities at the size of the attenuation image that they were made from."""

    lumen: Floats
    centre: Floats  # a thin ridge along each artery, whatever its width
    catheter: Floats
    wire: Floats  # or any other device
    coarse: Pixels  # (rows / 2, columns / 2, CHANNELS): the network's bytes, for flow, radius, tip and names


def network_maps(attenuation: Floats) -> Maps:
    rows, columns = attenuation.shape
    padded = cv2.copyMakeBorder(attenuation, 0, -rows % STRIDE_PX, 0, -columns % STRIDE_PX, cv2.BORDER_REPLICATE)
    coarse = _network().run(None, {"image": channels.standardised(padded)[None]})[0][0]
    lumen, centre, catheter, wire = _unfolded(coarse, PROBABILITIES, rows, columns)
    return Maps(lumen, centre, catheter, wire, coarse)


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
    return Maps(lumen, centre.clip(0, 1), np.zeros_like(lumen), np.zeros_like(lumen), coarse)


@cache
def _network() -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    weights = files(__package__).joinpath("network.onnx").read_bytes()
    onnxruntime.disable_telemetry_events()
    return onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])


@kernel
def _unfolded(coarse: Pixels, table: Floats, rows: int, columns: int) -> Floats:
    maps = np.empty((4, rows, columns), np.float32)
    for row in range(rows):
        source = coarse[row // 2]
        for which in range(4):
            out, first = maps[which, row], 4 * which + 2 * (row % 2)
            for column in range(columns):
                out[column] = table[source[column >> 1, first + (column & 1)]]
    return maps
