"""The page's request for the best views of a stretch of the published anatomy."""

from dataclasses import asdict

from aiohttp import web

from guidance.geometry.tree import Branch, Tree
from guidance.planning.viewpoints import view_map
from guidance.records import WITH_DEPTH, Anatomy
from guidance.wire.records import to_json


def view_map_response(anatomy: Anatomy | None, query: dict[str, str]) -> web.Response:
    anatomy = anatomy and anatomy.get("reconstruction", anatomy)
    if anatomy is None or anatomy["source"] not in WITH_DEPTH:
        return web.Response(status=409, text="choosing views needs the patient's CT, or injections from two angles")
    branches = tuple(
        Branch(
            branch["name"],
            branch["points_mm"],
            -1 if (parent := branch.get("parent")) is None else parent,
            branch.get("radius_mm"),
        )
        for branch in anatomy["branches"]
    )
    try:
        rated = view_map(Tree(branches), int(query["branch"]), float(query["from_mm"]), float(query["to_mm"]))
    except (KeyError, ValueError):
        return web.Response(status=400, text="branch, from_mm and to_mm must name a stretch of the anatomy")
    answer = asdict(rated) | {"foreshortening": rated.foreshortening.round(3), "overlap": rated.overlap.round(3)}
    return web.Response(body=to_json(answer), content_type="application/json")
