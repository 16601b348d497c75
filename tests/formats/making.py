"""Small files of each kind, written by the formats' own libraries or spelled out byte by byte."""

import zlib

import imagecodecs
import nibabel
import nrrd
import numpy as np
from pydicom import Dataset, uid
from pydicom.dataset import FileMetaDataset
from pydicom.encaps import encapsulate

from guidance.geometry.tree import Branch, Tree

XA = {
    "PositionerPrimaryAngle": -30,
    "PositionerSecondaryAngle": 25,
    "DistanceSourceToDetector": 1050,
    "DistanceSourceToPatient": 765,
    "ImagerPixelSpacing": [0.3, 0.3],
    "FrameTime": 40,
}
ENCODERS = {
    uid.JPEGBaseline8Bit: lambda frame, bits: imagecodecs.jpeg8_encode(frame, level=98),
    uid.JPEGExtended12Bit: lambda frame, bits: imagecodecs.jpeg8_encode(frame, level=99, bitspersample=12),
    uid.JPEGLosslessSV1: lambda frame, bits: imagecodecs.jpeg8_encode(frame, lossless=True, bitspersample=bits),
    uid.JPEGLSLossless: lambda frame, bits: imagecodecs.jpegls_encode(frame),
    uid.JPEG2000Lossless: lambda frame, bits: imagecodecs.jpeg2k_encode(frame, level=0, codecformat="j2k"),
}


def frames(count=3, bits=8):
    """Not square and not symmetric, with a dark line that moves."""
    rows, columns = np.mgrid[:64, :80]
    lines = [np.exp(-(((columns - 20 - 3 * index - rows / 4) / 3) ** 2)) for index in range(count)]
    values = np.array([(0.5 + 0.005 * columns - 0.002 * rows) * (1 - 0.6 * line) for line in lines])
    return (values * (2**bits - 1)).astype(np.uint8 if bits == 8 else np.uint16)


def item(**values):
    dataset = Dataset()
    for keyword, value in values.items():
        setattr(dataset, keyword, value)
    return dataset


def dicom(pixels=None, syntax=uid.ExplicitVRLittleEndian, bits=8, fragments=1, **tags):
    """A tag that is given as None is left out."""
    pixels = frames(bits=bits) if pixels is None else pixels
    stated = {
        "SOPClassUID": uid.XRayAngiographicImageStorage,
        "SOPInstanceUID": uid.generate_uid(),
        "Modality": "XA",
        "NumberOfFrames": len(pixels),
        "Rows": pixels.shape[1],
        "Columns": pixels.shape[2],
        "SamplesPerPixel": 1,
        "PhotometricInterpretation": "MONOCHROME2",
        "BitsAllocated": 8 * pixels.itemsize,
        "BitsStored": bits,
        "HighBit": bits - 1,
        "PixelRepresentation": int(pixels.dtype.kind == "i"),
    }
    dataset = item(**{key: value for key, value in (stated | XA | tags).items() if value is not None})
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian if syntax == uid.RLELossless else syntax
    if syntax in ENCODERS:
        encoded = [bytes(ENCODERS[syntax](frame, bits)) for frame in pixels]
        dataset.PixelData = encapsulate(encoded, fragments_per_frame=fragments, has_bot=fragments == 1)
    else:
        dataset.PixelData = (pixels.byteswap() if syntax == uid.ExplicitVRBigEndian else pixels).tobytes()
    if syntax == uid.RLELossless:
        dataset.compress(syntax)
    return dataset


