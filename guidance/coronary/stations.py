"""The positions that the C-arm has been in, known by their angles, or where none are given, by their pictures."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from guidance.arrays import Floats
from guidance.coronary.roadmap.mapper import Roadmap
from guidance.coronary.saved import SavedTrack
from guidance.coronary.sensing.observation import Observation
from guidance.coronary.sensing.scene import Scene, turn_deg

MOST_STATIONS = 12
FOLLOWED_TURN_DEG = 6.0  # from one frame to the next; a rotational run turns by about 2°
SAME_PICTURE = 0.72  # the likeness of two backgrounds, for them to be one view when nothing else says so


@dataclass(eq=False)
class Station:
    scenes: list[Scene]
    saved: SavedTrack | None = None  # of the CT's tree
    roadmaps: list[Roadmap] = field(default_factory=list)

    def turn_deg(self, views: Sequence[Observation]) -> float:
        if [scene.shape for scene in self.scenes] != [view.features.shape for view in views]:
            return np.inf
        return max(turn_deg(scene.geometry, view.geometry) for scene, view in zip(self.scenes, views, strict=True))


class Stations:
    def __init__(self, same_view_deg: float) -> None:
        self._same_view_deg = same_view_deg
        self._stations: list[Station] = []  # the present one last

    @property
    def present(self) -> Station | None:
        return self._stations[-1] if self._stations else None

    def forget(self) -> None:
        self._stations = [Station(station.scenes) for station in self._stations[-1:]]

    def follows(self, views: Sequence[Observation]) -> bool:
        return bool(self._stations) and self._stations[-1].turn_deg(views) <= FOLLOWED_TURN_DEG

    def arrive(self, views: Sequence[Observation]) -> tuple[Floats, Floats]:
        """Makes the station of these views the present one. Returns what `pan` does, since the last frame there."""
        near = [station for station in self._stations if station.turn_deg(views) <= self._same_view_deg]
        likeness = {station: station.scenes[0].likeness(views[0]) for station in near}
        station = max(near, key=likeness.__getitem__, default=None)
        if not station or (views[0].angles_assumed and likeness[station] < SAME_PICTURE):
            station = Station([Scene(view) for view in views])
        self._stations = [other for other in self._stations[1 - MOST_STATIONS :] if other is not station] + [station]
        return self.pan(views, None)

    def pan(self, views: Sequence[Observation], step_s: float | None) -> tuple[Floats, Floats]:
        """For each view, the table's move and its uncertainty."""
        pans = [scene.pan(view, step_s) for scene, view in zip(self._stations[-1].scenes, views, strict=True)]
        return np.array([pan.by_mm for pan in pans]), np.array([pan.slack_mm for pan in pans])
