"""What takes up guidance again without contrast, when the pedal goes down at the same angle or at another."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from guidance.arrays import Floats
from guidance.coronary.coasting.catheter import Catheter
from guidance.coronary.fitting.filling import Filling
from guidance.coronary.hypotheses import Hypotheses
from guidance.coronary.model import state
from guidance.coronary.model.projection import Projection
from guidance.coronary.sensing.observation import Instant
from guidance.coronary.track import Track, ViewTrack
from guidance.coronary.trust.identity import Identity

TRUSTED = 0.7  # the chance of being right, for a track to be taken up again
SAME_SIDE = 0.8  # the chance that the catheter at a new angle is still in the same ostium
DEPTH_MM = 20.0  # the spread of a tree along the beam
BORNE_OUT_S = 0.6
GAP_MM = 2.0  # how far the heart may have settled elsewhere in a pause, beside the background


@dataclass(frozen=True, eq=False)
class SavedTrack:
    """A track put by. It holds places in the image, since other angles go on changing the 3D model."""

    groups: frozenset[int]
    chance: float  # of being right
    beam: Floats
    noise_scale: float
    anchor_mm: Floats
    catheters: Sequence[Catheter]
    places_mm: Sequence[Floats]  # of the tree's middle in each view, between beats and breaths

    @classmethod
    def of(cls, track: Track | None) -> "SavedTrack | None":
        if not track or track.identity.chance < TRUSTED or not track.smoother.window.slots:
            return None
        frame = track.smoother.window.newest.copy()
        frame[: state.BREATH_RATE + 1] = 0
        places_mm = [
            _middle_mm(own.projection, track.groups, track.smoother.window.shared, frame) for own in track.views
        ]
        catheters = [own.catheter.aged(track.clock_s) for own in track.views]
        return cls(
            track.groups,
            track.identity.chance,
            track.views[0].projection.camera.beam,
            track.noise_scale,
            track.views[0].projection.anchor_mm,
            catheters,
            places_mm,
        )

    def resume(self, hypotheses: Hypotheses, instant: Instant, after_gap: bool, same_place: bool) -> None:
        """Where the background is not recognised, only the catheter places the tree; at a new angle, only its tip."""
        hypotheses.begin(after_gap, self.anchor_mm if same_place or hypotheses.vessels.source != "ct" else None)
        projections = hypotheses.projections(instant.views)
        smoother = hypotheses.memory.smoother(len(projections), hypotheses.rhythm)
        catheters = self.catheters if same_place else [Catheter()] * len(projections)
        # Its lines were borne out then, and a puff that does not reach them is no sign against them.
        filling = Filling.unknown(hypotheses.vessels)
        filling = replace(filling, own_s=filling.own_s + BORNE_OUT_S)
        views = [ViewTrack.new(each, filling, own) for each, own in zip(projections, catheters, strict=True)]
        track = Track(smoother, views, self.groups)
        track.noise_scale = self.noise_scale
        track.identity = Identity(inherited=self.chance * (1 if same_place else SAME_SIDE))
        if hypotheses.vessels.source != "ct":  # a flat tree cannot turn
            track.unseen_mm = DEPTH_MM * np.linalg.norm(projections[0].camera.beam - self.beam)
        window, tables = smoother.window, {}
        for index, projection in enumerate(projections):
            if same_place and np.isfinite(slack_mm := instant.slack_mm[index]):
                shift_mm = self.places_mm[index] - _middle_mm(projection, self.groups, window.shared, 0 * window.newest)
                tables[index] = shift_mm + instant.pans_mm[index], np.hypot(slack_mm, GAP_MM)
        track.start, hypotheses.tracks = state.Start(tables), [track]


def _middle_mm(projection: Projection, groups: frozenset[int], shared: Floats, frame: Floats) -> Floats:
    coefficients = projection.predict(shared, frame, np.zeros(state.BEAT.stop))[0]
    return projection.of(projection.model.vessels.part(groups)).node_basis.mean(axis=0) @ coefficients.reshape(-1, 2)
