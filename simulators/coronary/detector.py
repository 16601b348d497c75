"""Turns attenuation into the picture that a C-arm sends: collimator, exposure control, noise, blur and grey levels."""

import cv2
import numpy as np
from numpy.random import Generator

from guidance.arrays import Floats, Ints, Mask, Pixels
from guidance.compiled import kernel
from guidance.geometry.camera import Camera
from simulators.coronary.patient import Instant, Patient
from simulators.coronary.script import Look
from simulators.coronary.shapes import smoothstep

SOFT_SIDE_PX = 176  # the chest has no fine detail, so it is drawn this small and enlarged
NOISE_PIXEL_MM = 0.2
NOISE_BANK = 1 << 17
ROUND_FIELD = 0.56  # radius, as a share of the picture's side
PENUMBRA = 0.025


class Detector:
    def __init__(self, rng: Generator, look: Look) -> None:
        self._rng, self._look = rng, look
        self._normals = rng.standard_normal(NOISE_BANK, np.float32)
        rows, columns = (round(side * SOFT_SIDE_PX / max(look.size_px)) for side in look.size_px)
        shares = np.stack(np.meshgrid((np.arange(columns) + 0.5) / columns, (np.arange(rows) + 0.5) / rows), -1)
        closed = 1 - smoothstep(self._clearance(shares) / PENUMBRA + 1)
        self._open = (closed == 0).astype(np.uint8)
        self._collimator = (closed * (4 if look.round_field else 1.0)).astype(np.float32)

    def shows(self, points_px: Floats) -> Mask:
        shares = (points_px + 0.5) / self._look.size_px[::-1]
        return self._clearance(shares) > 0

    def expose(self, patient: Patient, instant: Instant, camera: Camera, noise: float) -> Pixels:
        look = self._look
        soft = np.zeros(self._open.shape, np.float32)
        patient.cast_soft_shadows(soft, camera.resized(*soft.shape), instant)
        soft -= (1 - look.latitude) * cv2.blur(soft, (SOFT_SIDE_PX // 4,) * 2)
        soft -= cv2.mean(soft, self._open)[0] + np.log(look.brightness)
        image: Pixels = cv2.resize(cv2.GaussianBlur(soft + self._collimator, (3, 3), 0.6), look.size_px[::-1])
        instant.lines.cast(image, camera)
        image *= -1
        cv2.exp(image, image)

        pixel_mm = float(camera.pixel_mm(np.zeros(3)))
        taps = _response(max(look.blur_mm / pixel_mm, 0.5), look.sharpening)
        # Scaled so that what the blur leaves is the noise asked for, whatever the pixel's size.
        spread = noise * np.sqrt(look.brightness) / (_response(look.blur_mm / NOISE_PIXEL_MM, 0) ** 2).sum()
        starts = self._rng.integers(NOISE_BANK - image.shape[1], size=len(image))
        _add_quantum_noise(image, self._normals, starts, np.float32(spread * NOISE_PIXEL_MM / pixel_mm))
        white = 2**look.bits - 1
        picture = cv2.sepFilter2D(image, -1, taps * white, taps)
        return np.clip(picture, 0, white, out=picture).astype(np.uint8 if look.bits <= 8 else np.uint16)

    def _clearance(self, shares: Floats) -> Floats:
        """How far inside the collimator's opening each (across, down) share of the picture lies."""
        left, right, top, bottom = self._look.shutters
        across, down = shares[..., 0], shares[..., 1]
        clearance = np.minimum.reduce([across - left, 1 - right - across, down - top, 1 - bottom - down])
        if self._look.round_field:
            return np.minimum(clearance, ROUND_FIELD - np.hypot(across - 0.5, down - 0.5))
        return clearance


def _response(blur_px: float, sharpening: float) -> Floats:
    """One axis of the blur and the edge enhancement."""
    size = 2 * int(np.ceil(blur_px * (6 if sharpening else 2.5))) + 1
    narrow, wide = (cv2.getGaussianKernel(size, sigma).ravel() for sigma in (blur_px, 3 * blur_px))
    return (narrow + 0.5 * sharpening * (narrow - wide)).astype(np.float32)


@kernel
def _add_quantum_noise(image: Floats, normals: Floats, starts: Ints, spread: np.float32) -> None:
    """Each row takes its own random stretch of a bank of normal numbers, which is far quicker than drawing them."""
    for row in range(image.shape[0]):
        line, noise = image[row], normals[starts[row] :]
        for column in range(len(line)):
            line[column] += spread * np.sqrt(line[column]) * noise[column]
