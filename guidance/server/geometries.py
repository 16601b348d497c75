"""Which geometry a live frame has: the operator's, else the stream's own, else that of a --geometry file."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from guidance.geometry.carm import Geometry, for_view
from guidance.messages import Frame

log = logging.getLogger(__name__)


@dataclass
class _Override:
    geometry: Geometry
    streamed: Geometry | None = None  # what the stream said when the override first applied
    set_s: float = field(default_factory=time.monotonic)


class Geometries:
    """The stream outranks the files, because the C-arm turns and zooms during a case and a file cannot follow it."""

    def __init__(self, from_files: Sequence[Geometry]) -> None:
        self._from_files = from_files
        self._overrides: dict[int, _Override] = {}
        self._reported: set[str] = set()

    def override(self, geometry: Geometry, view: int) -> None:
        """Until the stream's own values change."""
        self._overrides[view] = _Override(geometry)

    def forget_overrides(self, before_s: float) -> None:
        self._overrides = {view: each for view, each in self._overrides.items() if each.set_s > before_s}

    def completed(self, frame: Frame) -> Frame:
        geometry = frame.geometry
        carried = frame.geometry_carried or geometry.primary_deg is None
        if self._from_files:
            from_file = for_view(self._from_files, frame.view)
            self._report_unused(from_file, geometry)
            geometry = from_file.overridden_by(geometry)
        if override := self._overrides.get(frame.view):
            if override.streamed in (None, frame.geometry):
                geometry = geometry.overridden_by(override.geometry)
                carried = override.streamed is not None and (carried or override.geometry.primary_deg is not None)
                override.streamed = frame.geometry
            else:
                del self._overrides[frame.view]
        unchanged = geometry is frame.geometry and carried == frame.geometry_carried
        return frame if unchanged else replace(frame, geometry=geometry, geometry_carried=carried)

    def _report_unused(self, from_file: Geometry, streamed: Geometry) -> None:
        for key in from_file.conflicts_with(streamed):
            if key not in self._reported:
                self._reported.add(key)
                log.warning(
                    "the frames state a %s of %s, which is used in place of --geometry's %s",
                    *(key, getattr(streamed, key), getattr(from_file, key)),
                )
