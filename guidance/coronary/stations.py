"""The positions that the C-arm has been in, known by their angles, or where none are given, by their pictures."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from guidance.coronary.roadmap.mapper import Roadmap
from guidance.coronary.saved import SavedTrack
from guidance.coronary.sensing.observation import Observation
from guidance.coronary.sensing.scene import Pan, Scene, turn_deg
from guidance.messages import Frame

MOST_STATIONS = 12
FOLLOWED_TURN_DEG = 6.0  # from one frame to the next; a rotational run turns by about 2°
# When nothing else tells of the view, the likeness that a background needs to that of an earlier run, and to that of
# the frame before.
SAME_PICTURE, SAME_RUN = 0.66, 0.3
SAME_PATIENT = 0.72  # for a restored station: two people's spine and diaphragm in one standard view can reach 0.67


@dataclass(eq=False)
class Station:
    scenes: list[Scene]
    frame: Frame  # the first view's last
    number: int  # in the order of their first visits
    saved: SavedTrack | None = None  # of the CT's tree
    roadmaps: list[Roadmap] = field(default_factory=list)
    restored: bool = False  # and not visited since, so the patient may lie otherwise, or be another

    def turn_deg(self, views: Sequence[Observation]) -> float:
        if [scene.shape for scene in self.scenes] != [view.features.shape for view in views]:
            return np.inf
        return max(turn_deg(scene.geometry, view.geometry) for scene, view in zip(self.scenes, views, strict=True))

    def tried(self, views: Sequence[Observation], step_s: float | None) -> tuple[list[Scene], list[Pan]]:
        """What its scenes would become if these views were taken here."""
        scenes = [scene.copy() for scene in self.scenes]
        return scenes, [scene.pan(view, step_s) for scene, view in zip(scenes, views, strict=True)]


class Stations:
    def __init__(self, same_view_deg: float) -> None:
        self._same_view_deg = same_view_deg
        self.visited: list[Station] = []  # the present one last

    @property
    def present(self) -> Station | None:
        return self.visited[-1] if self.visited else None

    def forget(self) -> None:
        self.visited = [Station(station.scenes, station.frame, 0) for station in self.visited[-1:]]

    def stay(self, frame: Frame, views: Sequence[Observation], step_s: float) -> list[Pan] | None:
        """Each view's move since the frame before; None if the arm has jumped to another position."""
        if not (station := self.present) or station.turn_deg(views) > FOLLOWED_TURN_DEG:
            return None
        scenes, pans = station.tried(views, step_s)
        if views[0].angles_assumed and pans[0].likeness < SAME_RUN:
            return None
        station.scenes, station.frame = scenes, frame
        return pans

    def arrive(self, frame: Frame, views: Sequence[Observation]) -> list[Pan]:
        """Makes the station of these views the present one. Returns each view's move since the last frame there."""
        # A position where nothing was learnt must not crowd out, or be taken for, one where something was.
        self.visited = [station for station in self.visited if station.saved or station.roadmaps]
        near = {each: each.tried(views, None) for each in self.visited if each.turn_deg(views) <= self._same_view_deg}
        station = max(near, key=lambda each: near[each][1][0].likeness, default=None)
        least = SAME_PATIENT if station and station.restored else SAME_PICTURE if views[0].angles_assumed else -np.inf
        if not station or near[station][1][0].likeness < least:
            number = max((each.number + 1 for each in self.visited), default=0)
            station = Station([Scene(view) for view in views], frame, number)
            near[station] = station.tried(views, None)
        (station.scenes, pans), station.frame, station.restored = near[station], frame, False
        self.visited = [*[other for other in self.visited if other is not station][1 - MOST_STATIONS :], station]
        return pans