def saved(dataset, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    dataset.save_as(path, enforce_file_format=True)
    return path


def cine(path, *arguments, **tags):
    return saved(dicom(*arguments, **tags), path)


def meta_image(path, values, compressed=False, **fields):
    """`values` has its slowest axis first."""
    kind = {"uint8": "UCHAR", "uint16": "USHORT", "int16": "SHORT"}[values.dtype.name]
    header = {"ObjectType": "Image", "NDims": values.ndim, "DimSize": " ".join(map(str, values.shape[::-1]))}
    header |= {"CompressedData": compressed, "ElementType": f"MET_{kind}", **fields, "ElementDataFile": "LOCAL"}
    data = zlib.compress(values.tobytes()) if compressed else values.tobytes()
    path.write_bytes("".join(f"{key} = {value}\n" for key, value in header.items()).encode() + data)
    return path


def volume_file(path, volume, **tags):
    """In the format that the name implies; a name with no suffix is a folder of CT slices."""
    values, placement = np.ascontiguousarray(volume.values), volume.lps_from_voxel
    if ".nii" in path.name:
        nibabel.save(nibabel.Nifti1Image(values, np.diag([-1, -1, 1, 1]) @ placement), path)
    elif path.suffix == ".nrrd":
        header = {"space": "left-posterior-superior", "space directions": placement[:3, :3].T}
        nrrd.write(str(path), values, header | {"space origin": placement[:3, 3]}, compression_level=1)
    elif path.suffix == ".mha":
        stated = {"TransformMatrix": (placement[:3, :3] / volume.spacing_mm).T.ravel(), "Offset": placement[:3, 3]}
        stated["ElementSpacing"] = volume.spacing_mm
        meta_image(path, values.T, True, **{key: " ".join(map(str, value)) for key, value in stated.items()})
    elif path.suffix == ".dcm":
        saved(_segmentation(volume, **tags), path)
    else:
        series = {
            "Modality": "CT",
            "SeriesInstanceUID": uid.generate_uid(),
            "RescaleIntercept": -1024,
            **_plane(volume),
        }
        for name, k in enumerate(np.random.default_rng(0).permutation(values.shape[2])):
            stored = (values[..., k].T[None].astype(np.int16) + 1024).astype(np.uint16)
            position = _decimals(volume.points_mm(np.array([0, 0, k])))
            cine(path / f"IM{name}", stored, bits=12, ImagePositionPatient=position, **series | tags)
    return path


def _decimals(values):
    return [f"{value:.6f}" for value in np.ravel(values)]


def _plane(volume):
    directions = (volume.lps_from_voxel[:3, :2] / volume.spacing_mm[:2]).T
    return {"ImageOrientationPatient": _decimals(directions), "PixelSpacing": _decimals(volume.spacing_mm[1::-1])}


def _segmentation(volume, **tags):
    """One bit a voxel, and no frame for a slice in which a segment is absent."""
    labels = [int(label) for label in np.unique(volume.values) if label]
    used = [(n, k) for n in labels for k in range(volume.values.shape[2]) if (volume.values[..., k] == n).any()]
    planes = np.array([n == volume.values[..., k].T for n, k in used], np.uint8)
    dataset = dicom(planes, Modality="SEG", SegmentationType="BINARY", bits=1, BitsAllocated=1, **tags)
    packed = np.packbits(planes.ravel(), bitorder="little").tobytes()
    dataset.PixelData = packed + b"\0" * (len(packed) % 2)
    dataset.SegmentSequence = [item(SegmentNumber=n, SegmentLabel=f"part {n}") for n in labels]
    plane = _plane(volume)
    measures = item(PixelSpacing=plane["PixelSpacing"], SpacingBetweenSlices=f"{volume.spacing_mm[2]:.6f}")
    orientation = item(ImageOrientationPatient=plane["ImageOrientationPatient"])
    dataset.SharedFunctionalGroupsSequence = [
        item(PixelMeasuresSequence=[measures], PlaneOrientationSequence=[orientation])
    ]
    dataset.PerFrameFunctionalGroupsSequence = [
        item(
            PlanePositionSequence=[item(ImagePositionPatient=_decimals(volume.points_mm(np.array([0, 0, k]))))],
            SegmentIdentificationSequence=[item(ReferencedSegmentNumber=n)],
        )
        for n, k in used
    ]
    return dataset


def vessel(name, corners_mm, radii_mm, parent=-1, step_mm=0.5):
    """A smooth vessel through these points."""
    from scipy.interpolate import CubicSpline

    points = CubicSpline(np.linspace(0, 1, len(corners_mm)), corners_mm)(np.linspace(0, 1, 400))
    return Branch(name, points, parent, np.linspace(*radii_mm, 400)).resampled(step_mm)


def coronaries():
    """A left tree of three branches and a right coronary, lying as they do in a patient."""
    lad = vessel("LAD", [[10, 5, -90], [32, -10, -94], [42, -38, -112], [45, -52, -150]], (2.2, 1.0))
    start = lad.points_mm[22]
    lcx = vessel("LCX", [start, start + np.array([9, 19, -8]), [30, 32, -125], [22, 30, -145]], (1.6, 0.9), 0)
    start = lad.points_mm[70]
    diagonal = vessel("D1", [start, start + np.array([13, 0, -6]), start + np.array([24, -3, -20])], (1.1, 0.8), 0)
    rca = vessel("RCA", [[-3, -24, -101], [-22, -33, -125], [-24, -20, -155], [0, 5, -165]], (1.9, 1.2))
    return Tree((lad, lcx, diagonal, rca))


def whole_paths(tree):
    """From the ostium to each tip, overlapping, as (n, 4) points and radii."""
    paths = []
    for branch in tree.branches:
        own = np.c_[branch.points_mm, branch.radius_mm]
        above = paths[branch.parent] if branch.parent >= 0 else own[:1]
        paths.append(np.r_[above[: np.linalg.norm(above[:, :3] - own[0, :3], axis=1).argmin()], own])
    return paths


def distance_mm(points_mm, tree):
    from scipy.spatial import KDTree

    return KDTree(tree.resampled(0.05).points_mm).query(points_mm)[0]
