"""When the tree does not fit, tries the usual mistakes of set-up, one for each search, to name the likely one."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from guidance.coronary.model.motion import MISMATCH
from guidance.coronary.sensing.observation import Observation
from guidance.coronary.step import Step
from guidance.coronary.track import Track
from guidance.geometry.camera import Camera

ANGLE_SLIP_DEG, MOST_POSTURE_DEG = 30.0, 18.0
CONVINCING, MARGIN = 0.7, 0.3  # in the chance of being right
RAS = "the CT tree fits when turned half round: its file is probably RAS, not LPS (see --axes)"
MIRRORED = "the CT tree fits the mirror image: the picture is probably flipped"
ANGLES = "the CT tree fits at another angle: the C-arm's angles are probably wrong"


@dataclass(frozen=True)
class Diagnosis:
    tried: int = 0
    as_given: float = 0.0
    best: tuple[float, str | None] = (0.0, None)

    def next(self, view: Observation) -> tuple[str, Camera]:
        """A mistake, and the camera that would undo it."""
        geometry, camera = view.geometry, view.camera
        primary, secondary = geometry.primary_deg or 0, geometry.secondary_deg or 0
        # Seen from level with the table, a half turn about the spine and a left-right flip look the same.
        alike = f"{RAS}, or the picture is flipped" if abs(secondary) < 10 else None
        slips = (ANGLE_SLIP_DEG, -ANGLE_SLIP_DEG)
        mistakes: list[tuple[str, dict[str, Any]]] = [
            (alike or RAS, {}),
            (alike or MIRRORED, {"flip_columns": not geometry.flip_columns}),
            *((ANGLES, {"primary_deg": primary + slip}) for slip in slips),
            *((ANGLES, {"secondary_deg": secondary + slip}) for slip in slips),
            (ANGLES, {"primary_deg": -primary}),
            (MIRRORED, {"flip_rows": not geometry.flip_rows}),
        ]
        mistake, change = mistakes[self.tried % len(mistakes)]
        if not change:
            return mistake, replace(camera, projection=camera.projection * np.array([-1, -1, 1, 1]))
        return mistake, geometry.model_copy(update=change).camera(camera.rows, camera.columns)

    def after(self, found: Step | None, mistake: str | None = None) -> "Diagnosis":
        """Takes how one search went: with a mistake undone, or with the set-up as given."""
        chance = found.identity.chance if found else 0.0
        if mistake is None:
            return replace(self, as_given=max(self.as_given, chance))
        return replace(self, tried=self.tried + 1, best=max(self.best, (chance, mistake), key=lambda pair: pair[0]))

    @property
    def cause(self) -> str | None:
        chance, mistake = self.best
        return mistake if chance > max(CONVINCING, self.as_given + MARGIN) else None


def askew(track: Track) -> bool:
    """Whether the CT has had to be turned further to fit than patients ever lie differently. Headers can be wrong."""
    model, part = track.model, track.model.vessels.part(track.groups)
    points_mm = part.in_space_mm - part.in_space_mm.mean(axis=0)
    moves_mm = (model.node_basis @ model.fields(track.smoother.window.shared)[MISMATCH])[part.nodes]
    left, spreads, right = np.linalg.svd((points_mm + moves_mm).T @ points_mm)
    return bool(spreads[-1] > 1 and np.trace(left @ right) < 1 + 2 * np.cos(np.radians(MOST_POSTURE_DEG)))
