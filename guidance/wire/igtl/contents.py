"""The contents of OpenIGTLink's message types."""

import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np

from guidance.arrays import Floats, Ints, Pixels
from guidance.errors import Refusal
from guidance.wire.igtl.framing import Bytes, Code, encoding_of, text_of
from guidance.wire.pixels import check_size

# version, components, scalar type, byte order, axes, size, three steps and the centre, sub-volume offset and size
IMAGE = struct.Struct(">HBBBB3H12f3H3H")
# scalar type, components, image type, size, bytes of pixels and of XML, orientation, and a matrix
TRACKED_FRAME = struct.Struct(">3H3HIIH64x")
POLYDATA = struct.Struct(">10I")
ATTRIBUTE = struct.Struct(">BBI")
STATUS = struct.Struct(">Hq20s")
STRING = struct.Struct(">HH")
SENSOR = struct.Struct(">BBQ")
SCALARS = {2: "i1", 3: "u1", 4: "i2", 5: "u2", 6: "i4", 7: "u4", 10: "f4", 11: "f8"}
SCALAR_CODES = {name: code for code, name in SCALARS.items()}
BYTE_ORDERS = {1: ">", 2: "<"}
LITTLE_ENDIAN, RAS = 2, 1
RADIO_FREQUENCY = (2, 3, 4)  # among PLUS's image types
FIELD_TAGS = ("FrameField", "CustomFrameField")  # the second in older releases of PLUS
MAX_LINES = 2000
MAX_XML_BYTES = 2**18
RAS_FROM_LPS = np.diag([-1.0, -1.0, 1.0, 1.0])  # and its own inverse

Triple = Sequence[int]  # along i, j and k


@dataclass(frozen=True, eq=False)
class Image:
    """A 2D image, or a rectangle of one."""

    pixels: Pixels  # (rows, columns) or (rows, columns, components), as sent
    corner: tuple[int, int]  # the row and column of the full image at which the pixels go
    shape: tuple[int, int]  # of the full image


def read_image(content: Bytes) -> Image:
    _, components, scalar, order, _, *numbers = _unpack(IMAGE, content)
    return _slice(content[IMAGE.size :], scalar, order, components, numbers[:3], numbers[15:18], numbers[18:])


def read_tracked_frame(content: Bytes) -> tuple[Image | None, dict[str, str]]:
    """PLUS's own type: the image, which a channel with no video lacks, and all of the frame's fields."""
    scalar, components, kind, *size, pixel_bytes, xml_bytes, _ = _unpack(TRACKED_FRAME, content)
    pixels_at = TRACKED_FRAME.size + xml_bytes
    if pixels_at + pixel_bytes != len(content):
        raise Refusal(f"it claims {pixels_at + pixel_bytes} bytes and holds {len(content)}")
    if kind in RADIO_FREQUENCY:
        raise Refusal("it holds ultrasound RF data, not a picture")
    fields = _frame_fields(content[TRACKED_FRAME.size : pixels_at])
    # The pixels are in the sender's own byte order, which it does not state. PLUS runs on no big-endian machine.
    pixels = content[pixels_at:]
    return _slice(pixels, scalar, LITTLE_ENDIAN, components, size, (0, 0, 0), size) if pixels else None, fields


def _frame_fields(xml: Bytes) -> dict[str, str]:
    if len(xml) > MAX_XML_BYTES:
        raise Refusal(f"its XML has {len(xml)} bytes; the limit is {MAX_XML_BYTES}")
    if "<!DOCTYPE" in (text := text_of(xml)):
        raise Refusal("its XML declares a document type, whose entities could expand")
    try:
        elements = ElementTree.fromstring(text)
    except ElementTree.ParseError as error:
        raise Refusal(f"its XML is damaged: {error}") from None
    return {each.get("Name", ""): each.get("Value", "") for each in elements if each.tag in FIELD_TAGS}


def _slice(data: Bytes, scalar: int, order: int, components: int, size: Triple, offset: Triple, part: Triple) -> Image:
    if scalar not in SCALARS or (order not in BYTE_ORDERS and scalar > 3):
        raise Refusal(f"scalar type {scalar} with byte order {order} is unknown")
    if 1 not in size or components not in (1, 3, 4):
        raise Refusal(
            f"its size is {size} with {components} components; send one grey or colour slice, "
            "which in pyigtl has shape (1, rows, columns) or (1, rows, columns, 3)"
        )
    # The flat axis is usually k, but pyigtl makes it i for a 2D array.
    flat = max(axis for axis in range(3) if size[axis] == 1)
    across, down = (axis for axis in range(3) if axis != flat)
    check_size(size[down], size[across])
    if any(count < 1 or start + count > whole for start, count, whole in zip(offset, part, size, strict=True)):
        raise Refusal(f"its sub-volume of {part} at {offset} is not inside {size}")
    dtype = np.dtype(BYTE_ORDERS.get(order, "=") + SCALARS[scalar])
    expected = part[down] * part[across] * components * dtype.itemsize
    if len(data) != expected:
        raise Refusal(f"its pixels take {expected} bytes, but {len(data)} came")
    shape = (part[down], part[across], components) if components > 1 else (part[down], part[across])
    pixels = np.require(np.frombuffer(data, dtype), requirements="A").reshape(shape)
    return Image(pixels, (offset[down], offset[across]), (size[down], size[across]))


