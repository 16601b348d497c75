"""One run as arrays: from a file, or from the phantom with its truth."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from guidance.arrays import Floats, Pixels
from guidance.errors import Refusal
from guidance.formats.reading import log_note
from guidance.formats.runs import open_run
from guidance.formats.runs.run import DEFAULT_FPS
from guidance.library.arguments import is_pair, naming, path_of, placed_view, points, without_options
from guidance.library.tree import Ties, Tree
from guidance.messages import MAX_FPS, MAX_SIDE_PX, MIN_SIDE_PX, Frame
from guidance.planning.naming import sides
from simulators.coronary import Scenario, scenario
from simulators.coronary.given import given_arteries

KINDS = ("plain", "occlusion", "dual", "fade", "puffs", "pan", "irregular", "biplane", "rough")  # one run, still arm
LONGEST_S, MOST_PIXELS = 600, 2e9  # a run is held in memory


@dataclass(frozen=True, eq=False, repr=False)
class Cine:
    """One X-ray run, under the names of the arguments of `register`.

    Attributes
    ----------
    frames : (T, rows, columns) ndarray of uint8 or uint16
        Vessels are dark.
    geometry : dict
        It lacks whatever the file did.
    fps : float
        The mean rate. Where frames were dropped, pass ``times_s`` to `register`.
    times_s : (T,) ndarray
    r_waves : list of int
    """

    frames: Pixels
    geometry: Any
    fps: float
    times_s: Floats
    r_waves: list[int]

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.frames.shape} pixels at {self.fps:.3g} frames a second>"


@dataclass(frozen=True, eq=False, repr=False)
class Simulation(Cine):
    """A `Cine` with its truth, shaped as in a `Registration`. For biplane, ``frames`` and ``geometry`` are pairs.

    Attributes
    ----------
    tree : Tree
        The CT. On the day, the heart lies a few degrees otherwise, and its shape differs by about 1 mm.
    points_px : (T, N, 2) ndarray
    points_mm : (T, N, 3) ndarray
        LPS about the isocentre. As in a real room, the angles in ``geometry`` are about 0.5° from the true ones.
    contrast : (T, N) ndarray
        From 0 for an empty point to 1 for a full one.
    cardiac_phase : (T,) ndarray
    """

    tree: Tree
    points_px: Floats
    points_mm: Floats
    contrast: Floats
    cardiac_phase: Floats


def read_run(path: Path | str, fps: float | None = None) -> Cine:
    """Read a DICOM cine, a video, a TIFF stack or a folder of images into memory.

    Parameters
    ----------
    path : path
    fps : float, optional
        In place of the file's own timing. A file with none is taken at 15 frames a second.

    Returns
    -------
    run : Cine

    Examples
    --------
    >>> import guidance
    >>> run = guidance.read_run("run.dcm")
    >>> run.frames.shape, run.geometry["source_isocentre_mm"]
    ((24, 256, 256), 765.0)
    """
    with naming("fps"):
        if fps is not None and not 1 <= points(fps) <= MAX_FPS:
            raise Refusal(f"it must be from 1 to {MAX_FPS:g}, not {fps}")
    run = open_run(path_of(path, "path"), fps)
    if len(set(run.geometries)) > 1:
        raise Refusal(f"{path}: the C-arm or the table moves during it, so it has no one geometry; use guidance.track")
    for note in run.notes:
        log_note(f"{path}: {without_options(note)}")
    times_s = run.times_s
    fps = fps or (round((len(run) - 1) / times_s[-1], 9) if len(run) > 1 else DEFAULT_FPS)
    frames = np.empty((len(run), run.rows, run.columns), np.uint8)  # a list of them would take the memory twice
    for frame in run.frames():
        frames = frames.astype(np.promote_types(frames.dtype, frame.pixels.dtype), copy=False)
        frames[frame.index] = frame.pixels
    return Cine(frames, run.geometry.as_map(), float(fps), times_s, sorted(run.r_waves))


def simulate(
    tree: Tree | None = None,
    geometry: Any = None,
    *,
    kind: str = "plain",
    seed: int = 0,
    seconds: float | None = None,
    fps: float | None = None,
    size_px: int | tuple[int, int] = 512,
    side: Literal["left", "right"] | None = None,
) -> Simulation:
    """Render an angiogram of a beating, breathing tree, with the truth of every frame.

    Parameters
    ----------
    tree : Tree, optional
        By default, one is grown from the seed.
    geometry : dict, optional
        As for `register`; a list of two for biplane. By default, a usual view of the injected side.
    kind : str, optional
        What happens: plain, occlusion, dual, fade, puffs, pan, irregular, biplane or rough.
    seed : int, optional
        Chooses the motion, the chest and the noise. The same arguments give the same pixels.
    seconds, fps : float, optional
        By default 3.6 s, or longer if the kind needs it, at 15 frames a second.
    size_px : int or (rows, columns), optional
    side : {"left", "right"}, optional
        The injected tree.

    Returns
    -------
    run : Simulation

    Examples
    --------
    >>> import guidance
    >>> run = guidance.simulate(guidance.Tree.read("coronaries.vtp"), kind="biplane", seconds=1, size_px=128)
    >>> run.frames.shape, len(run.geometry)
    ((2, 15, 128, 128), 2)
    """
    case = staged(tree, geometry, kind=kind, seed=seed, seconds=seconds, fps=fps, size_px=size_px, side=side)
    return filmed(case, Tree.of(tree).lines_mm if tree else ())


def filmed(case: Scenario, lines_mm: Sequence[Floats]) -> Simulation:
    """With the truth for these lines, or else for the CT's own branches."""
    played, (run,) = [(frame, truth) for frame, truth in case.play() if isinstance(frame, Frame)], case.runs
    views, truths = len(run.views), [truth for _, truth in played if truth]
    own = Tree.of(case.ct, lines_mm)
    ties = Ties(np.vstack(own.lines_mm), [branch.points_mm for branch in case.ct.branches])
    frames = np.array([[frame.pixels for frame, _ in played[view::views]] for view in range(views)])
    points_px = ties.carry(np.stack([truth.points_px for truth in truths], axis=1))
    geometries = [view.as_map() for view in run.views]
    return Simulation(
        frames=frames if views > 1 else frames[0],
        geometry=geometries if views > 1 else geometries[0],
        fps=run.fps,
        times_s=np.array([truth.time_s for truth in truths]),
        r_waves=sorted({frame.index for frame, _ in played if frame.r_wave}),
        tree=own,
        points_px=points_px if views > 1 else points_px[0],
        points_mm=ties.carry(np.array([truth.points_mm for truth in truths])),
        contrast=ties.carry(np.array([truth.contrast[:, None] for truth in truths]))[..., 0],
        cardiac_phase=np.array([truth.cardiac_phase for truth in truths]),
    )


