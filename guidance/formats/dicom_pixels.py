"""The bytes of a DICOM frame as stored values, in every transfer syntax and layout of bits (PS3.5 section 8)."""

from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
from pydicom import Dataset, uid
from pydicom.pixels import as_pixel_options, get_decoder

from guidance.arrays import Pixels
from guidance.errors import Refusal
from guidance.formats import jpeg

SAMPLES = {"MONOCHROME1": 1, "MONOCHROME2": 1, "PALETTE COLOR": 1}
SAMPLES |= dict.fromkeys(("RGB", "YBR_FULL", "YBR_FULL_422", "YBR_PARTIAL_422", "YBR_ICT", "YBR_RCT"), 3)


def check_layout(header: Dataset) -> None:
    allocated, stored = header.BitsAllocated, header.get("BitsStored")
    if allocated not in (1, 8, 16, 32) or not 0 < (stored or 0) <= allocated:
        raise Refusal(f"its BitsStored is {stored} of BitsAllocated {allocated}; whole numbers in 8, 16 or 32 are read")
    syntax, shift = header.file_meta.TransferSyntaxUID, _low_bit(header)
    if not 0 <= shift <= allocated - stored:
        raise Refusal(f"its HighBit of {header.HighBit} does not fit BitsStored {stored} of {allocated}")
    if shift and syntax.is_encapsulated and syntax != uid.RLELossless:  # these codecs hold values, not cells of bits
        raise Refusal(f"its HighBit is {header.HighBit} with BitsStored {stored}, which {syntax.name} does not allow")
    colours, samples = header.get("PhotometricInterpretation") or "MONOCHROME2", header.get("SamplesPerPixel") or 1
    if SAMPLES.get(colours) != samples:
        raise Refusal(f"its PhotometricInterpretation is {colours} with SamplesPerPixel {samples}, which is not read")
    if not (header.Rows and header.get("Columns")):
        raise Refusal("its Rows or Columns is 0 or missing")


def frame_bits(header: Dataset) -> int:
    """Uncompressed."""
    samples = 2 if header.get("PhotometricInterpretation") == "YBR_FULL_422" else header.get("SamplesPerPixel") or 1
    return header.Rows * header.Columns * samples * header.BitsAllocated


def native_frames(stream: BinaryIO, header: Dataset, count: int, vr: str) -> Iterator[Pixels]:
    bits, syntax = frame_bits(header), header.file_meta.TransferSyntaxUID
    decoder = get_decoder(uid.ExplicitVRLittleEndian if syntax.is_little_endian else syntax)
    options = as_pixel_options(header, number_of_frames=1)
    options |= {"correct_unused_bits": False, "pixel_keyword": "PixelData", "pixel_vr": vr}
    left = np.empty(0, np.uint8)  # frames of single bits are not padded to whole bytes
    for index in range(count):
        size = -((len(left) - bits) // 8)
        if len(data := stream.read(size)) < size:
            raise Refusal(f"it declares {count} frames but holds {index}; it may be cut short")
        if header.BitsAllocated == 1:
            pixels, left = np.split(
                np.r_[left, np.unpackbits(np.frombuffer(data, np.uint8), bitorder="little")], [bits]
            )
            yield pixels.reshape(header.Rows, header.Columns)
        else:
            yield _stored(decoder.as_array(data, **options)[0], header)


def decode_frame(data: bytes, header: Dataset) -> Pixels:
    """Where the colours are a brightness and two differences, the brightness alone may be returned."""
    import imagecodecs

    syntax, colours = header.file_meta.TransferSyntaxUID, header.get("PhotometricInterpretation")
    shape = header.Rows, header.Columns, header.get("SamplesPerPixel") or 1
    if syntax == uid.RLELossless:
        dtype = np.dtype(f"u{header.BitsAllocated // 8}")
        planes = np.frombuffer(imagecodecs.dicomrle_decode(data, dtype), dtype)
        if not 0 <= len(planes) - np.prod(shape) < shape[1]:
            raise Refusal(f"a frame holds {len(planes):,} values, and its Rows and Columns make {np.prod(shape):,}")
        return _stored(planes[: np.prod(shape)].reshape(-1, *shape[:2])[int(colours == "RGB")], header)
    if syntax not in (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes):
        raise Refusal(f"its transfer syntax, {syntax.name}, is not one that can be decoded")
    if jpeg.END_OF_IMAGE not in data[-4096:]:
        raise Refusal("a frame is cut short")  # the decoder would fill the rest with grey
    if (held := jpeg.stated_shape(data))[:2] != shape[:2] or held[2] > 4:
        raise Refusal(
            f"a frame is {held[1]} by {held[0]} pixels, and its Columns and Rows are {shape[1]} by {shape[0]}"
        )
    if syntax in uid.JPEGTransferSyntaxes:
        # Left to itself, the decoder guesses what the colours are where no marker says.
        unmarked = held[2] == 3 and not {jpeg.JFIF, jpeg.ADOBE} & dict(jpeg.segments(data)).keys()
        as_stored = "RGB" if unmarked else None
        pixels, converted = imagecodecs.jpeg_decode(data, colorspace=as_stored, outcolorspace=as_stored), not unmarked
    elif syntax in uid.JPEGLSTransferSyntaxes:
        pixels, converted = imagecodecs.jpegls_decode(data), False
    else:
        pixels, converted = imagecodecs.jpeg2k_decode(data), colours in ("YBR_ICT", "YBR_RCT")
    return _stored(pixels[..., 0] if pixels.ndim == 3 and colours != "RGB" and not converted else pixels, header)


def _low_bit(header: Dataset) -> int:
    return 0 if header.get("HighBit") is None else header.HighBit + 1 - header.BitsStored


def _stored(cells: Pixels, header: Dataset) -> Pixels:
    """The bits that the header names. The others may hold anything, such as an overlay."""
    signed, low = bool(header.get("PixelRepresentation")), _low_bit(header)
    cells = cells.astype(f"{'i' if signed else 'u'}{cells.itemsize}", copy=False)
    spare = 8 * cells.itemsize - header.BitsStored - low
    if spare < 0 or not (spare or low):
        return cells
    values = (cells << spare) >> (spare + low)
    if not signed and _wraps(cells[::8] >> low, values[::8]):
        raise Refusal(f"its pixels use more bits than its BitsStored of {header.BitsStored} and its HighBit allow")
    return values


def _wraps(whole: Pixels, kept: Pixels) -> bool:
    """Whether the bits left out belong to the picture: where they change, it is smoother with them than without."""
    with_them, without = (np.abs(np.diff(values.astype(np.int64), axis=1)) for values in (whole, kept))
    return bool((with_them < without).sum() > max(0.25 * (with_them != without).sum(), 8))
