"""When the tree does not fit, tries the usual mistakes of set-up, one for each frame, to name the likely one."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.spatial.transform import Rotation

from guidance.arrays import Floats
from guidance.coronary.fitting.shape import Shape
from guidance.coronary.model.motion import MISMATCH
from guidance.geometry.camera import Camera
from guidance.geometry.carm import Geometry

ANGLE_SLIP_DEG, MOST_POSTURE_DEG = 30.0, 18.0
CONVINCING_LOG_ODDS, MARGIN_LOG_ODDS = 1.0, 1.5
RAS = "the CT tree fits when turned half round: its file is probably RAS, not LPS (see --axes)"
MIRRORED = "the CT tree fits the mirror image: the picture is probably flipped"
ANGLES = "the CT tree fits at another angle: the C-arm's angles are probably wrong"


def mistakes(geometry: Geometry, rows: int, columns: int) -> list[tuple[str, Callable[[], Camera]]]:
    """Each mistake, and the camera that would undo it."""

    def changed(**values: Any) -> Callable[[], Camera]:
        return lambda: geometry.model_copy(update=values).camera(rows, columns)

    primary, secondary = geometry.primary_deg or 0, geometry.secondary_deg or 0
    # Seen from level with the table, a half turn about the spine and a left-right flip look the same.
    alike = f"{RAS}, or the picture is flipped" if abs(secondary) < 10 else None
    return [
        (
            alike or RAS,
            lambda: Camera(geometry.camera(rows, columns).projection * np.array([-1, -1, 1, 1]), rows, columns),
        ),
        (alike or MIRRORED, changed(flip_columns=not geometry.flip_columns)),
        *((ANGLES, changed(primary_deg=primary + sign * ANGLE_SLIP_DEG)) for sign in (1, -1)),
        *((ANGLES, changed(secondary_deg=secondary + sign * ANGLE_SLIP_DEG)) for sign in (1, -1)),
        (ANGLES, changed(primary_deg=-primary)),
        (MIRRORED, changed(flip_rows=not geometry.flip_rows)),
    ]


def posture_deg(shape: Shape, shared: Floats) -> float:
    """How far the CT has had to be turned to fit. Patients do not lie this differently, but headers can be wrong."""
    model = shape.projection.model
    points_mm = shape.part.in_space_mm - shape.part.in_space_mm.mean(axis=0)
    moved_mm = model.node_basis[shape.part.nodes] @ model.fields(shared)[MISMATCH]
    turn = Rotation.align_vectors(points_mm + moved_mm - moved_mm.mean(axis=0), points_mm)[0]
    return float(np.degrees(turn.magnitude()))


class Diagnosis:
    def __init__(self) -> None:
        self.tried = 0
        self._as_given = -np.inf
        self._best: tuple[float, str | None] = (-np.inf, None)

    def note(self, log_odds: float, mistake: str | None = None) -> None:
        """Take how well one search went: with a mistake undone, or with the set-up as given."""
        if mistake is None:
            self._as_given = max(self._as_given, log_odds)
        else:
            self.tried += 1
            self._best = max(self._best, (log_odds, mistake), key=lambda pair: pair[0])

    @property
    def cause(self) -> str | None:
        log_odds, mistake = self._best
        return mistake if log_odds > max(CONVINCING_LOG_ODDS, self._as_given + MARGIN_LOG_ODDS) else None
