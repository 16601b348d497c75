"""Cardiac CT as the landmark search takes it: a folder of phases, and a folder of atlases."""

from pathlib import Path

from guidance.coronary.population.landmarks import MIN_ATLASES, Atlas
from guidance.errors import Refusal
from guidance.formats.hearts import read_heart
from guidance.formats.meshes import MESH_SUFFIXES
from guidance.formats.phases import Phases
from guidance.formats.volumes import VOLUME_SUFFIXES, read_volume


def scan_phases(path: Path) -> Phases | None:
    """The phases in a folder, each a volume or a DICOM folder; None for a single CT."""
    volumes = _volumes(path) if path.is_dir() else []
    return Phases.among(path, volumes) if len(volumes) > 1 else None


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
