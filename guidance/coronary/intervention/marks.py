"""The target and the stent plan, followed from one anatomy to the next. It reads only what is published."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from guidance.coronary.intervention import stent
from guidance.coronary.intervention.places import Drawing, located, place_at
from guidance.coronary.intervention.routes import Routes, at
from guidance.errors import Refusal
from guidance.messages import Mark, MarkKind, Place
from guidance.records import Anatomy, Device, DrawnView, Marked

MOST_ANATOMIES = 48  # more than a display can step back through
MOST_EARLIER = 16
TRIED_AT = (1, 4, 7, 10, 13)  # frames of a new anatomy: a place that was seen at one phase is found best near it
MAIN_VESSELS = ("LM", "LAD", "LCX", "RCA")
ENTERED_MM = 3.0  # past a fork, for a wire to have taken that branch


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


class Marks:
    def __init__(self) -> None:
        self.marked: dict[str, Marked] = {}  # by anatomy. It is replaced on a change, and never altered
        self.vessel: stent.Straightened | None = None  # the stent's, on the latest anatomy that has it
        self._seen: list[Sighting] = []  # the present one last
        self._followed: dict[MarkKind, list[Followed]] = {}

    @property
    def kinds(self) -> tuple[MarkKind, ...]:
        return tuple(self._followed)

    def see(self, anatomy: Anatomy, view: DrawnView | None) -> None:
        """Call with the present anatomy after every message, and with its first view whenever it is drawn."""
        changed = is_new = not self._seen or self._seen[-1].id != anatomy["id"]
        if is_new:
            self._leave()
            others = [each for each in self._seen if each.id != anatomy["id"]]
            in_depth = [
                each for each in others[: 1 - MOST_ANATOMIES] if each.id == anatomy.get("reconstruction", anatomy)["id"]
            ]
            self._seen = [*in_depth, *others[1 - MOST_ANATOMIES :], Sighting(Routes(anatomy))]
        present = self._seen[-1]
        if view and view["branches"] and not anatomy.get("solid"):
            present.last, present.frames = Drawing(present.routes, view), present.frames + 1
            present.first, changed = present.first or present.last, changed or present.frames in TRIED_AT
        wanting = [each for each in self._all() if present.id not in each.positions] if changed else []
        if [each for each in wanting if each.enter(present, present.last)] or (is_new and self._followed):
            self._measure([present])

    def mark(self, kind: MarkKind, anatomy: str, spots: Sequence[tuple[int, float]]) -> Mark:
        """The message that marks these branches and points of a recent anatomy. A stent may be given by one."""
        sighting = self.sighting(anatomy)
        routes, positions = sighting.routes, [sighting.routes.position(*spot) for spot in spots]
        if kind == "stent":
            positions = stent.proposed(routes, positions[0]) if len(positions) == 1 else positions
            if not stent.measured(routes, positions):
                raise Refusal("one landing mark must be upstream of the other")
        return Mark(kind, tuple(place_at(routes, position, sighting.last) for position in positions))

    def sighting(self, anatomy: str) -> Sighting:
        for sighting in self._seen:
            if sighting.id == anatomy:
                return sighting
        raise Refusal("the anatomy has changed since that point was picked")

    def take(self, mark: Mark) -> None:
        self._followed[mark.kind] = [self.traced(place) for place in mark.places]
        self._followed = {kind: followed for kind, followed in self._followed.items() if followed}
        self.marked, self.vessel = {}, None
        self._measure(self._seen)

    def messages(self) -> list[Mark]:
        """They give the marks to a new session."""
        self._leave()
        return [Mark(kind, tuple(each.latest or each.picked for each in own)) for kind, own in self._followed.items()]

    def traced(self, place: Place) -> Followed:
        """From the anatomy that it was picked on, back through the earlier ones and on to the present."""
        own = next((index for index, each in enumerate(self._seen) if each.id == place.anatomy), len(self._seen) - 1)
        followed = Followed(place)
        for sighting in self._seen[: own + 1][::-1][:MOST_EARLIER]:
            if followed.enter(sighting, sighting.last):
                followed.leave(sighting, sighting.first)
        followed.latest = None
        for sighting in self._seen[own + 1 :]:
            if followed.enter(sighting, sighting.first):
                followed.leave(sighting, sighting.last)
        return followed

    def guided(self, device: Device) -> Device:
        """A wire with its way to the target: how far it has to go, and whether it has turned off."""
        if (branch := device.get("branch")) is None or (point := device.get("point")) is None:
            return device
        routes = self._seen[-1].routes
        tip, entry = routes.position(branch, point), routes.anatomy["branches"][branch]
        along_mm, origin_mm = float(at(routes.along_mm, tip)), routes.along_mm[routes.starts[branch]]
        minor = entry.get("parent") is not None and entry["name"] not in MAIN_VESSELS
        aside, to_go_mm = minor and along_mm - origin_mm > ENTERED_MM, None
        if target := self.marked.get(routes.anatomy["id"], {}).get("target"):
            goal = routes.position(target["branch"], target["point"])
            if (parting_mm := routes.parting_mm(tip, goal)) is not None:
                beyond_mm, short_mm = along_mm - parting_mm, target["along_mm"] - parting_mm
                passed = short_mm < 1
                aside = aside and branch != target["branch"] if passed else beyond_mm > ENTERED_MM
                to_go_mm = round(short_mm - beyond_mm if passed else short_mm + beyond_mm, 1)
        return {**device, "side_branch": bool(aside), "target_mm": to_go_mm}

    def _all(self) -> list[Followed]:
        return [each for followed in self._followed.values() for each in followed]

    def _leave(self) -> None:
        for sighting in self._seen[-1:]:
            for followed in self._all():
                followed.leave(sighting, sighting.last)

    def _measure(self, sightings: Iterable[Sighting]) -> None:
        marked = {each.id: self.marked[each.id] for each in self._seen if each.id in self.marked}
        for sighting in sightings:
            routes, found = sighting.routes, Marked()
            for kind, followed in self._followed.items():
                positions = [each.positions[sighting.id] for each in followed if sighting.id in each.positions]
                if kind == "target" and positions:
                    found["target"] = routes.spot(positions[0])
                elif len(positions) == 2 and (plan := stent.measured(routes, positions)):
                    found["stent"], self.vessel = plan
            marked |= {sighting.id: found} if found else {}
        self.marked = marked
