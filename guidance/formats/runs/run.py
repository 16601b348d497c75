"""One view of one run, opened but not yet decoded."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from guidance.arrays import Floats, Pixels
from guidance.errors import Refusal
from guidance.formats.reading import refusing
from guidance.formats.runs.timing import checked
from guidance.geometry.camera import Camera
from guidance.geometry.carm import Geometry
from guidance.messages import Frame, Signal

DEFAULT_FPS = 15.0
MAX_FRAMES = 500_000
MAX_READ_SIDE_PX = 8192  # larger than can be tracked, so that `inspect` can say what it is


@dataclass(frozen=True)
class UnsureLayout:
    """A run's own angles are withheld until the user says which way up its picture is."""

    cause: str
    geometries: Sequence[Geometry]


@dataclass(eq=False)
class Run:
    path: Path
    format: str  # in words, for the user
    count: int
    rows: int
    columns: int
    decode: Callable[[], Iterator[Pixels]]  # each call starts again; uint8 or uint16, vessels dark
    stated_times_s: Floats | str | None = None  # or why they are unusable; None where the file has no timing
    geometries: Sequence[Geometry] = (Geometry(),)  # one for all frames, or one for each
    r_waves: frozenset[int] = frozenset()
    signals: Sequence[Signal] = ()
    notes: list[str] = field(default_factory=list)  # what the user should be told
    geometry_hints: list[str] = field(default_factory=list)  # what the file suggests for values that it lacks
    plane: str | None = None  # "A" or "B", for half of a biplane run
    clock_s: float | None = None  # when the first frame was taken, comparable between a patient's files
    patient_id: str | None = field(default=None, repr=False)  # compared in memory, and never written
    places: Floats | None = None  # where each frame lies among those that were taken, if some are missing
    unsure_layout: UnsureLayout | None = None

    def __post_init__(self) -> None:
        if not 0 < self.count <= MAX_FRAMES:
            raise Refusal(f"{self.path}: it holds {self.count} frames; a run has 1 to {MAX_FRAMES:,}")
        with refusing(self.path, self.format):
            check_sides(self.rows, self.columns)

    def __len__(self) -> int:
        return self.count

    @property
    def geometry(self) -> Geometry:
        """Of the first frame."""
        return self.geometries[0]

    @property
    def times_s(self) -> Floats:
        """From 0."""
        with refusing(self.path, self.format):
            return self.paced(DEFAULT_FPS) if self.stated_times_s is None else checked(self.stated_times_s)

    def paced(self, fps: float) -> Floats:
        return (np.arange(self.count) if self.places is None else self.places) / fps

    def keeps_time_with(self, other: "Run") -> bool:
        """Whether frames of one number are less than a frame apart, for as long as both last."""
        own_s, other_s = self.times_s[: len(other)], other.times_s[: len(self)]
        return len(own_s) < 2 or bool(np.abs(own_s - other_s).max() < 0.99 * np.median(np.diff(own_s)))

    def camera(self, frame: int = 0) -> Camera:
        """Refuses a geometry that does not fix one, with all that the file has to say about it."""
        try:
            return self.geometries[frame].camera(self.rows, self.columns)
        except Refusal as refusal:
            if self.unsure_layout:
                raise Refusal(
                    f"{self.unsure_layout.cause}; say how the picture is turned from head up in a --geometry file "
                    'like {"rotation_deg": 0, "flip_columns": false}'
                ) from None
            ignored = [note for note in self.notes if note.startswith("ignoring")]
            raise Refusal("; ".join([str(refusal), *ignored, *self.geometry_hints])) from None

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
        with refusing(self.path, self.format):
            if extra := sum(1 for _ in images):
                raise Refusal(f"it declares {self.count} frames but holds {self.count + extra}")


def check_sides(rows: int, columns: int) -> None:
    if not 0 < min(rows, columns) <= max(rows, columns) <= MAX_READ_SIDE_PX:
        raise Refusal(f"its frames are {columns} by {rows}; the limit is {MAX_READ_SIDE_PX}")
