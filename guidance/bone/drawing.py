"""Bones' outlines and poses as the records that displays take."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256

import numpy as np

from guidance.arrays import Floats
from guidance.bone.fitting import Fit
from guidance.bone.reliability import Verdict, error_sd_mm
from guidance.bone.shape import Bone
from guidance.estimation.loss import withheld
from guidance.messages import Frame
from guidance.records import Anatomy, BonePose, DrawnBranch, DrawnView, Estimate


@dataclass(frozen=True, eq=False)
class Drawing:
    """One bone in one view, in the frame's own pixels."""

    pixel_mm: float
    lines: list[DrawnBranch]


@dataclass(frozen=True, eq=False)
class Placed:
    name: str
    world_from_bone: Floats | None
    verdict: Verdict
    drawings: Sequence[Drawing]  # for each view; none when it is withdrawn


def draw(fit: Fit) -> list[Drawing]:
    drawings = []
    for outline, view in zip(fit.outlines.seen, fit.views, strict=True):
        silhouette, matches = outline.silhouette, outline.matches
        zoom = np.divide(view.frame_shape[::-1], (view.camera.columns, view.camera.rows))
        points_px, seen = (silhouette.points_px + 0.5) * zoom - 0.5, matches.beliefs > 0.3
        error95_mm = 1.96 * np.repeat(error_sd_mm(fit, silhouette.ends[::2, 0]), 2)
        shown = np.flatnonzero(matches.inside & (outline.visible > 0.3))
        pieces = np.split(shown, 1 + np.flatnonzero((np.diff(shown) > 1) | (np.diff(silhouette.line[shown]) != 0)))
        lines = [
            DrawnBranch(branch=0, points_px=points_px[piece], error95_mm=error95_mm[piece], seen=seen[piece])
            for piece in pieces
            if len(piece) > 3
        ]
        drawings.append(Drawing(outline.pixel_mm / float(zoom[0]), lines))
    return drawings


def anatomy_of(bones: Sequence[Bone]) -> Anatomy:
    """A branch for each bone, holding some of its vertices. An overlay's lines name their bone by its index here."""
    samples = [bone.mesh.vertices_mm[:: len(bone.mesh.vertices_mm) // 500 + 1].copy() for bone in bones]
    digest = sha256()
    for bone, points in zip(bones, samples, strict=True):
        digest.update(bone.name.encode() + points.tobytes())
    return Anatomy(
        type="anatomy",
        id=digest.hexdigest()[:16],
        source="bone",
        solid=True,
        branches=[{"name": bone.name, "points_mm": points} for bone, points in zip(bones, samples, strict=True)],
    )


def estimate_of(bones: Sequence[Placed], frames: Sequence[Frame], ever_found: bool) -> Estimate:
    """The overlay is as reliable as the least reliable bone that it draws."""
    drawn = {index: bone for index, bone in enumerate(bones) if bone.drawings and bone.world_from_bone is not None}
    worst = min(bones, key=lambda bone: bone.verdict.reliability)
    reason = worst.verdict.reason or (f"looking for the {worst.name}" if worst.verdict.lost else None)
    if not drawn:
        return withheld(ever_found, reason or "")
    views = [
        DrawnView(
            geometry=frame.geometry.as_map(),
            pixel_mm=next(iter(drawn.values())).drawings[view].pixel_mm,
            branches=[{**line, "branch": index} for index, bone in drawn.items() for line in bone.drawings[view].lines],
        )
        for view, frame in enumerate(frames)
    ]
    poses = [
        BonePose(name=bone.name, world_from_bone=np.asarray(bone.world_from_bone), reliability=bone.verdict.reliability)
        for bone in drawn.values()
    ]
    reliability = min(pose["reliability"] for pose in poses)
    return Estimate(
        state="tracking",
        reliability=reliability,
        hidden_reliability=None,
        cardiac_phase=None,
        views=views,
        reason=reason,
        bones=poses,
    )
