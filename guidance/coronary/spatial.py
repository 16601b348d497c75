"""The moving tree in three dimensions, with an honest figure for the depth that one view hardly shows."""

from collections.abc import Sequence

import numpy as np

from guidance.coronary.model import state
from guidance.coronary.step import Step
from guidance.coronary.track import Track
from guidance.records import DrawnView, MovingBranch

ISOCENTRE_OFFSET_MM = 3.0  # between the planes of a biplane room


def moving_tree(track: Track, step: Step, drawn: Sequence[DrawnView]) -> list[MovingBranch]:
    """Each point lies on the ray through its pixel in the first view, at the depth that the model gives it."""
    model, window, placement = track.model, track.smoother.window, step.placements[0]
    projection, frame = placement.projection, placement.state
    camera, weights = projection.camera, np.r_[1, frame[: state.BREATH + 1]]
    displacement_mm = model.basis @ np.tensordot(weights, model.fields(window.shared), 1)
    depth_mm = camera.depth_mm(projection.placed_mm + displacement_mm)
    spans = [model.vessels.spans[branch["branch"]] for branch in drawn[0]["branches"]]
    kept, pixels = np.r_[tuple(spans)], np.vstack([branch["points_px"] for branch in drawn[0]["branches"]])

    by_depth = np.kron(np.eye(model.modes), camera.beam)
    by_shared = np.hstack([weight * by_depth[:, :size] for weight, size in zip(weights, model.sizes, strict=True)])
    if len(drawn) > 1:
        # The second view says how far along the beam the whole tree lies.
        other, points_mm = step.placements[1].projection.camera, camera.unproject(pixels, depth_mm[kept])
        slope = other.jacobian(points_mm) @ camera.beam
        miss = np.vstack([branch["points_px"] for branch in drawn[1]["branches"]]) - other.project(points_mm)
        depth_mm += (slope * miss).sum() / (np.square(slope).sum() + 1e-6)
        by_shared[0], shared_mm2 = 0, ISOCENTRE_OFFSET_MM**2
    else:
        zoom = projection.table.stop - 1
        shared_mm2 = depth_mm.mean() ** 2 * placement.expected.covariance[zoom, zoom]
        depth_mm -= depth_mm.mean() * frame[zoom]
    root = window.root(by_shared, np.zeros((model.modes, len(frame))))
    covariance = root.T @ root + np.diag(model.rest_variance[::2])
    depth95_mm = 1.96 * np.sqrt(np.einsum("ik,ik->i", model.basis @ covariance, model.basis) + shared_mm2)
    return [
        MovingBranch(
            branch=branch["branch"],
            points_mm=camera.unproject(branch["points_px"], depth_mm[span]).round(2),
            depth95_mm=depth95_mm[span].round(1),
        )
        for branch, span in zip(drawn[0]["branches"], spans, strict=True)
    ]