def image(pixels: Pixels, steps_mm: Floats, centre_mm: Sequence[float]) -> bytes:
    """(rows, columns[, components]) pixels, with RAS steps (3, 3) for a column, a row and a slice."""
    little = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder("<"))
    size = (pixels.shape[1], pixels.shape[0], 1)
    components = pixels.shape[2] if pixels.ndim == 3 else 1
    kind = (1, components, SCALAR_CODES[little.dtype.str[1:]], LITTLE_ENDIAN, RAS)
    return IMAGE.pack(*kind, *size, *steps_mm.ravel(), *centre_mm, 0, 0, 0, *size) + little.data.cast("B")


@dataclass(frozen=True, eq=False)
class Lines:
    points_mm: Floats  # (n, 3)
    lines: Sequence[Ints]
    scalars: dict[str, Floats]  # each (n,)


def polydata_layout(content: Bytes) -> tuple[int, int, int, int, int]:
    """Every count is checked against the bytes present, and nothing is made for it."""
    points, _, vertex_bytes, _, line_bytes, _, polygon_bytes, _, strip_bytes, attributes = _unpack(POLYDATA, content)
    lines_at = POLYDATA.size + 12 * points + vertex_bytes
    attributes_at = lines_at + line_bytes + polygon_bytes + strip_bytes
    if attributes_at + ATTRIBUTE.size * attributes > len(content) or attributes > 256:
        raise Refusal(f"its counts do not fit its {len(content)} bytes")
    return points, lines_at, line_bytes, attributes_at, attributes


def read_polydata(content: Bytes) -> Lines:
    points, lines_at, line_bytes, attributes_at, attributes = polydata_layout(content)
    points_mm = _floats(content, POLYDATA.size, 3 * points).reshape(-1, 3)
    cells = np.frombuffer(content, ">u4", line_bytes // 4, lines_at).astype(np.int64)
    lines: list[Ints] = []
    at = 0
    while at < len(cells):
        line = cells[at + 1 : at + 1 + cells[at]]
        if not 0 < len(line) == cells[at] or line.max() >= points:
            raise Refusal("a line refers to points that are not there")
        if len(lines) == MAX_LINES:
            raise Refusal(f"it has over {MAX_LINES} lines")
        lines.append(line)
        at += 1 + len(line)
    return Lines(points_mm, lines, _point_scalars(content[attributes_at:], attributes, points))


def _point_scalars(block: Bytes, count: int, points: int) -> dict[str, Floats]:
    names_at = ATTRIBUTE.size * count
    names = bytes(block[names_at : names_at + 256 * count]).split(b"\0", count)[:-1]
    if len(names) != count:
        raise Refusal("an attribute has no name")
    name_bytes = sum(map(len, names)) + count
    scalars, at = {}, names_at + name_bytes + name_bytes % 2
    for name, (kind, components, tuples) in zip(names, ATTRIBUTE.iter_unpack(block[:names_at]), strict=True):
        values = _floats(block, at, components * tuples)
        at += 4 * len(values)
        if (kind, components, tuples) == (0, 1, points):
            scalars[text_of(name)] = values
    return scalars


def polydata(points_mm: Floats, lengths: Sequence[int], scalars: Mapping[str, Floats]) -> bytes:
    """Polylines that take the points in order, `lengths` of them each."""
    cells = np.insert(np.arange(len(points_mm)), np.cumsum([0, *lengths])[:-1], lengths).astype(">u4")
    names = b"".join(name.encode() + b"\0" for name in scalars)
    return b"".join(
        [
            POLYDATA.pack(len(points_mm), 0, 0, len(lengths), cells.nbytes, 0, 0, 0, 0, len(scalars)),
            points_mm.astype(">f4").tobytes(),
            cells.tobytes(),
            ATTRIBUTE.pack(0, 1, len(points_mm)) * len(scalars),
            names + b"\0" * (len(names) % 2),
            *(values.astype(">f4").tobytes() for values in scalars.values()),
        ]
    )


EMPTY_POLYDATA = bytes(POLYDATA.size)


def read_string(content: Bytes) -> str:
    _, length = _unpack(STRING, content)
    if STRING.size + length > len(content):
        raise Refusal(f"it claims {length} bytes of text and holds {len(content) - STRING.size}")
    return text_of(content[STRING.size : STRING.size + length])


def string(utf8: bytes) -> bytes:
    return STRING.pack(encoding_of(utf8), len(utf8)) + utf8


def read_sensor(content: Bytes) -> Floats:
    count, _, _ = _unpack(SENSOR, content)
    if not count or SENSOR.size + 8 * count > len(content):
        raise Refusal(f"it claims {count} values in {len(content)} bytes")
    return np.frombuffer(content, ">f8", count, SENSOR.size).astype(float)


def sensor(values: Sequence[float]) -> bytes:
    return SENSOR.pack(len(values), 0, 0) + np.array(values, ">f8").tobytes()


def status(code: Code, text: str = "") -> bytes:
    return STATUS.pack(code, 0, code.name.encode()) + text.encode() + b"\0"


def transform(matrix: Floats) -> bytes:
    return matrix[:3].T.astype(">f4").tobytes()


def capability(types: Iterable[str]) -> bytes:
    return b"".join(name.encode().ljust(12, b"\0") for name in types)


def _unpack(layout: struct.Struct, content: Bytes) -> tuple[int, ...]:
    if len(content) < layout.size:
        raise Refusal(f"it is truncated: {len(content)} bytes, where at least {layout.size} are needed")
    return layout.unpack_from(content)


def _floats(content: Bytes, offset: int, count: int) -> Floats:
    if offset + 4 * count > len(content):
        raise Refusal("its values run past its end")
    with np.errstate(invalid="ignore"):  # a signalling NaN
        return np.frombuffer(content, ">f4", count, offset).astype(float)
