"""The target and the stent plan, and each wire's way to the target. It reads only what is published."""

from collections.abc import Iterable, Sequence
from typing import cast

from guidance.coronary.intervention import stent
from guidance.coronary.intervention.following import Followed, Sighting, Sightings
from guidance.coronary.intervention.places import place_at
from guidance.coronary.intervention.routes import Routes, at
from guidance.errors import Refusal
from guidance.messages import Mark, MarkKind
from guidance.records import Anatomy, Device, DrawnView, Marked, Overlay, Spot

MAIN_VESSELS = ("LM", "LAD", "LCX", "RCA")
ENTERED_MM = 3.0  # past a fork, for a wire to have taken that branch


class Marks:
    def __init__(self) -> None:
        self.marked: dict[str, Marked] = {}  # by anatomy. It is replaced on a change, and never altered
        self.vessel: stent.Straightened | None = None  # the stent's, on the latest anatomy that has it
        self.seen = Sightings()
        self._followed: dict[MarkKind, list[Followed]] = {}

    @property
    def kinds(self) -> tuple[MarkKind, ...]:
        return tuple(self._followed)

    def see(self, anatomy: Anatomy, view: DrawnView | None) -> None:
        """Call with the present anatomy after every message, and with its first view whenever it is drawn."""
        if self.seen.see(anatomy, view, self._all()) and self._followed:
            self._measure(self.seen[-1:])

    def add_to(self, overlay: Overlay) -> None:
        """Of an anatomy that has been seen."""
        marked = self.marked.get(overlay["anatomy"] or "", {})
        overlay.update(marked)
        if overlay["anatomy"] and "devices" in overlay:
            routes = self.seen.named(overlay["anatomy"]).routes
            overlay["devices"] = [_guided(device, routes, marked.get("target")) for device in overlay["devices"]]

    def mark(self, kind: MarkKind, anatomy: str, spots: Sequence[tuple[int, float]]) -> Mark:
        """The message that marks these branches and points of a recent anatomy. A stent may be given by one."""
        sighting = self.seen.named(anatomy)
        routes, positions = sighting.routes, [sighting.routes.position(*spot) for spot in spots]
        if kind == "stent":
            positions = stent.proposed(routes, positions[0]) if len(positions) == 1 else positions
            if not stent.measured(routes, positions):
                raise Refusal("one landing mark must be upstream of the other")
        return Mark(kind, tuple(place_at(routes, position, sighting.last) for position in positions))

    def take(self, mark: Mark) -> None:
        self._followed[mark.kind] = [self.seen.traced(place) for place in mark.places]
        self._followed = {kind: followed for kind, followed in self._followed.items() if followed}
        self.marked, self.vessel = {}, None
        self._measure(self.seen)

    def recall(self, overlays: Iterable[Overlay]) -> None:
        """Takes the marks that these were published with, the last for each anatomy."""
        for overlay in overlays:
            own = {key: value for key, value in overlay.items() if key in Marked.__annotations__}
            self.marked = self.marked | {overlay["anatomy"] or "": cast(Marked, own)}

    def messages(self) -> list[Mark]:
        """They give the marks to a new session."""
        self.seen.leave(self._all())
        return [Mark(kind, tuple(each.latest or each.picked for each in own)) for kind, own in self._followed.items()]

    def _all(self) -> list[Followed]:
        return [each for followed in self._followed.values() for each in followed]

    def _measure(self, sightings: Iterable[Sighting]) -> None:
        marked = {each.id: self.marked[each.id] for each in self.seen if each.id in self.marked}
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


def _guided(device: Device, routes: Routes, target: Spot | None) -> Device:
    """A wire with how far it has to go, and whether it has turned off: from the target's way, or else a main vessel."""
    if (branch := device.get("branch")) is None or (point := device.get("point")) is None:
        return device
    tip, entry = routes.position(branch, point), routes.anatomy["branches"][branch]
    along_mm, origin_mm = float(at(routes.along_mm, tip)), routes.along_mm[routes.starts[branch]]
    minor = entry.get("parent") is not None and entry["name"] not in MAIN_VESSELS
    aside, to_go_mm = minor and along_mm - origin_mm > ENTERED_MM, None
    if (
        target
        and (parting_mm := routes.parting_mm(tip, routes.position(target["branch"], target["point"]))) is not None
    ):
        beyond_mm, short_mm = along_mm - parting_mm, target["along_mm"] - parting_mm
        passed = short_mm < 1
        aside = aside and branch != target["branch"] if passed else beyond_mm > ENTERED_MM
        to_go_mm = round(short_mm - beyond_mm if passed else short_mm + beyond_mm, 1)
    return {**device, "side_branch": bool(aside), "target_mm": to_go_mm}
