"""One view of one run, opened but not yet decoded."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from guidance.arrays import Floats, Pixels
from guidance.errors import Refusal
from guidance.formats.reading import refusing
from guidance.geometry.carm import Geometry
from guidance.messages import Frame, Signal

DEFAULT_FPS = 15.0
MAX_FRAMES = 500_000
MAX_SIDE_PX = 8192


@dataclass(eq=False)
class Run:
    path: Path
    format: str  # in words, for the user
    count: int
    rows: int
    columns: int
    decode: Callable[[], Iterator[Pixels]]  # each call starts again; uint8 or uint16, vessels dark
    stated_times_s: Floats | None = None  # from 0; None where the file has no timing
    geometries: Sequence[Geometry] = (Geometry(),)  # one for all frames, or one for each
    r_waves: frozenset[int] = frozenset()
    signals: Sequence[Signal] = ()
    notes: list[str] = field(default_factory=list)  # what the user should be told
    geometry_hints: list[str] = field(default_factory=list)  # what the file suggests for values that it lacks
    plane: str | None = None  # "A" or "B", for half of a biplane run
    clock_s: float | None = None  # when the first frame was taken, comparable between a patient's files
    patient_id: str | None = field(default=None, repr=False)  # compared in memory, and never written

    def __post_init__(self) -> None:
        if not 0 < self.count <= MAX_FRAMES:
            raise Refusal(f"{self.path}: it holds {self.count} frames; a run has 1 to {MAX_FRAMES:,}")
        if not 0 < min(self.rows, self.columns) <= max(self.rows, self.columns) <= MAX_SIDE_PX:
            raise Refusal(f"{self.path}: its frames are {self.columns} by {self.rows}; the limit is {MAX_SIDE_PX}")

    def __len__(self) -> int:
        return self.count

    @property
    def geometry(self) -> Geometry:
        """Of the first frame."""
        return self.geometries[0]

    @property
    def times_s(self) -> Floats:
        return np.arange(self.count) / DEFAULT_FPS if self.stated_times_s is None else self.stated_times_s

    def check(self) -> None:
        """Refuses a run whose first frame cannot be decoded. Opening has already counted the others."""
        next(self.frames())

    def frames(self) -> Iterator[Frame]:
        """Decodes each frame when it is asked for."""
        images = self.decode()
        for index, time_s in enumerate(self.times_s.tolist()):
            with refusing(self.path, f"{self.format}, at frame {index}"):
                pixels = next(images, None)
                if pixels is None:
                    raise Refusal(f"it declares {self.count} frames but holds {index}")
                if pixels.shape != (self.rows, self.columns):
                    size = " by ".join(map(str, pixels.shape[::-1]))
                    raise Refusal(f"frame {index} is {size} pixels, not {self.columns} by {self.rows}")
            geometry = self.geometries[min(index, len(self.geometries) - 1)]
            yield Frame(index, time_s, np.ascontiguousarray(pixels), geometry, r_wave=index in self.r_waves)


def grey(pixels: Pixels) -> Pixels:
    """Unsigned grey levels in native byte order, from an image that may be in colour or of another type."""
    if pixels.ndim == 3:
        colours = pixels[..., :3] if pixels.shape[2] >= 3 else pixels[..., :1]
        return grey(np.ascontiguousarray(colours[..., colours.shape[2] // 2]))  # green, which carries most of the light
    if pixels.dtype.kind == "b":
        return pixels.astype(np.uint8) * np.uint8(255)
    if pixels.dtype.kind == "u" and pixels.itemsize <= 2:
        return pixels.astype(pixels.dtype.newbyteorder("="), copy=False)
    if not 0 <= pixels.min() <= pixels.max() <= 65535:
        raise Refusal(f"its pixels run from {pixels.min():g} to {pixels.max():g}; a frame's must be within 0 to 65535")
    return np.rint(pixels * 65535.0 if pixels.dtype.kind == "f" and pixels.max() <= 1 else pixels).astype(np.uint16)


def increasing(times_s: Floats) -> Floats | None:
    """Times from zero, if they can be the times of frames."""
    return times_s - times_s[0] if np.isfinite(times_s).all() and (np.diff(times_s) > 0).all() else None
