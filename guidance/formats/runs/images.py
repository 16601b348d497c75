"""Runs kept as a folder with a picture for each frame."""

import io
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import imagecodecs
import numpy as np
from PIL import Image, UnidentifiedImageError

from guidance.arrays import Floats, Pixels
from guidance.errors import Refusal
from guidance.formats import jpeg
from guidance.formats.reading import refusing
from guidance.formats.runs.greys import Greys
from guidance.formats.runs.orientation import ORIENTATION_TAG, upright
from guidance.formats.runs.run import Run, check_sides
from guidance.formats.runs.tiff import TIFF_SUFFIXES, open_tiff
from guidance.formats.runs.timing import places_by_number

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".bmp", ".pgm", ".ppm", ".webp", ".jp2", *TIFF_SUFFIXES)


def open_images(path: Path, files: list[Path]) -> Run:
    """`path` is the folder that holds `files`, or the one file."""
    if twice := [stem for stem, count in Counter(file.stem for file in files).items() if count > 1]:
        raise Refusal(f"it holds two pictures named {twice[0]}; keep one kind in a folder")
    files, places = _in_order(files)
    rows, columns = _picture(files[0], Greys()).shape

    def decode() -> Iterator[Pixels]:
        greys = Greys()
        return (_picture(file, greys) for file in files)

    kind = "a folder of images" if path.is_dir() else "an image"
    return Run(path, kind, len(files), rows, columns, decode, places=places)


def _in_order(files: list[Path]) -> tuple[list[Path], Floats | None]:
    """Names that differ in one number alone go by it. It may be a time with decimals, or a count with gaps."""
    parts = [re.split(r"(\d+(?:\.\d+)?)", file.stem) for file in files]
    varying = [column for column in zip(*parts, strict=False) if len(set(column)) > 1]
    if len(set(map(len, parts))) > 1 or len(varying) != 1 or not varying[0][0][:1].isdigit():
        return files, None
    numbers = np.array(varying[0], float)
    if not any("." in number for number in varying[0]):
        return files, places_by_number(numbers)
    # 1.10 follows 1.9 in a count, and no one writes a time so unless all have as many decimals.
    counted = any(re.search(r"\.\d+0$", number) for number in varying[0])
    return files if counted else [files[index] for index in np.argsort(numbers, kind="stable")], None


def _picture(path: Path, greys: Greys) -> Pixels:
    with refusing(path, "an image"):
        if path.suffix.lower() not in TIFF_SUFFIXES:
            data = path.read_bytes()
            pixels, orientation = _jpeg(data) if data.startswith(jpeg.START_OF_IMAGE) else _other(data)
            return upright(greys(pixels), orientation)
        if len(stack := open_tiff(path, greys)) > 1:
            raise Refusal("it is a stack of frames, so a run by itself; give the file, not its folder")
        return next(stack.decode())


def _jpeg(data: bytes) -> tuple[Pixels, int]:
    if jpeg.END_OF_IMAGE not in data[data.rfind(jpeg.START_OF_SCAN) :]:
        raise Refusal("the file is cut short")  # the decoder would fill the rest with grey
    rows, columns, colours = jpeg.stated_shape(data)
    check_sides(rows, columns)
    if colours == 4:  # inks
        return _other(data)
    exif = Image.Exif()
    for marker, content in jpeg.segments(data):
        if marker == jpeg.EXIF and content.startswith(b"Exif"):
            exif.load(content)
    return imagecodecs.jpeg_decode(data), exif.get(ORIENTATION_TAG, 1)


def _other(data: bytes) -> tuple[Pixels, int]:
    try:
        image = Image.open(io.BytesIO(data))
    except UnidentifiedImageError:
        raise Refusal("it is not a picture inside, or its start is damaged") from None
    with image:
        check_sides(image.height, image.width)
        if (count := getattr(image, "n_frames", 1)) > 1:
            raise Refusal(f"it is an animation of {count} frames; save it as a TIFF stack or a video")
        if image.format == "PNG" and data[24] == 16 and image.mode.startswith("RGB"):  # Pillow keeps only 8 bits
            pixels = imagecodecs.png_decode(data)
        else:
            pixels = np.asarray(image.convert("RGB") if image.mode in ("P", "PA", "CMYK", "YCbCr") else image)
        return pixels, image.getexif().get(ORIENTATION_TAG, 1)
