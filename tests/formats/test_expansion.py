"""Small files that claim, or unpack to, far more than any real one."""

import gzip
import io
import struct
import tracemalloc
import zipfile
import zlib
from contextlib import contextmanager

import nibabel
import numpy as np
import pytest
import tifffile
import zstandard
from mcap.data_stream import RecordBuilder
from mcap.records import Chunk
from PIL import Image
from pydicom import uid

from guidance.errors import Refusal
from guidance.formats.centrelines import read_centrelines
from guidance.formats.expansion import inflating
from guidance.formats.inspection import describe
from guidance.formats.meshes import read_mesh
from guidance.formats.models import read_model
from guidance.formats.packed import unpack
from guidance.formats.recording import Recording, RecordingWriter
from tests.formats.making import cine, dicom, frames, meta_image, saved

MB = 1 << 20


@contextmanager
def refused_within(megabytes, cause="limit"):
    tracemalloc.start()
    try:
        with pytest.raises(Refusal, match=cause):
            yield
        assert tracemalloc.get_traced_memory()[1] < megabytes * MB
    finally:
        tracemalloc.stop()


def arrays_of_zeros(count, blocks, claimed=MB):
    packed = zlib.compress(bytes(MB))
    arrays = "".join(f'<DataArray type="UInt8" Name="{k}" format="appended" offset="0"/>' for k in range(count))
    start = f'<VTKFile type="PolyData" compressor="vtkZLibDataCompressor"><PolyData><FieldData>{arrays}</FieldData>'
    sizes = np.array([blocks, claimed, 0, *[len(packed)] * blocks], "<u4").tobytes()
    return start.encode() + b'</PolyData><AppendedData encoding="raw">_' + sizes + packed * blocks + b"</AppendedData>"


CENTRELINES = {
    "one array.vtp": (arrays_of_zeros(1, 200), "limit"),
    "many arrays.vtp": (arrays_of_zeros(500, 2), "limit"),
    "modest claim.vtp": (arrays_of_zeros(1, 200, claimed=8), "size that it declares"),
    "entities.vtp": (b'<!DOCTYPE a [<!ENTITY b "bbbb">]><VTKFile>&b;</VTKFile>', "DOCTYPE"),
    "elements.vtp": (b"<VTKFile>" + b"<a/>" * 30_000 + b"</VTKFile>", "limit"),
    "nested.pth": (b"<path>" * 60_000 + b"</path>" * 60_000, "limit"),
    "arrays.vtk": (b"# vtk\n\nASCII\nDATASET POLYDATA\n" + b"POINTS 0 float\n" * 2000, "limit"),
}


@pytest.mark.parametrize("name", CENTRELINES)
def test_centrelines(tmp_path, name):
    (tmp_path / name).write_bytes(CENTRELINES[name][0])
    with refused_within(30, CENTRELINES[name][1]):
        read_centrelines(tmp_path / name)


def test_a_mesh(tmp_path):
    (tmp_path / "a.vtp").write_bytes(arrays_of_zeros(500, 2))
    with refused_within(80):
        read_mesh(tmp_path / "a.vtp")


def nifti(path, shape, **fields):
    header = nibabel.Nifti1Image(np.zeros((2, 2, 2)), np.eye(4)).header
    header.set_data_shape(shape)
    for key, value in fields.items():
        header[key] = value
    path.write_bytes(gzip.compress(header.binaryblock + b"\1\0\0\0" + struct.pack("<ii", 1 << 30, 6)) + ZEROS)


def nrrd(path, sizes):
    path.with_suffix(".gz").write_bytes(ZEROS)
    path.write_text(
        f"NRRD0004\ntype: uchar\ndimension: 3\nspace: LPS\nsizes: {sizes}\nspace directions: (1,0,0) (0,1,0) (0,0,1)\n"
        f"encoding: gzip\ndata file: {path.stem}.gz\n"
    )


def resized(path, marker, skipped, sides):
    data = bytearray(path.read_bytes())
    at = data.index(marker) + skipped
    data[at : at + len(sides)] = sides
    path.write_bytes(data)


def jpeg(path):
    if path.suffix == ".dcm":
        cine(path, syntax=uid.JPEGBaseline8Bit)
    else:
        Image.fromarray(frames()[0]).save(path, compression="jpeg")
    resized(path, b"\xff\xc0", 5, struct.pack(">HH", 60_000, 60_000))


def jpeg_2000(path):
    resized(cine(path, syntax=uid.JPEG2000Lossless), b"\xff\x4f\xff\x51", 8, struct.pack(">II", 60_000, 60_000))


def deflated(path, tail):
    dataset = dicom(syntax=uid.DeflatedExplicitVRLittleEndian, Rows=4096, Columns=4096, NumberOfFrames=128)
    del dataset.PixelData
    data = saved(dataset, path).read_bytes()
    start = 144 + int.from_bytes(data[140:144], "little")
    path.write_bytes(data[:start] + zlib.compress(zlib.decompress(data[start:], -15) + tail, wbits=-15))


