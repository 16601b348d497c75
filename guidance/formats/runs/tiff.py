"""TIFF stacks: plain, or described by ImageJ, OME or tifffile."""

import re
from collections.abc import Iterator
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from guidance.arrays import Floats, Pixels
from guidance.errors import Refusal
from guidance.formats import jpeg
from guidance.formats.expansion import check_unpacked
from guidance.formats.reading import xml_tree
from guidance.formats.runs.greys import Greys
from guidance.formats.runs.orientation import ORIENTATION_TAG, is_on_its_side, upright
from guidance.formats.runs.run import MAX_FRAMES, MAX_READ_SIDE_PX, Run, check_sides
from guidance.formats.runs.timing import in_seconds

TIFF_SUFFIXES = (".tif", ".tiff")
SAMPLES = {"MINISWHITE": (1, 2), "MINISBLACK": (1, 2), "PALETTE": (1,), "RGB": (3, 4), "YCBCR": (3,)}
AXES = {"C": "channels", "Z": "slices", "T": "frames"}
NOT_A_FRAME = 0b101  # NewSubfileType's bits for a thumbnail and a mask


def open_tiff(path: Path, greys: Greys | None = None) -> Run:
    """`greys` are those of the run, if this file is one frame of it."""
    import tifffile

    file_bytes = path.stat().st_size
    with tifffile.TiffFile(path) as tiff:
        indices = [index for index, page in enumerate(tiff.pages) if not page.aspage().subfiletype & NOT_A_FRAME] or [0]
        first, count = tiff.pages[indices[0]].aspage(), len(indices)
        _check_page(first, file_bytes)
        sizes, timing = _described(tiff, first)
        if len(long := [f"{size} {name}" for name, size in sizes.items() if size > 1]) > 1:
            raise Refusal(f"it has {' and '.join(long)}; save one series of frames")
        declared = (tiff.imagej_metadata or {}).get("images") or prod(sizes.values())
        if count == 1 < declared and first.is_contiguous:  # as ImageJ saves a large stack: the rest follow the first
            count = (file_bytes - first.dataoffsets[0]) // first.nbytes
            if count > declared:
                raise Refusal(f"it declares {declared} frames but holds {count}")
        # A stack that is cut short loses the list of its later pages.
        last = tiff.pages[-1]
        tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
        ended = tiff.filehandle.read(tiff.tiff.offsetsize) == bytes(tiff.tiff.offsetsize)
        if declared > count or not ended or last.dataoffsets[-1] + last.databytecounts[-1] > file_bytes:
            raise Refusal(f"it ends at frame {count}, before its last; it may be cut short")
        rows, columns = first.imagelength, first.imagewidth
        if is_on_its_side(first.tags.valueof(ORIENTATION_TAG, 1)):
            rows, columns = columns, rows
        times_s = _times_s(*timing, min(count, MAX_FRAMES))

    def decode() -> Iterator[Pixels]:
        own = greys or Greys()
        with tifffile.TiffFile(path) as tiff:
            for frame in range(count):
                page = tiff.pages[indices[min(frame, len(indices) - 1)]].aspage()
                _check_page(page, file_bytes)
                _check_codec(page, tiff.filehandle)
                if count == len(indices):
                    yield _shown(page.asarray(), page, own)
                    continue
                dtype = np.dtype(page.dtype).newbyteorder(tiff.byteorder)
                tiff.filehandle.seek(page.dataoffsets[0] + frame * page.nbytes)
                yield _shown(np.frombuffer(tiff.filehandle.read(page.nbytes), dtype).reshape(page.shape), page, own)

    return Run(path, "TIFF", count, rows, columns, decode, times_s)


def _check_page(page: Any, file_bytes: int) -> None:
    check_sides(page.imagelength, page.imagewidth)
    colours, samples = _colours(page), page.samplesperpixel * page.imagedepth
    if samples not in SAMPLES.get(colours, ()) or page.imagedepth > 1:
        raise Refusal(f"its PhotometricInterpretation is {colours}, with {samples} values a pixel; save it as grey")
    # A tile may be larger than the picture.
    check_unpacked(max(page.nbytes, prod(page.chunks) * page.dtype.itemsize), file_bytes, 2 * MAX_READ_SIDE_PX**2)


