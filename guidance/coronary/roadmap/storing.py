"""A study's roadmaps as plain values, for a checkpoint or a file."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from guidance.arrays import Floats
from guidance.coronary.coasting.catheter import Catheter, Landmark, Sample
from guidance.coronary.model import state
from guidance.coronary.roadmap.mapper import MOST_ROADMAPS, Roadmap
from guidance.coronary.saved import SavedTrack
from guidance.coronary.sensing.scene import Scene, observe
from guidance.coronary.stations import MOST_STATIONS, Station
from guidance.errors import Refusal
from guidance.geometry.tree import Tree
from guidance.messages import MAX_SIDE_PX, Frame

VERSION = 1
PICTURE_PX = 256  # along the longer side; enough to know a view again
MOST_TREES, MOST_BRANCHES, MOST_LENGTH_MM = 4, 400, 20_000.0
PLACE = ("chance", "beam", "noise_scale", "anchor_mm", "places_mm")  # of a saved track
STORED_S = 150.0  # by then a catheter may have slipped as far as one that was put in anew
OWNER = "patient_hash"  # only a file's values have this key, and their patient is not known to be the present one
# Each 3D tree, with the stations of which one must be recognised before it is used; None if it is this patient's.
InDepth = dict[Roadmap, list[Station] | None]


def stored(stations: Mapping[Station, Sequence[Roadmap]], in_depth: InDepth) -> dict[str, Any]:
    """Empty if there is nothing to keep."""
    views = [
        _stored_view(station.frame) | {"number": station.number, "roadmaps": flat}
        for station, roadmaps in stations.items()
        if (flat := [_stored_roadmap(each) for each in roadmaps if each.flat])
    ]
    trees = [
        _stored_roadmap(replace(tree, saved=None))
        | {"awaits": None if awaits is None else [station.number for station in awaits if station in stations]}
        for tree, awaits in in_depth.items()
    ]
    return {"roadmaps": VERSION, "views": views, "trees": trees} if views or trees else {}


def restored(values: Mapping[str, Any]) -> tuple[list[Station], InDepth]:
    """The stations with their roadmaps, and the 3D trees."""
    if values.get("roadmaps") != VERSION:
        raise Refusal("these are not roadmaps that this release can read; they may be of a later one")
    try:
        stations = [_station(view) for view in values["views"][-MOST_STATIONS:]]
        in_depth: InDepth = {
            _roadmap(tree): tree.get("awaits") and [each for each in stations if each.number in tree["awaits"]]
            for tree in values["trees"][-MOST_TREES:]
        }
        own = [each for each in stations if not any(each in (awaits or ()) for awaits in in_depth.values())]
        return stations, in_depth | {tree: own for tree in in_depth if OWNER in values and in_depth[tree] is None}
    except (LookupError, TypeError, ValueError, AttributeError, cv2.error) as error:
        raise Refusal(f"the roadmaps are damaged ({type(error).__name__})") from None


def _stored_view(frame: Frame) -> dict[str, Any]:
    scale = min(PICTURE_PX / max(frame.pixels.shape), 1)
    picture = cv2.resize(frame.pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    return {"picture": picture, "shape": frame.pixels.shape, "geometry": frame.geometry}


def _station(values: Mapping[str, Any]) -> Station:
    pixels = cv2.resize(values["picture"], np.minimum(values["shape"][::-1], MAX_SIDE_PX + 1).tolist())
    frame = Frame(0, 0.0, pixels, values["geometry"])
    frame.check()
    (view,) = observe([frame])
    scene = Scene(view)
    scene.pan(view, None)
    roadmaps = [_roadmap(each) for each in values["roadmaps"][-MOST_ROADMAPS:]]
    return Station([scene], frame, int(values["number"]), roadmaps=roadmaps, restored=True)


def _stored_roadmap(roadmap: Roadmap) -> dict[str, Any]:
    """The information matrix is most of the size. Its Cholesky factor is half as large, and bears single precision."""
    motion: dict[str, Floats] = roadmap.hypotheses.memory.arrays()
    factor = np.linalg.cholesky(motion.pop("information"))
    motion["factor"] = factor[np.tri(len(factor), dtype=bool)].astype(np.float32)
    place = {name: getattr(roadmap.saved, name) for name in PLACE} if roadmap.saved else None
    landmarks = roadmap.saved.catheters[0].landmarks if roadmap.saved else ()
    tip = [np.array(column, np.float32) for each in landmarks[:1] for column in zip(*each.samples, strict=True)]
    return {"tree": roadmap.tree, "motion": motion, "place": place, "tip": tip}


def _roadmap(values: Mapping[str, Any]) -> Roadmap:
    roadmap, motion = Roadmap.of(_checked(values["tree"])), dict(values["motion"])
    factor = np.zeros(2 * motion["mean"].shape)
    factor[np.tri(len(factor), dtype=bool)] = motion.pop("factor")
    # Without the motion that another release learnt, the tree is still found at the next injection.
    with suppress(Refusal):
        roadmap.hypotheses.memory.restore(motion | {"information": factor @ factor.T})
        if place := values["place"]:
            catheters = [_catheter(*values["tip"]) if values["tip"] else Catheter()]
            roadmap.saved = SavedTrack(frozenset([0]), catheters=catheters, **{name: place[name] for name in PLACE})
    return roadmap


def _catheter(times_s: Floats, weights: Floats, offsets_mm: Floats, covariances: Floats) -> Catheter:
    """From how its tip lay beside the vessels."""
    shapes = weights.reshape(-1, 1 + state.BEAT.stop), offsets_mm.reshape(-1, 2), covariances.reshape(-1, 2, 2)
    samples = tuple(map(Sample._make, zip(times_s, *(each.astype(float) for each in shapes), strict=True)))
    return Catheter((Landmark(None, samples[-1].offset_mm, samples),)).aged(STORED_S)


def _checked(tree: Tree) -> Tree:
    if not (0 < len(tree.branches) <= MOST_BRANCHES and 0 < tree.length_mm < MOST_LENGTH_MM):
        raise ValueError("not a coronary tree")
    return tree