def gif(path):
    Image.fromarray(frames()[0]).save(path)
    resized(path, b"GIF", 6, struct.pack("<HH", 16_000, 16_000))


def tiles(path):
    tifffile.imwrite(path, frames()[0], tile=(64, 80), compression="zlib")
    with tifffile.TiffFile(path, mode="r+") as tiff:
        for name in ("TileWidth", "TileLength"):
            tiff.pages.first.tags[name].overwrite(60_000)


ZEROS = gzip.compress(bytes(MB)) * 200
IMAGES = {
    "claims.nii.gz": (lambda path: nifti(path, (600, 600, 600)), "limit is 768 MB"),
    "holds.nii.gz": (lambda path: nifti(path, (9, 9, 9)), "holds at least"),
    "extension.nii.gz": (lambda path: nifti(path, (9, 9, 9), vox_offset=2**30 + 352), "limit is 768 MB"),
    "claims.nhdr": (lambda path: nrrd(path, "999 999 999"), "limit is 768 MB"),
    "holds.nhdr": (lambda path: nrrd(path, "9 9 9"), "holds at least"),
    "claims.mha": (
        lambda path: meta_image(path, frames(), True, DimSize="999 999 999", ElementSpacing="1 1 1"),
        "limit",
    ),
    "claims.igs.mha": (lambda path: meta_image(path, frames(), True, DimSize="4096 4096 9999"), "limit"),
    "header.dcm": (lambda path: deflated(path, b"\xdf\x7f\1\x10OB\0\0\0\0\0\2" + bytes(32 * MB)), "header unpacks"),
    "pixels.dcm": (lambda path: deflated(path, b"\xe0\x7f\x10\0OB\0\0\0\0\0\x80" + bytes(32 * MB)), "limit"),
    "jpeg.dcm": (jpeg, "60000 by 60000"),
    "jpeg2000.dcm": (jpeg_2000, "60000 by 60000"),
    "jpeg.tif": (jpeg, "60000 by 60000"),
    "huge.gif": (gif, "limit is 8,192"),
    "huge.jpg": (jpeg, "limit is 8192"),
    "huge.png": (lambda path: Image.new("1", (10_000, 10_000)).save(path), "limit is 8192"),
    "tiles.tif": (tiles, "limit"),
}


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("name", IMAGES)
def test_volumes_and_runs(tmp_path, name):
    IMAGES[name][0](tmp_path / name)
    with refused_within(30, IMAGES[name][1]):
        describe(tmp_path / name)


def test_a_volume_that_packs_as_a_mask_does_but_is_full(tmp_path):
    nrrd(path := tmp_path / "a.nhdr", "1024 1024 300")
    path.with_suffix(".gz").write_bytes(gzip.compress(b"\1" * MB) * 300)
    with pytest.raises(Refusal, match="limit is 256 MB"):
        describe(path)


def test_a_model(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        for index in range(70):
            archive.writestr(f"{index}.npy", bytes(MB))
    with refused_within(5):
        read_model(tmp_path / "a.npz")


@pytest.mark.parametrize(("held_mb", "claimed_mb"), [(200, 200), (200, 1), (2, 2)])
def test_a_recording(tmp_path, held_mb, claimed_mb):
    RecordingWriter(path := tmp_path / "a.mcap", {}).close(finish=False)
    packer = zstandard.ZstdCompressor().compressobj(held_mb * MB)
    packed = b"".join(packer.compress(bytes(MB)) for _ in range(held_mb)) + packer.flush()
    Chunk("zstd", packed, 0, 0, 0, claimed_mb * MB).write(record := RecordBuilder())
    path.write_bytes(path.read_bytes() + record.end())
    with refused_within(10, r"a\.mcap: .*limit"):
        list(Recording(path).messages())


def test_a_stored_message_of_many_empty_maps():
    row = b"\xdc" + struct.pack(">H", 2000)
    with pytest.raises(ValueError, match="limit"):
        unpack(row + (row + b"\x80" * 2000) * 2000)


@pytest.mark.parametrize("seed", range(5))
def test_inflating_in_pieces_gives_what_was_packed(seed):
    random = np.random.default_rng(seed)
    parts = [random.integers(0, 2 + seed**3, random.integers(300_000), np.uint8).tobytes() for _ in range(3)]
    packed = b"".join(map(gzip.compress, parts))
    stream = inflating(io.BytesIO(packed))
    assert b"".join(iter(lambda: stream.read(random.integers(1, 90_000)), b"")) == b"".join(parts)
    with pytest.raises(Refusal, match="cut short"):
        inflating(io.BytesIO(packed[:-3])).read()
