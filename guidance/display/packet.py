"""One instant as the browser gets it, live or in a report: the overlay and the pictures that it belongs to.

A packet is a little-endian uint32 that gives the length of a JSON header, the header, then one JPEG for each view.
"""

import struct
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from guidance.display.greys import greys
from guidance.geometry.carm import Geometry
from guidance.messages import Frame
from guidance.records import WITH_DEPTH, Anatomy, DrawnView, Overlay
from guidance.wire.records import to_json

JPEG_QUALITY = 85


def pack(overlay: Overlay, views: Sequence[Frame], anatomy: Anatomy | None = None) -> bytes:
    """With the `anatomy` of a CT, the overlay gains a moving 3D tree if it has none."""
    jpegs = [cv2.imencode(".jpg", greys(view.pixels), (cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY))[1] for view in views]
    images = [
        {
            "rows": view.pixels.shape[0],
            "columns": view.pixels.shape[1],
            "geometry": view.geometry.as_map(),
            "bytes": len(jpeg),
        }
        for view, jpeg in zip(views, jpegs, strict=True)
    ]
    shown = {**overlay, "views": [_rounded(view) for view in overlay["views"]]}
    if anatomy is not None and anatomy["source"] in WITH_DEPTH and overlay["views"] and "tree" not in overlay:
        shown["tree"] = _lifted(overlay["views"][0], anatomy, views[0])
    header = to_json({"overlay": shown, "images": images})
    return b"".join([struct.pack("<I", len(header)), header, *(jpeg.data for jpeg in jpegs)])


def _rounded(view: DrawnView) -> dict[str, Any]:
    """To a hundredth, which is a third of the text to parse."""
    branches = [
        {**branch, "points_px": branch["points_px"].round(2), "error95_mm": branch["error95_mm"].round(2)}
        for branch in view["branches"]
    ]
    return {**view, "branches": branches}


def _lifted(view: DrawnView, anatomy: Anatomy, frame: Frame) -> list[dict[str, Any]]:
    """The drawn lines put back at the CT's depths, so that the 3D view beats without every subscriber paying for it."""
    geometry = Geometry.parse(view["geometry"])
    if geometry.missing or not view["branches"]:
        return []
    camera = geometry.camera(*frame.pixels.shape)
    indices = [branch["branch"] for branch in view["branches"]]
    lines_px = [branch["points_px"] for branch in view["branches"]]
    ct_mm = np.concatenate([anatomy["branches"][index]["points_mm"] for index in indices])
    points_mm = camera.unproject(np.concatenate(lines_px), camera.depth_mm(ct_mm - ct_mm.mean(axis=0))).round(1)
    lines_mm = np.split(points_mm, np.cumsum([len(line) for line in lines_px])[:-1])
    return [{"branch": index, "points_mm": line} for index, line in zip(indices, lines_mm, strict=True)]
