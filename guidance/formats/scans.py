"""Cardiac CT as the landmark search takes it: a scan's phases, and a folder of atlases."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from guidance.errors import Refusal
from guidance.formats.hearts import read_heart
from guidance.formats.meshes import MESH_SUFFIXES
from guidance.formats.phases import Phases, check_count
from guidance.formats.reading import refusing
from guidance.formats.volumes import NIFTI_SUFFIXES, VOLUME_SUFFIXES, read_volume
from guidance.formats.volumes.research import read_nifti
from guidance.geometry.volume import Volume
from guidance.planning.population.landmarks import MIN_ATLASES, Atlas


@dataclass(frozen=True)
class Scan:
    volumes: Iterator[Volume]  # read as they are needed
    phases: int
    start: float = 0.0  # the share of the beat at which the first lies


def open_scan(path: Path) -> Scan:
    """One CT, a 4D NIfTI, or a folder with a volume or a DICOM folder for each phase."""
    if path.is_dir() and len(paths := _volumes(path)) > 1:
        phases = Phases.among(path, paths)
        return Scan(map(read_volume, phases.paths), len(paths), phases.start)
    if path.name.lower().endswith(NIFTI_SUFFIXES):
        with refusing(path, "a volume"):
            whole = read_nifti(path)
        if whole.values.ndim == 4:
            count = whole.values.shape[3]
            check_count(path, count)
            return Scan((replace(whole, values=whole.values[..., phase]) for phase in range(count)), count)
    return Scan(iter([read_volume(path)]), 1)


def read_atlases(folder: Path) -> list[Atlas]:
    """Each mesh in the folder, with the CT of the same name."""
    volumes = {
        path.name if path.is_dir() else Path(path.name.removesuffix(".gz")).stem: path for path in _volumes(folder)
    }
    meshes = {path.stem: path for path in _entries(folder) if path.suffix.lower() in MESH_SUFFIXES}
    if alone := sorted(volumes.keys() ^ meshes.keys()):
        raise Refusal(f"{(volumes | meshes)[alone[0]]}: it has no partner; an atlas is a CT and a mesh of one name")
    if len(meshes) < MIN_ATLASES:
        raise Refusal(f"{folder}: it holds {len(meshes)} atlases, and it takes {MIN_ATLASES} to outvote one that fails")
    return [Atlas(str(path), read_volume(volumes[name]), read_heart(path)) for name, path in meshes.items()]


def _volumes(folder: Path) -> list[Path]:
    return [path for path in _entries(folder) if path.is_dir() or path.name.lower().endswith(VOLUME_SUFFIXES)]


def _entries(folder: Path) -> list[Path]:
    return sorted(path for path in folder.iterdir() if not path.name.startswith("."))
