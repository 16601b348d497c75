"""The one file format for trained models: a NumPy .npz archive of plain arrays and a JSON header."""

import json
import math
import zipfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from guidance.arrays import Floats, Ints
from guidance.errors import Refusal
from guidance.formats.expansion import check_unpacked
from guidance.formats.output import atomic_path
from guidance.formats.reading import MAX_TEXT_BYTES, refusing
from guidance.models.shape import ShapeModel

FORMAT, VERSION = "guidance-model", 1
_EXTRA = "extra/"


@dataclass(frozen=True, eq=False)
class StoredModel:
    kind: str  # what it is a model of, such as "bone" or "heart"
    model: ShapeModel
    faces: Ints | None = None  # (triangles, 3)
    arrays: dict[str, Floats | Ints] = field(default_factory=dict)  # whatever else this kind needs
    facts: dict[str, Any] = field(default_factory=dict)  # JSON values, such as the number of training shapes


def write_model(path: Path, stored: StoredModel) -> None:
    entries: dict[str, Any] = {
        "mean": stored.model.mean,
        "modes": stored.model.modes,
        "residual_mm2": stored.model.residual_mm2,
        "faces": stored.faces,
    } | {_EXTRA + name: array for name, array in stored.arrays.items()}
    entries = {name: array for name, array in entries.items() if array is not None}
    # A zip's directory has no checksum, so the header names the arrays: none can go missing unnoticed.
    header = {"format": FORMAT, "version": VERSION, "kind": stored.kind, "facts": stored.facts, "arrays": [*entries]}
    with atomic_path(path) as partial, partial.open("wb") as file:
        np.savez(file, header=np.array(json.dumps(header)), **entries)


def read_model(path: Path, kind: str | None = None) -> StoredModel:
    """With `kind`, a model of anything else is refused."""
    with refusing(path, "a model"), zipfile.ZipFile(path) as archive:
        # Models are written uncompressed, and hardly pack if a user zips them again.
        check_unpacked(sum(entry.file_size for entry in archive.infolist()), path.stat().st_size, MAX_TEXT_BYTES)
        stored = _parse(archive)
    if kind not in (None, stored.kind):
        raise Refusal(f"{path}: it is a {stored.kind} model, and a {kind} model is needed")
    return stored


def _parse(archive: zipfile.ZipFile) -> StoredModel:
    header = json.loads(_array(archive, "header.npy").item())
    if header["format"] != FORMAT:
        raise Refusal("it is not a model file")
    if header["version"] != VERSION:
        raise Refusal(f"its format is version {header['version']}, and this release reads version {VERSION}")
    arrays = {name: _array(archive, f"{name}.npy") for name in dict.fromkeys(header["arrays"])}
    for name, array in arrays.items():
        if not np.isfinite(array).all():
            raise Refusal(f"{name} holds a value that is not finite")

    model, faces = ShapeModel(arrays["mean"], arrays["modes"], arrays.get("residual_mm2")), arrays.get("faces")
    points = len(model.mean)
    if not model.mean.shape == model.modes.shape[1:] == (points, 3):
        raise Refusal(f"its mean is {model.mean.shape}, but its modes are {model.modes.shape}")
    if model.residual_mm2 is not None and model.residual_mm2.shape != (points, 3, 3):
        raise Refusal(f"its residual is {model.residual_mm2.shape} for {points} points")
    if faces is not None and not (
        faces.shape[1:] == (3,) and faces.dtype.kind in "iu" and ((faces >= 0) & (faces < points)).all()
    ):
        raise Refusal(f"its faces are not triangles on its {points} points")
    extras = {name.removeprefix(_EXTRA): array for name, array in arrays.items() if name.startswith(_EXTRA)}
    return StoredModel(str(header["kind"]), model, faces, extras, dict(header["facts"]))


def _array(archive: zipfile.ZipFile, name: str) -> Any:
    if archive.getinfo(name).compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise Refusal(f"{name} is neither stored nor deflated")  # the others are unpacked without a limit
    with archive.open(name) as file:
        # NumPy allocates what an array's header claims before it reads, so compare the claim with the entry first.
        np.lib.format.read_magic(file)
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        if math.prod(shape) * dtype.itemsize > archive.getinfo(name).file_size:
            raise Refusal(f"it is damaged: {name} is shorter than it claims")
        file.seek(0)
        return np.lib.format.read_array(file, allow_pickle=False)
