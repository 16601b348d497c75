"""Runs kept as pictures: a folder with one for each frame, or a TIFF stack."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from guidance.arrays import Pixels
from guidance.errors import Refusal
from guidance.formats.reading import refusing
from guidance.formats.runs.run import Run, grey

TIFF_SUFFIXES = (".tif", ".tiff")
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".pgm", ".ppm", ".webp", ".jp2", *TIFF_SUFFIXES)


def open_images(path: Path, files: list[Path]) -> Run:
    """`path` is the folder that holds `files`, or the one file."""
    rows, columns = _picture(files[0]).shape
    kind = "a folder of images" if path.is_dir() else "an image"
    return Run(path, kind, len(files), rows, columns, lambda: map(_picture, files))


def _picture(path: Path) -> Pixels:
    with refusing(path, "an image"):
        if path.suffix.lower() in TIFF_SUFFIXES:
            stack = open_tiff(path)
            if len(stack) > 1:
                raise Refusal("it is a stack of frames, so a run by itself; give the file, not its folder")
            return next(stack.decode())
        import imagecodecs

        data = path.read_bytes()
        if data.startswith(b"\xff\xd8"):
            if b"\xff\xd9" not in data[data.rfind(b"\xff\xda") :]:
                raise Refusal("the file is cut short")  # the decoder would fill the rest with grey
            return grey(imagecodecs.jpeg_decode(data))
        from PIL import Image

        with Image.open(path) as image:
            if image.mode == "I":
                return np.asarray(image).astype(np.uint16)
            return grey(np.asarray(image.convert("RGB") if image.mode == "P" else image))


def open_tiff(path: Path) -> Run:
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        first = tiff.pages.first
        count, rows, columns = len(tiff.pages), first.imagelength, first.imagewidth
        imagej = tiff.imagej_metadata or {}
        shaped = (tiff.shaped_metadata or [{}])[0].get("shape", [0])
        # A stack that is cut short loses the list of its later pages.
        declared = imagej.get("images") or int(np.prod(shaped)) // (rows * columns * first.samplesperpixel)
        last = tiff.pages[-1]
        tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
        ended = tiff.filehandle.read(tiff.tiff.offsetsize) == bytes(tiff.tiff.offsetsize)
        if declared > count or not ended or last.dataoffsets[-1] + last.databytecounts[-1] > path.stat().st_size:
            raise Refusal(f"it ends at frame {count}, before its last; it may be cut short")
    step_s: float = imagej.get("finterval") or (1 / imagej["fps"] if imagej.get("fps") else 0)

    def decode() -> Iterator[Pixels]:
        with tifffile.TiffFile(path) as tiff:
            for page in tiff.pages:
                pixels, key = page.asarray(), page.aspage()
                if key.photometric == tifffile.PHOTOMETRIC.PALETTE and key.colormap is not None:
                    pixels = key.colormap[1][pixels]
                pixels = grey(np.moveaxis(pixels, 0, -1) if key.axes.startswith("S") else pixels)
                yield ~pixels if key.photometric == tifffile.PHOTOMETRIC.MINISWHITE else pixels

    return Run(path, "TIFF", count, rows, columns, decode, step_s * np.arange(count) if step_s > 0 else None)