def staged(
    tree: Tree | None, geometry: Any, *, kind: str, seed: int, seconds: Any, fps: Any, size_px: Any, side: Any
) -> Scenario:
    """The phantom's script for the arguments of `simulate`."""
    if kind not in KINDS:
        raise Refusal(f"kind: it must be one of {', '.join(KINDS)}, not {kind!r}")
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise Refusal(f"seed: it must be a whole number from 0, not {seed!r}")
    size = np.resize(size_px, 2)
    limits = {"seconds": (seconds, 1, LONGEST_S), "fps": (fps, 1, MAX_FPS), "size_px": (size, MIN_SIDE_PX, MAX_SIDE_PX)}
    for name, (value, least, most) in limits.items():
        with naming(name):
            for each in [] if value is None else np.ravel(points(value, *[2] * (value is size))):
                if not least <= each <= most:
                    raise Refusal(f"it must be from {least} to {most}, not {each:g}")
    rows, columns = size.astype(int).tolist()
    on_sides = sides(Tree.of(tree)) if tree is not None else ["left", "right"]
    present = sorted({own or "left" for own in on_sides})
    if side not in (None, *present) or (kind == "dual" and len(present) < 2):
        raise Refusal(f"{'kind' if side in (None, *present) else 'side'}: the tree's sides are {present}")
    given = given_arteries(tree, [own != "right" for own in on_sides]) if tree else None
    side = side or (present[0] if len(present) == 1 else None)
    case = scenario(seed, kind, size_px=(rows, columns), fps=fps, seconds=seconds, side=side, given=given)
    if case.runs[0].seconds * case.runs[0].fps * rows * columns > MOST_PIXELS:
        raise Refusal(f"seconds, fps and size_px: together they make more than the limit of {MOST_PIXELS:.0e} pixels")
    if geometry is None:
        return case
    with naming("geometry"):
        wanted = geometry if is_pair(geometry) else [geometry]
        if not 1 + (kind == "biplane") <= len(wanted) <= 2:
            raise Refusal("it must be one view, or a list of two for biplane")
        views = [placed_view(view, (rows, columns), case.ct.points_mm)[0] for view in wanted]
    centred = tuple(view.model_copy(update={"table_mm": None}) for view in views)  # the phantom has its own table
    return replace(case, runs=(replace(case.runs[0], views=centred),))
