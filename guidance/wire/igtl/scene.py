"""What an OpenIGTLink display is sent for one overlay."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from guidance.arrays import Floats, Pixels
from guidance.messages import Frame
from guidance.records import DrawnBranch, Overlay
from guidance.wire.igtl import contents
from guidance.wire.igtl.framing import NAME_BYTES, Packet
from guidance.wire.records import to_json

STREAMS = {
    "Overlay": "POLYDATA",
    "Tips": "POLYDATA",
    "Bones": "TRANSFORM",
    "Points": "IMAGE",
    "Guidance": "STRING",
    "Image": "IMAGE",
    "Fused": "IMAGE",
}
PICTURES = ("Image", "Fused")  # large, so they go after everything else has gone to every display
USUAL_STREAMS = ("Overlay", "Tips", "Bones", "Guidance", "Image")
PER_POINT = ("views", "tree", "bones", "type")
VIEW_GAP_MM = 100.0
RING_MM = 1.5 * np.c_[np.cos(np.arange(13) * np.pi / 6), np.sin(np.arange(13) * np.pi / 6), np.zeros(13)]
MAX_TABLE_ROWS = 2**16 - 1

Fuse = Callable[[Pixels, Overlay, int], Pixels]


class Scene:
    """Packs each stream when it is first wanted, once for all displays."""

    def __init__(self, overlay: Overlay, views: Sequence[Frame], fuse: Fuse, receiving: bool = True) -> None:
        self.overlay, self.views, self.receiving = overlay, views, receiving
        self._fuse = fuse
        self._packed: dict[tuple[str, int], bytes] = {}

    @property
    def standing(self) -> list[str]:
        """The streams that bring a display up to date. An X-ray that is no longer current is not among them."""
        return [stream for stream in STREAMS if self.receiving or stream != "Image"]

    def packed(self, stream: str, version: int) -> bytes:
        if (stream, version) not in self._packed:
            self._packed[stream, version] = b"".join(packet.pack() for packet in self.packets(stream, version))
        return self._packed[stream, version]

    def packets(self, stream: str, version: int) -> list[Packet]:
        if stream == "Guidance":
            named = {stream: contents.string(to_json(self._summary()))}
        elif stream == "Bones":
            flip = contents.RAS_FROM_LPS
            named = {
                _fitted(bone["name"], index): contents.transform(flip @ bone["world_from_bone"] @ flip)
                for index, bone in enumerate(self.overlay.get("bones", []))
            }
        else:
            makers = {"Overlay": self._lines, "Tips": self._tips, "Points": self._table}
            make = (makers | {"Image": self._image, "Fused": self._fused})[stream]
            named = {f"{stream}{view + 1 if view else ''}": make(view) for view in range(len(self.views))}
        time_s, metadata = self.overlay["time_s"], {"frame": str(self.overlay["frame"])}
        return [Packet(STREAMS[stream], name, content, time_s, metadata, version) for name, content in named.items()]

    def _summary(self) -> dict[str, Any]:
        summary = {key: value for key, value in self.overlay.items() if key not in PER_POINT}
        if bones := self.overlay.get("bones"):
            summary["bones"] = {bone["name"]: bone["reliability"] for bone in bones}
        return summary | {"receiving": self.receiving}

    def _branches(self, view: int) -> list[DrawnBranch]:
        drawn = self.overlay["views"]
        return drawn[view]["branches"] if view < len(drawn) else []

    def _placement(self, view: int) -> tuple[Floats, tuple[float, float, float]]:
        """Steps and centre that show the image upright in an axial view, at its size at the isocentre if known."""
        geometry, pitch_mm = self.views[view].geometry, np.ones(2)
        if geometry.pixel_mm and geometry.source_isocentre_mm and geometry.source_detector_mm:
            pitch_mm = np.array(geometry.pixel_mm) * geometry.source_isocentre_mm / geometry.source_detector_mm
        return np.diag([-pitch_mm[0], -pitch_mm[1], 1.0]), (0.0, 0.0, -VIEW_GAP_MM * view)

    def _lines(self, view: int) -> bytes:
        if not (branches := self._branches(view)):
            return contents.EMPTY_POLYDATA
        points_px, error95_mm, seen, index, lengths = _columns(branches)
        scalars = {"error95_mm": error95_mm, "seen": seen, "branch": index}
        return contents.polydata(self._on_image_mm(points_px, view), lengths, scalars)

    def _tips(self, view: int) -> bytes:
        """A ring round each wire's. Unlike a transform or a fiducial, a model can be emptied when the wire has gone."""
        wires = [each for each in self.overlay.get("devices", []) if (each["kind"], each["view"]) == ("wire", view)]
        if not wires:
            return contents.EMPTY_POLYDATA
        rings_mm = self._on_image_mm(np.array([wire["tip_px"] for wire in wires]), view)[:, None] + RING_MM
        outside = np.repeat([float(bool(wire["outside"])) for wire in wires], len(RING_MM))
        return contents.polydata(rings_mm.reshape(-1, 3), [len(RING_MM)] * len(wires), {"outside": outside})

    def _on_image_mm(self, points_px: Floats, view: int) -> Floats:
        rows, columns = self.views[view].pixels.shape
        steps_mm, centre_mm = self._placement(view)
        return (points_px - [(columns - 1) / 2, (rows - 1) / 2]) @ steps_mm[:2] + centre_mm

    def _table(self, view: int) -> bytes:
        branches = self._branches(view)
        table = np.column_stack(_columns(branches)[:4]) if branches else np.empty((0, 5))
        return contents.image(table[:MAX_TABLE_ROWS].astype(np.float32), np.eye(3), (0, 0, 0))

    def _image(self, view: int) -> bytes:
        return contents.image(self.views[view].pixels, *self._placement(view))

    def _fused(self, view: int) -> bytes:
        return contents.image(self._fuse(self.views[view].pixels, self.overlay, view), *self._placement(view))


def _columns(branches: Sequence[DrawnBranch]) -> tuple[Floats, Floats, Floats, Floats, list[int]]:
    lengths = [len(branch["points_px"]) for branch in branches]
    return (
        np.concatenate([branch["points_px"] for branch in branches]),
        np.concatenate([branch["error95_mm"] for branch in branches]),
        np.concatenate([branch["seen"] for branch in branches]),
        np.repeat([branch["branch"] for branch in branches], lengths),
        lengths,
    )


def _fitted(name: str, index: int) -> str:
    """A name that is too long is cut and numbered, so that two bones never share one."""
    if len(name.encode()) <= NAME_BYTES:
        return name
    return f"{name.encode()[: NAME_BYTES - 3].decode(errors='ignore')}~{index + 1}"
