"""Arrays through the tracker."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
from pydantic import ValidationError

from guidance.arrays import Floats, Pixels
from guidance.errors import Refusal, bad_value
from guidance.formats.motion import read_motion_prior
from guidance.formats.runs.timing import checked
from guidance.geometry.carm import Geometry
from guidance.library.arguments import grey_levels, is_pair, naming, numbers, placed_view, stacks
from guidance.library.registration import Registration, gathered
from guidance.library.tree import Tree
from guidance.messages import RUN_GAP_S, Frame, LoadPatient, Message
from guidance.pipeline.choices import Choices
from guidance.pipeline.offline import Playback


def register(
    frames: ArrayLike,
    tree: Tree,
    geometry: Any,
    fps: float = 15,
    *,
    smooth: bool = False,
    vessel_probability: ArrayLike | None = None,
    times_s: ArrayLike | None = None,
    r_waves: Sequence[int] = (),
    side: Literal["left", "right", "graft", "both"] | None = None,
    start_at: tuple[float, float] | None = None,
    motion_prior: str | None = None,
) -> Registration:
    """Find a 3D coronary tree in X-ray frames, and follow its pose and shape. No starting pose is needed.

    This is the tracker of ``guidance track`` and ``guidance serve``, and it gives the same overlays.

    Parameters
    ----------
    frames : (T, rows, columns) or (rows, columns) array_like
        One run or one frame, of any number type and range, with vessels dark. For biplane, a list of two such arrays,
        whose frames are taken as simultaneous.
    tree : Tree
    geometry : dict or (3, 4) array_like
        A map of ``primary_deg`` (LAO positive), ``secondary_deg`` (cranial positive), ``source_detector_mm``,
        ``source_isocentre_mm`` and ``pixel_mm`` (column and row pitch on the detector). Or a projection matrix, at any
        scale and sign, from LPS millimetres to (column, row), whose world has its origin at the isocentre or else is
        the tree's own. For biplane, a list of two.
    fps : float, optional
    smooth : bool, optional
        Use later frames too. Otherwise each result depends on no later frame.
    vessel_probability : array_like, optional
        Your own segmentation, from 0 to 1 or boolean and shaped as `frames`, in place of the built-in network.
    times_s : (T,) array_like, optional
        The frames' times, in place of `fps`.
    r_waves : list of int, optional
        The frames nearest to R waves. Without them, the beat is read from the images.
    side : {"left", "right", "graft", "both"}, optional
        The injected tree, which is otherwise found. A graft is a line with a name such as SVG or LIMA.
    start_at : (column, row), optional
        Search with the ostium near this pixel of the first view.
    motion_prior : str, optional
        As ``--motion-prior``, such as ``"statistical:beats.npz"``.

    Returns
    -------
    result : Registration

    Raises
    ------
    Refusal
        A ValueError that names the argument at fault. A tree that is not found is no error: its points are NaN.

    See Also
    --------
    track : For files, several runs in a row, a turning C-arm, or no tree.

    Examples
    --------
    >>> import guidance
    >>> run = guidance.simulate(seed=2, seconds=1.6, size_px=256)
    >>> result = guidance.register(run.frames, run.tree, run.geometry, fps=run.fps)
    >>> result.points_px.shape == run.points_px.shape
    True
    >>> result.isocentre_from_ct.shape, bool(result.reliability[-1] > 0.5)
    ((24, 4, 4), True)
    """
    tree, views = Tree.of(tree), len(geometry) if is_pair(geometry) else None
    if views not in (None, 1, 2):
        raise Refusal(f"geometry: it must be one view, or a list of two for biplane, not {views}")
    with naming("frames"):
        images = stacks(frames, views)
    with naming("geometry"):
        given = zip(geometry if views else [geometry], images, strict=True)
        geometries, cameras = zip(
            *(placed_view(view, run.shape[1:], tree.points_mm) for view, run in given), strict=True
        )
        if views == 2 and np.allclose(cameras[0].beam, cameras[1].beam):
            raise Refusal("the two views have the same angles")
    with naming("vessel_probability"):
        maps = None if vessel_probability is None else _probabilities(vessel_probability, images, views)
    if not (side is None or (isinstance(side, str) and side in ("left", "right", "graft", "both"))):
        raise Refusal(f'side: it must be "left", "right", "graft", "both" or None, not {side!r}')
    chosen = {"fps": fps, "smooth": smooth, "tree": side, "start_at": start_at, "motion_prior": motion_prior}
    try:
        choices = Choices.model_validate(chosen | {"moving_tree": True})
    except ValidationError as error:
        raise bad_value(error) from None
    count = len(images[0])
    with naming("fps" if times_s is None else "times_s"):
        times = np.arange(count) / numbers(choices.fps) if times_s is None else checked(numbers(times_s, count) / 1)
        if np.diff(times).max(initial=0) > RUN_GAP_S + 1e-9:
            raise Refusal(f"the frames of one run must be at most {RUN_GAP_S:g} s apart")
    with naming("r_waves"):
        marked = numbers(r_waves, "n", kinds="iu").tolist() if not np.iterable(r_waves) or len(r_waves) else []
        if not all(0 <= frame < count for frame in marked):
            raise Refusal(f"they must be frame numbers, from 0 to {count - 1}")
    with naming("motion_prior"):
        patient = LoadPatient(tree, read_motion_prior(choices.motion_prior, tree))

    def refused(refusal: Refusal) -> None:
        raise Refusal(f"{'frames' if str(refusal).startswith('frame') else 'side'}: {refusal}") from None

    commands = [patient, *choices.hints()]
    steps = Playback(choices.settings, choices.smooth).play(
        _messages(commands, images, geometries, maps, times, marked), refused
    )
    first = geometries[0].camera(*images[0].shape[1:])
    return gathered((step.record for step in steps), tree, images, cameras, first, views is not None)


def _probabilities(given: Any, images: Sequence[Pixels], views: int | None) -> list[Floats]:
    maps = stacks(given, views, kinds="biuf")
    for own, stack in zip(maps, images, strict=True):
        if own.shape != stack.shape:
            raise Refusal(f"it must have the frames' shape, {stack.shape}, not {own.shape}")
        if not 0 <= own.min() <= own.max() <= 1:
            raise Refusal(f"it must lie from 0 to 1, not from {own.min():g} to {own.max():g}")
    return maps


def _messages(
    commands: Sequence[Message],
    images: Sequence[Pixels],
    geometries: Sequence[Geometry],
    maps: Sequence[Floats] | None,
    times_s: Floats,
    r_waves: Sequence[int],
) -> Iterator[Message]:
    yield from commands
    greys = [grey_levels(stack) for stack in images]
    for index, time_s in enumerate(times_s.tolist()):
        for view, (stack, geometry) in enumerate(zip(images, geometries, strict=True)):
            with naming(f"frames: frame {index}"):
                pixels = np.ascontiguousarray(greys[view](stack[index]))
            own = maps[view][index] if maps else None
            yield Frame(index, time_s, pixels, geometry, view, len(images), index in r_waves, vessel_probability=own)
