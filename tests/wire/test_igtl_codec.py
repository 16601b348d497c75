import struct

import numpy as np
import pyigtl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from guidance.errors import Refusal
from guidance.wire.igtl import contents
from guidance.wire.igtl.framing import Framer, Packet
from guidance.wire.igtl.source import SOURCE_LIMITS_BYTES, Source

seeded = settings(derandomize=True, deadline=None, max_examples=50, database=None)
RAMP = np.arange(12).reshape(3, 4)


def packet_of(packed):
    (packet,) = Framer(SOURCE_LIMITS_BYTES).feed(packed)
    return packet


def image(pixels, **options):
    return Packet("IMAGE", "XA", contents.image(pixels, np.eye(3), (0, 0, 0)), **options)


def string(name, text, time_s=0.0):
    return Packet("STRING", name, contents.string(text.encode()), time_s)


@pytest.mark.parametrize("version", [1, 2])
def test_packs_byte_for_byte_as_pyigtl_does(version):
    theirs = pyigtl.StringMessage("LAO 30", timestamp=1700000000, device_name="ABCDEFGHIJKLMNOPQRST")
    theirs.header_version, theirs.metadata = version, {"Unit": "mm", "a": "b"} if version == 2 else {}
    ours = Packet("STRING", theirs.device_name, contents.string(b"LAO 30"), 1700000000, theirs.metadata, version)
    assert ours.pack() == theirs.pack()
    matrix = np.array([[0, -1, 0, 10.5], [1, 0, 0, -20.25], [0, 0, 1, 30], [0, 0, 0, 1]])
    assert contents.transform(matrix) == pyigtl.TransformMessage(matrix).pack()[58:]


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("scalar", contents.SCALARS.values())
def test_every_scalar_type_in_both_byte_orders_gives_the_same_picture(scalar, order):
    values = (RAMP * 9 - (40 if scalar[0] != "u" else 0)).astype(order + scalar)
    content = bytearray(contents.image(values, np.eye(3), (0, 0, 0)))
    content[4], content[72:] = "><".index(order) + 1, values.tobytes()
    pixels = Source().take(Packet("IMAGE", "XA", bytes(content)), 0).pixels
    assert pixels.dtype in ("uint8", "uint16")
    np.testing.assert_allclose((pixels - pixels.min()) / np.ptp(pixels), RAMP / 11, atol=1e-3)


def test_float_pixels_keep_one_scale_from_frame_to_frame():
    source = Source()
    bright, dim = (source.take(image((RAMP / top).astype("f4")), 0).pixels for top in (11, 44))
    np.testing.assert_allclose(dim, bright / 4, atol=1)


def test_a_sub_volume_updates_the_last_image_without_changing_it():
    source = Source()
    whole = source.take(image(RAMP.astype("u1")), 0).pixels
    content = bytearray(image(RAMP.astype("u1")).content)
    content[60:] = struct.pack(">6H", 1, 1, 0, 2, 2, 1) + bytes([50, 60, 90, 100])
    updated = source.take(Packet("IMAGE", "XA", bytes(content)), 0).pixels
    assert updated.tolist() == [[0, 1, 2, 3], [4, 50, 60, 7], [8, 90, 100, 11]]
    assert np.array_equal(whole, RAMP)


def test_colour_in_a_shape_that_would_transpose_is_refused_with_the_right_one():
    with pytest.raises(Refusal, match=r"\(1, rows, columns, 3\)"):
        Source().take(packet_of(pyigtl.ImageMessage(np.zeros((64, 80, 3), "u1")).pack()), 0)


def test_a_longer_extended_header_is_honoured():
    body = image(RAMP.astype("u1"), metadata={"primary_deg": "-30.5"}, version=2).pack()[58:]
    longer = Packet("IMAGE", "XA", b"\0\x0e" + body[2:12] + b"??" + body[12:]).pack()
    frame = Source().take(packet_of(b"\0\2" + longer[2:]), 0)
    assert np.array_equal(frame.pixels, RAMP)
    assert (frame.geometry.primary_deg, frame.geometry_carried) == (-30.5, False)


def test_fields_by_dicom_names_and_what_is_carried():
    source, pixels = Source(), RAMP.astype("u1")
    for name, text in {"ImagerPixelSpacing": "0.3\\0.2", "SecondaryAngle": "+20", "r_wave": "1"}.items():
        source.take(string(name, text), 0)
    first, second = source.take(image(pixels), 0), source.take(image(pixels), 1)
    assert (first.geometry.pixel_mm, first.geometry.secondary_deg) == ((0.2, 0.3), 20)
    assert [(each.index, each.r_wave, each.geometry_carried) for each in (first, second)] == [
        (0, True, False),
        (1, False, True),
    ]


@pytest.mark.parametrize(("name", "text"), [("Geometry", '{"primary_deg": 999}'), ("primary_deg", "nan")])
def test_a_refused_geometry_does_not_leave_the_last_view_in_force(name, text):
    source = Source()
    source.take(string("Geometry", '{"primary_deg": 30}'), 0)
    with pytest.raises(Refusal, match="primary_deg"):
        source.take(string(name, text), 0)
    assert source.take(image(RAMP.astype("u1")), 0).geometry.primary_deg is None


def test_views_share_an_index_only_if_they_share_an_instant():
    source = Source()
    sent = [(0, 1.0), (1, 1.01), (0, 1.07), (1, 1.14), (0, 1.2), (1, 1.2)]
    packets = [image(RAMP.astype("u1"), time_s=t, metadata={"view": str(view), "views": "2"}) for view, t in sent]
    assert [source.take(packet, 0).index for packet in packets] == [0, 0, 1, 2, 3, 3]


words = st.text(st.characters(codec="ascii", min_codepoint=33), max_size=20)
packets = st.builds(
    Packet,
    type=st.sampled_from(["IMAGE", "STRING"]),
    name=words,
    content=st.binary(max_size=200),
    time_s=st.integers(0, 2**34).map(lambda quarters: quarters / 8),
    metadata=st.dictionaries(words, st.text(st.characters(codec="utf-8", min_codepoint=1), max_size=9), max_size=3),
    version=st.just(2),
)


@seeded
@given(st.lists(packets, max_size=4), st.integers(1, 300))
def test_a_stream_reads_the_same_however_it_is_cut(sent, piece):
    stream, framer = b"".join(packet.pack() for packet in sent), Framer(SOURCE_LIMITS_BYTES)
    read = [packet for at in range(0, len(stream), piece) for packet in framer.feed(stream[at : at + piece])]
    assert [vars(packet) for packet in read] == [vars(packet) for packet in sent]
    assert not framer.arriving_bytes


@seeded
@given(st.lists(st.integers(1, 9), max_size=5), st.lists(words, unique=True, max_size=3))
def test_lines_and_their_scalars_survive(lengths, names):
    points = np.arange(3.0 * sum(lengths)).reshape(-1, 3)
    read = contents.read_polydata(contents.polydata(points, lengths, dict.fromkeys(names, points[:, 0])))
    assert [len(line) for line in read.lines] == lengths
    assert [index for line in read.lines for index in line] == list(range(len(points)))
    assert np.array_equal(read.points_mm, points)
    assert {name: values.tolist() for name, values in read.scalars.items()} == dict.fromkeys(
        names, points[:, 0].tolist()
    )