def _check_codec(page: Any, file: Any) -> None:
    """A strip that is a picture in another format states a size of its own, which its decoder would believe."""
    codec = getattr(page.compression, "name", str(page.compression))
    if re.fullmatch("NONE|LZW|(ADOBE_)?DEFLATE|PACKBITS|ZSTD|LZMA|CCITT.*", codec):
        return
    if codec not in ("JPEG", "JPEG2000"):
        raise Refusal(f"its Compression is {codec}; save it uncompressed, or with LZW or deflate")
    for at, length in zip(page.dataoffsets, page.databytecounts, strict=True):
        file.seek(at)
        rows, columns, colours = jpeg.stated_shape(file.read(length))
        if rows * columns * colours > 2 * prod(page.chunks) + 16 * page.imagewidth:  # it may be padded to whole blocks
            raise Refusal(f"a strip of it is {columns} by {rows} pixels, more than its tags allow")


def _colours(page: Any) -> str:
    """Some cameras leave the tag out, which viewers take as grey."""
    return getattr(page.photometric, "name", "unknown") if "PhotometricInterpretation" in page.tags else "MINISBLACK"


def _described(tiff: Any, first: Any) -> tuple[dict[str, int], tuple[Any, str]]:
    """The length of each axis beyond a picture's own; and the step between frames, or their times, with the unit."""
    if imagej := tiff.imagej_metadata:
        sizes = {name: imagej.get(name, 1) for name in AXES.values()}
        if imagej.get("finterval"):
            return sizes, (imagej["finterval"], str(imagej.get("tunit", "")))
        return sizes, (1 / imagej["fps"] if imagej.get("fps") else 0, "s")
    if tiff.is_ome and (images := xml_tree(first.description, 4 * MAX_FRAMES).findall("{*}Image/{*}Pixels")):
        ome, planes = images[0], images[0].findall("{*}Plane[@DeltaT]")
        sizes = {name: int(ome.get(f"Size{axis}", 1)) for axis, name in AXES.items()}
        sizes |= {"channels": max(sizes["channels"] // first.samplesperpixel, 1), "series": len(images)}
        if len(planes) > 1:
            planes.sort(key=lambda plane: int(plane.get("TheT", 0)))
            return sizes, ([plane.get("DeltaT") for plane in planes], planes[0].get("DeltaTUnit", "s"))
        return sizes, (float(ome.get("TimeIncrement", 0)), ome.get("TimeIncrementUnit", "s"))
    shape = [side for side in (tiff.shaped_metadata or [{}])[0].get("shape", []) if side > 1]
    outer = shape[: -len([side for side in first.shape if side > 1])]
    return {f"pictures along axis {axis}": side for axis, side in enumerate(outer)}, (0, "s")


def _times_s(stated: Any, unit: str, count: int) -> Floats | str | None:
    if isinstance(stated, list):
        times = np.array(stated, float)
        return in_seconds(times, unit) if len(times) == count else f"it times {len(times)} of its {count} frames"
    return in_seconds(stated * np.arange(count), unit) if stated > 0 and count > 1 else None


def _shown(pixels: Pixels, page: Any, greys: Greys) -> Pixels:
    colours = _colours(page)
    pixels = np.moveaxis(pixels, 0, -1) if page.axes.startswith("S") else pixels
    if colours == "PALETTE" and page.colormap is not None:
        pixels = page.colormap[1][pixels.astype(np.intp)]
    elif colours == "YCBCR" and "JPEG" not in page.compression.name:  # JPEG's decoder has made it RGB
        pixels = pixels[..., 0]
    whole_bits = page.bitspersample if pixels.dtype.kind == "u" else None
    pixels = greys(pixels)
    if colours == "MINISWHITE":
        pixels = (1 << min(whole_bits, 16)) - 1 - pixels if whole_bits else ~pixels
    return upright(pixels, page.tags.valueof(ORIENTATION_TAG, 1))
