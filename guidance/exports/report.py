"""One HTML file that needs nothing else: the live page's own modules, every frame, and the plots."""

import re
import zlib
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from html import escape
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any, TextIO

import numpy as np

from guidance import __version__
from guidance.coronary.intervention.routes import Routes
from guidance.coronary.intervention.stent import straightened
from guidance.display.drawing import RELIABLE
from guidance.display.packet import pack
from guidance.errors import Refusal
from guidance.exports.result import Result, Write
from guidance.exports.summary import Summary
from guidance.records import Anatomy, Stent
from guidance.wire.records import to_json

STATIC = files("guidance.display") / "static"
IMPORTED = re.compile(r'from "\./(\w+\.js)"')
MAX_BYTES = 1 << 30  # browsers give up on much more
BESIDE_MM = 4.0  # clear of any coronary artery


@contextmanager
def report_writer(path: Path, title: str) -> Iterator[Write]:
    with path.open("w", encoding="utf-8", errors="replace") as file:
        file.write(_page(title))
        report = _Report(file)
        yield report.add
        report.finish()


class _Report:
    """Frames go to the file as they come, each in an element that is decoded only when it is shown."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._summary = Summary()
        self._anatomies: dict[str, Anatomy] = {}
        self._frames: list[dict[str, Any]] = []
        self._plan: tuple[Stent, Anatomy] | None = None  # the last
        self._merits: list[tuple[bool, float]] = []

    def add(self, result: Result) -> None:
        overlay = result.overlay
        self._embed("frame", pack(overlay, result.views))
        if self._file.tell() > MAX_BYTES:
            raise Refusal(f"--report: it passes {MAX_BYTES >> 30} GB at run {overlay['run']}; use --video and --table")
        self._summary.add(overlay, result.solve_ms)
        if result.anatomy:
            self._anatomies[result.anatomy["id"]] = result.anatomy
            self._plan = (overlay["stent"], result.anatomy) if "stent" in overlay else self._plan
        self._merits.append((overlay["reliability"] >= RELIABLE, overlay["reliability"] * _filling(result)))
        kept = ("run", "time_s", "state", "reliability", "hidden_reliability", "cardiac_phase", "respiration_mm")
        self._frames.append(
            {name: overlay.get(name) for name in kept} | {"solve_ms": result.solve_ms, "series": dict(result.series)}
        )

    def finish(self) -> None:
        sources = {anatomy["source"] for anatomy in self._anatomies.values()}
        solid = any(anatomy.get("solid") for anatomy in self._anatomies.values())
        ct = [] if solid else [("Patient’s CT", "used" if "ct" in sources else "not used")]
        best = max(range(len(self._merits)), key=self._merits.__getitem__)
        report = {"facts": ct + self._summary.facts(), "anatomies": self._anatomies, "frames": self._frames}
        self._embed("report", to_json(report | {"best": best, "plan": self._plan and _laid_out(*self._plan)}))

    def _embed(self, kind: str, data: bytes) -> None:
        self._file.write(f'<script type="text/plain" class="{kind}-data">{_base64(zlib.compress(data, 1))}</script>\n')


def _laid_out(stent: Stent, anatomy: Anatomy) -> dict[str, Any]:
    routes, distal = Routes(anatomy), stent["marks"][1]
    return {"stent": stent, "vessel": straightened(routes, routes.position(distal["branch"], distal["point"]))}


def _filling(result: Result) -> float:
    """How much darker the picture is along the drawn lines than around them, in all. It is 1 for solids."""
    drawn, pixels = result.overlay["views"], result.views[0].pixels
    if not (drawn and drawn[0]["branches"]) or (result.anatomy and result.anatomy.get("solid")):
        return 1.0
    points_px = np.concatenate([branch["points_px"] for branch in drawn[0]["branches"]])
    offsets_px = BESIDE_MM / drawn[0]["pixel_mm"] * np.array([(0, 0), (1, 0), (-1, 0), (0, 1), (0, -1)])
    columns, rows = np.rint(points_px[:, None] + offsets_px).clip(0, np.subtract(pixels.shape[::-1], 1)).astype(int).T
    on, *around = np.log(pixels[rows, columns] + 1.0)
    return max(float((np.mean(around, axis=0) - on).sum()), 0.0)


def _page(title: str) -> str:
    font = f"data:font/woff2;base64,{_base64(STATIC.joinpath('vendor/inter.woff2').read_bytes())}"
    styles = "".join(map(_text, ("vendor/uPlot.min.css", "workstation.css", "report.css")))
    return Template(_text("report.html")).substitute(
        title=escape(title),
        version=__version__,
        styles=styles.replace("vendor/inter.woff2", font),
        uplot=_script(_text("vendor/uPlot.iife.min.js")),
        modules=to_json({"imports": dict(_modules("report.js", set()))}).decode(),
        main=_script('import "report.js";'),
        licences=escape("\n\n".join(map(_text, ("vendor/uPlot-LICENSE.txt", "vendor/inter-LICENSE.txt")))),
    )


def _modules(name: str, found: set[str]) -> Iterator[tuple[str, str]]:
    """A module and all that it imports, for an import map. A data: URL has no folder to be relative to."""
    found.add(name)
    source = _text(name)
    yield name, _script(IMPORTED.sub(r'from "\1"', source))
    for imported in IMPORTED.findall(source):
        if imported not in found:
            yield from _modules(imported, found)


def _text(name: str) -> str:
    return STATIC.joinpath(name).read_text(encoding="utf-8")


def _script(source: str) -> str:
    return f"data:text/javascript;base64,{_base64(source.encode())}"


def _base64(data: bytes) -> str:
    return b64encode(data).decode()
