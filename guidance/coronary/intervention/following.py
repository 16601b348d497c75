"""Follows places from one anatomy to the next, as roadmaps replace each other."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from guidance.coronary.intervention.places import Drawing, located, place_at
from guidance.coronary.intervention.routes import Routes
from guidance.errors import Refusal
from guidance.messages import Place
from guidance.records import Anatomy, DrawnView

MOST_ANATOMIES = 48  # more than a display can step back through
MOST_EARLIER = 16
TRIED_AT = (1, 4, 7, 10, 13)  # frames of a new anatomy: a place that was seen at one phase is found best near it


@dataclass(eq=False)
class Sighting:
    """An anatomy, as it was first and last drawn since it became the present one."""

    routes: Routes
    first: Drawing | None = None
    last: Drawing | None = None
    frames: int = 0

    @property
    def id(self) -> str:
        return self.routes.anatomy["id"]


@dataclass(eq=False)
class Followed:
    """It is looked for as it was last seen, and then set right by how it was picked, so that errors do not add up."""

    picked: Place
    latest: Place | None = None
    positions: dict[str, float] = field(default_factory=dict)  # by anatomy

    def enter(self, sighting: Sighting, drawing: Drawing | None) -> bool:
        if sighting.id not in self.positions:
            near = located(self.latest, sighting.routes, drawing) if self.latest else None
            for found in (near, located(self.picked, sighting.routes, drawing, near)):
                self.positions |= {} if found is None else {sighting.id: found}
        return sighting.id in self.positions

    def leave(self, sighting: Sighting, drawing: Drawing | None) -> None:
        if drawing and sighting.id in self.positions:
            self.latest = place_at(sighting.routes, self.positions[sighting.id], drawing)


class Sightings(list[Sighting]):
    """The recent anatomies, the present one last."""

    def see(self, anatomy: Anatomy, view: DrawnView | None, followed: Iterable[Followed]) -> bool:
        """Call with the present anatomy, and its first view if it is drawn. Returns whether there is any news."""
        due = is_new = not self or self[-1].id != anatomy["id"]
        if is_new:
            self.leave(followed)
            others = [each for each in self if each.id != anatomy["id"]]
            self[:] = [*others[1 - MOST_ANATOMIES :], Sighting(Routes(anatomy))]
        present = self[-1]
        if view and view["branches"] and not anatomy.get("solid"):
            present.last, present.frames = Drawing(present.routes, view), present.frames + 1
            present.first, due = present.first or present.last, due or present.frames in TRIED_AT
        wanting = [each for each in followed if present.id not in each.positions] if due else []
        return bool([each for each in wanting if each.enter(present, present.last)]) or is_new

    def leave(self, followed: Iterable[Followed]) -> None:
        for each in followed if self else ():
            each.leave(self[-1], self[-1].last)

    def named(self, anatomy: str) -> Sighting:
        for sighting in self:
            if sighting.id == anatomy:
                return sighting
        raise Refusal("the anatomy has changed since that point was picked")

    def traced(self, place: Place) -> Followed:
        """From the anatomy that it was picked on, back through the earlier ones and on to the present."""
        own = next((index for index, each in enumerate(self) if each.id == place.anatomy), len(self) - 1)
        followed = Followed(place)
        for sighting in self[: own + 1][::-1][:MOST_EARLIER]:
            if followed.enter(sighting, sighting.last):
                followed.leave(sighting, sighting.first)
        followed.latest = None
        for sighting in self[own + 1 :]:
            if followed.enter(sighting, sighting.first):
                followed.leave(sighting, sighting.last)
        return followed
