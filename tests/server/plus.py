"""A stand-in for PlusServer, written from PlusLib's source and sharing no packing code with the product.

It follows vtkPlusOpenIGTLinkServer for the header version, vtkPlusIgtlMessageFactory for what a frame becomes, and
PlusTrackedFrameMessage and igsioTrackedFrame for TRACKEDFRAME.
"""

import asyncio
import contextlib
import struct
from xml.sax.saxutils import quoteattr

import numpy as np
import pyigtl
from fastcrc import crc64

SCALAR_TYPES = {"uint8": 3, "int16": 4, "uint16": 5, "float32": 10}
BRIGHTNESS, RF_REAL, RGB_COLOR = 1, 2, 5
UTC_S = 1_800_000_000


def message(kind, name, content, time_s=0.0, version=1):
    body = content if version == 1 else struct.pack(">HHII", 12, 2, 0, 0) + content + bytes(2)
    stamp = int(time_s), int(time_s % 1 * 2**32)
    return (
        struct.pack(">H12s20sIIQQ", version, kind.encode(), name.encode(), *stamp, len(body), crc64.ecma_182(body))
        + body
    )


def tracked_frame(pixels, fields, image_type=BRIGHTNESS, prologue=""):
    """The header is swapped to network order, but the matrix in it and the pixels are copied as they are."""
    rows, columns, components = np.atleast_3d(pixels).shape
    nested = "".join(
        f"  <FrameField Name={quoteattr(key)} Value={quoteattr(text)} />\n" for key, text in fields.items()
    )
    opening = f'<TrackedFrame ImageDataValid="true" FrameSize="{columns} {rows} 1">'
    xml = f"{prologue}{opening}\n{nested}</TrackedFrame>\n".encode()
    kind = SCALAR_TYPES[pixels.dtype.name], components, RGB_COLOR if components == 3 else image_type
    header = struct.pack(">6H2IH", *kind, columns, rows, 1, pixels.nbytes, len(xml), 5)
    return header + np.eye(4, dtype="<f4").tobytes() + xml + pixels.tobytes()


class Plus:
    """Serves one client the message types of its DefaultClientInfo, unasked."""

    def __init__(self, *types):
        self.types, self.version, self.heard, self.writer = types, 1, [], None

    @contextlib.asynccontextmanager
    async def serving(self):
        async with await asyncio.start_server(self._listen, "127.0.0.1") as server:
            yield f"igtl://127.0.0.1:{server.sockets[0].getsockname()[1]}"

    async def _listen(self, reader, writer):
        self.version, self.writer = 1, writer
        writer.write(message("STATUS", "", struct.pack(">Hq20sx", 1, 0, b"")))  # it has no frames yet
        with contextlib.closing(writer), contextlib.suppress(asyncio.IncompleteReadError, ConnectionError):
            while True:
                version, kind, size = struct.unpack(">H12s28xQ8x", await reader.readexactly(58))
                await reader.readexactly(size)
                self.version = min(max(self.version, version), 2)  # the highest that this client has ever used
                self.heard.append(kind.rstrip(b"\0").decode())

    def send(self, pixels, time_s, fields):
        time_s += UTC_S
        fields = {"Timestamp": str(time_s), "ImageToReferenceTransformStatus": "OK", "Note": 'a "<b>" & c', **fields}
        for kind in self.types:
            if kind == "IMAGE":
                image = pyigtl.ImageMessage(pixels[None], timestamp=time_s, device_name="Image_Reference")
                image.header_version, image.metadata = self.version, fields if self.version == 2 else {}
                self.writer.write(image.pack())
            else:
                content = tracked_frame(pixels, fields) if kind == "TRACKEDFRAME" else bytes(200) + pixels.tobytes()
                self.writer.write(message(kind, "", content, time_s, self.version))
