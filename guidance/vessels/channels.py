"""What goes into the network and what comes out of it. Training and inference both hold to this."""

import cv2
import numpy as np

from guidance.arrays import Floats, Pixels
from guidance.compiled import kernel

SIDE_PX = 256  # of a square frame, as the network sees it
STRIDE_PX = 32  # each side of the input is a multiple of this
ARTERIES = ("RCA", "LM", "LAD", "diagonal", "LCX", "marginal", None)  # the last is a septal branch

# The output has half the input's side. These four maps keep the full side, as four channels each, for a 2×2 block.
LUMEN, CENTRE, CATHETER, WIRE = range(4)  # a wire is any other device: guide wire, microcatheter, lead or clip
FLOW = 16  # and the next: the downstream direction, shorter where it is unsure
LOG_RADIUS = 18  # in the input's pixels
TIP = 19  # the catheter's
NAMES = 20  # and the next six, as ARTERIES
CHANNELS = 28
LOGIT_STEP, REGRESSION_GAIN = 0.1, 5.0  # outputs are bytes about 128; flow and radius are stretched by the gain

INPUT_STEP, INPUT_ZERO = 0.02174254, 116  # inputs are bytes too
BACKGROUND_PX = 27
LEAST_TEXTURE = 0.0025  # in attenuation; a blank frame's noise is not stretched into structure


def standardised(attenuation: Floats) -> Pixels:
    """(rows / 2, columns / 2, 4): local contrast in units of the background's texture, folded into 2×2 blocks.

    That takes away the dose, the window and the vendor's gain before the network has to.
    """
    detail = attenuation - cv2.blur(cv2.blur(attenuation, (BACKGROUND_PX,) * 2), (BACKGROUND_PX,) * 2)
    sizes = np.abs(detail[2::5, 2::5])
    lit = np.append(sizes[sizes > 1e-4], 0)  # black bars have no texture at all
    third = len(lit) // 3  # low enough that neither vessels nor the shutters' edges raise it
    return _fold(detail, np.float32(0.16 / max(np.partition(lit, third)[third], LEAST_TEXTURE)))


@kernel
def _fold(detail: Floats, gain: np.float32) -> Pixels:
    rows, columns = detail.shape[0] // 2, detail.shape[1] // 2
    folded = np.empty((rows, 4 * columns), np.uint8)
    for row in range(rows):
        upper, lower, out = detail[2 * row], detail[2 * row + 1], folded[row]
        for column in range(columns):
            for odd in range(2):
                out[4 * column + odd] = _byte(gain * upper[2 * column + odd])
                out[4 * column + 2 + odd] = _byte(gain * lower[2 * column + odd])
    return folded.reshape(rows, columns, 4)


@kernel
def _byte(value: np.float32) -> np.uint8:
    squeezed = value / np.sqrt(np.float32(1) + np.float32(0.08) * value * value)
    level = squeezed * np.float32(1 / INPUT_STEP) + np.float32(INPUT_ZERO + 0.5)
    return np.uint8(np.int32(min(max(level, np.float32(0)), np.float32(255))))
