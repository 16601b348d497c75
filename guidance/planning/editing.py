"""A person's corrections to a tree: cut, join, set an ostium, rename.

A place is a branch's name for its start, `NAME:MM` or `NAME:end` for a point along it, or `X,Y,Z` in LPS millimetres.
Every place and name is read on the tree as it was before any correction.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from guidance.arrays import Floats
from guidance.errors import Refusal
from guidance.geometry.curves import arc_length, distances, stretches
from guidance.geometry.nodes import Nodes, chain_edges
from guidance.geometry.tree import Branch, Tree
from guidance.planning.arteries import TRUNKS
from guidance.planning.grafts import NAME as GRAFT
from guidance.planning.naming import named

NEAR_MM = 10.0  # a point that is further from every vessel is a mistake
MAX_JOIN_MM = 100.0
GIVEN = re.compile(r"(LM|LAD|LCX|RCA|PDA|PLV|Ramus|Conus|(D|S|OM|AM|PL|branch )\d+|.+\.\d+)")


@dataclass(frozen=True)
class Edits:
    cut: Sequence[str] = ()  # places: what lies beyond each goes, unless it is joined or given an ostium
    join: Sequence[str] = ()  # PLACE=PARENT: the vessel at the place is fed from the parent
    ostium: Sequence[str] = ()  # places
    rename: Sequence[str] = ()  # OLD=NEW


def edited(tree: Tree, edits: Edits, report: Callable[[str], object]) -> Tree:
    """Where blood now takes another way, or a trunk is another vessel, the other arteries are named afresh."""
    renames = {tree.find(old): new for old, new in map(_halves, edits.rename)}
    if len(renames) < len(edits.rename):
        raise Refusal("a branch is renamed twice")
    pins = {new: tree.branches[index].points_mm[-1] for index, new in renames.items() if new in TRUNKS}
    afresh = bool(edits.join or edits.ostium or pins)
    kept = [b.name * (not afresh or not GIVEN.fullmatch(b.name)) for b in tree.branches]
    stems = {tree.branches[index].name: new for index, new in renames.items()}  # D1.1 goes with D1
    kept = [re.sub(r".+?(?=(\.\d+)+$)", lambda stem: stems.get(stem[0], stem[0]), name, count=1) for name in kept]
    names = [renames.get(index, name) for index, name in enumerate(kept)]
    if twice := [new for new in renames.values() if [name.casefold() for name in names].count(new.casefold()) > 1]:
        raise Refusal(f"two branches would be called {twice[0]}; rename the other as well")
    renamed = tree.with_names(names)
    if not (afresh or edits.cut):
        return renamed
    nodes = _rewired(tree, renamed, edits)
    whole_mm, tree = tree.length_mm, replace(tree, branches=nodes.tree(by_name=True).branches)
    if not tree.branches:
        raise Refusal("the cuts leave nothing")
    if whole_mm - tree.length_mm > 1:
        report(f"{whole_mm - tree.length_mm:.0f} mm were cut off")
    if not afresh:
        return tree
    # A person's own names are put back once the arteries have been told apart.
    own = {b.name: b.points_mm[-1] for b in tree.branches if b.name and not GRAFT.search(b.name)}
    bare = tree.with_names([b.name * (b.name not in own) for b in tree.branches])
    tree = named(bare, divided=True, pins=pins, doubt=report)
    names = [branch.name for branch in tree.branches]
    for name, end_mm in own.items():
        index = int(np.argmin([distances(b.points_mm[1:], end_mm).min() for b in tree.branches]))
        if name not in names or name not in pins:
            names = [names[index] if other == name else other for other in names]
            names[index] = name
    return tree.with_names(names)


def _rewired(tree: Tree, renamed: Tree, edits: Edits) -> Nodes:
    nodes = Nodes.of(renamed)
    joins = [(_node(tree, child), parent) for child, parent in map(_halves, edits.join)]
    sources = [_node(tree, parent, nodes.points_mm[child]) for child, parent in joins]
    bridges = [_bridge(nodes, source, child) for source, (child, _) in zip(sources, joins, strict=True)]

    parent, unfed = nodes.parent.copy(), set()
    for node in (_node(tree, place) for place in edits.cut):
        loose = [node, *(child for each in _bridge_through(tree, node) for child in (each, *nodes.children[each]))]
        parent[loose] = -1
        unfed.update(loose)
    cut = replace(nodes, parent=parent.copy())
    for (child, _), source in zip(joins, sources, strict=True):
        if cut.path_to(source)[0] == cut.path_to(child)[0]:
            parent[child] = -1  # it is moved within its own tree
    parted = replace(nodes, parent=parent)
    roots = {root: root for root in np.flatnonzero(parent < 0).tolist() if root not in unfed}
    ostia = [_node(tree, place) for place in edits.ostium]
    if len({parted.path_to(node)[0] for node in ostia}) < len(ostia):
        raise Refusal("two of the ostia are on one tree; --cut it where its two parts touch")
    roots |= {parted.path_to(node)[0]: node for node in ostia}

    edges, start = [parted.edges], len(parent)
    feeds = {parted.path_to(j[0])[0]: parted.path_to(source)[0] for j, source in zip(joins, sources, strict=True)}
    if len(feeds) < len(joins):
        raise Refusal("a vessel is joined twice")
    roots = {part: root for part, root in roots.items() if part not in feeds}
    for part in feeds:
        for _ in feeds:
            part = feeds.get(part, part)
        if part not in roots:
            raise Refusal("a vessel cannot be joined to one that it feeds, or that is cut off")
    for (child, _), source, line in zip(joins, sources, bridges, strict=True):
        edges.append(chain_edges(np.r_[source, start + np.arange(len(line.points_mm)), child]))
        start += len(line.points_mm)
    return Nodes.of(Tree((*renamed.branches, *bridges))).rooted(np.vstack(edges), list(roots.values()))


def _bridge(nodes: Nodes, source: int, child: int) -> Branch:
    """The inferred points between two nodes."""
    ends = nodes.branch([source, child])
    if (gap_mm := ends.length_mm) > MAX_JOIN_MM:
        raise Refusal(f"a join would span {gap_mm:.0f} mm; the limit is {MAX_JOIN_MM:.0f}")
    radius_mm = None if ends.radius_mm is None else ends.radius_mm[[1, 1]]
    line = replace(ends, radius_mm=radius_mm).interpolated(np.linspace(0, 1, int(2 * gap_mm) + 3)[1:-1])
    return replace(line, inferred=np.full(len(line.points_mm), gap_mm > 2), calcium=None)


def _bridge_through(tree: Tree, node: int) -> list[int]:
    """The inferred stretch of its own branch that a node is in or starts, which is no vessel once it is cut."""
    for start, branch in zip(tree.offsets, tree.branches, strict=False):
        if branch.inferred is not None and node >= start:
            for first, stop in stretches(branch.inferred):
                if first - 1 <= node - start < stop:
                    return list(range(start + first, start + stop))
    return []


def _node(tree: Tree, place: str, towards_mm: Floats | None = None) -> int:
    """Its index among the tree's points. With `towards_mm`, a bare name is the branch's nearest point to that."""
    if re.fullmatch(r"(\s*[-+]?(\d+\.?\d*|\.\d+)\s*(,|$)){3}", point := place.strip("()[] ,")):
        gaps_mm = distances(tree.points_mm, np.array(point.split(","), float))
        if gaps_mm.min() > NEAR_MM:
            raise Refusal(f"{place} is {gaps_mm.min():.0f} mm from the nearest vessel; points are LPS millimetres")
        return int(gaps_mm.argmin())
    found = re.fullmatch(r"(.+?)\s*:\s*(?:end|(\d+\.?\d*)\s*(?:mm)?)", place, re.IGNORECASE)
    index = tree.find(found[1] if found else place)
    branch = tree.branches[index]
    along_mm = arc_length(branch.points_mm)
    bare_mm = 0.0 if towards_mm is None else branch.along_mm(towards_mm)
    at_mm = float(found[2] or along_mm[-1]) if found else bare_mm
    if at_mm > along_mm[-1] + 1:
        raise Refusal(f"{branch.name} is only {along_mm[-1]:.0f} mm long")
    return tree.offsets[index] + int(np.abs(along_mm - at_mm).argmin())


def _halves(edit: str) -> tuple[str, str]:
    first, _, second = (part.strip() for part in edit.partition("="))
    if not (first and second and second.isprintable() and len(second) <= 64):
        raise Refusal(f"{edit!r} must be two names or places with = between them, as in D2=LAD")
    return first, second
