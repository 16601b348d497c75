"""What a file is, what will be used from it, and what it lacks."""

from pathlib import Path
from typing import Any, Literal

import numpy as np

from guidance.errors import Refusal
from guidance.formats.centrelines import READERS, is_centreline_file, read_centrelines
from guidance.formats.geometry import read_geometry
from guidance.formats.rasters import is_sequence
from guidance.formats.reading import read_json, refusing, visible_files
from guidance.formats.volumes import VOLUME_SUFFIXES, read_volume
from guidance.formats.volumes.labels import labels_in
from guidance.geometry.carm import REQUIRED, Geometry
from guidance.geometry.curves import arc_length
from guidance.geometry.tree import Tree
from guidance.geometry.volume import Volume
from guidance.planning.naming import sides

Kind = Literal["run", "centrelines", "volume", "geometry", "recording"]
Facts = dict[str, Any]


def kind_of(path: Path) -> Kind:
    """Which reader should have it. That reader may yet refuse it."""
    with refusing(path, "a file"):
        path.stat()
        suffix = path.suffix.lower()
        if path.is_file():
            if suffix == ".toml" or (suffix == ".json" and _is_geometry(path)):
                return "geometry"
            if suffix in READERS:
                return "centrelines"
            if suffix == ".mcap":
                return "recording"
            if path.name.lower().endswith(VOLUME_SUFFIXES):
                return "run" if is_sequence(path) else "volume"
        return _by_content(path)


def _is_geometry(path: Path) -> bool:
    values = read_json(path)
    return isinstance(values, dict) and bool(values.keys() & {*Geometry.model_fields, "geometry"})


def _by_content(path: Path) -> Kind:
    from guidance.formats.dicom import VOLUME_MODALITIES, DicomFile, is_dicom
    from guidance.formats.runs.images import IMAGE_SUFFIXES

    files = visible_files(path, "**/*") if path.is_dir() else [path]
    for file in filter(is_dicom, files):
        header = DicomFile.open(file).header
        modalities = {item.get("Modality") for item in header.get("DirectoryRecordSequence", [header])}
        if modalities & {"XA", "RF"}:
            return "run"
        if modalities & set(VOLUME_MODALITIES):
            return "volume"
    pictures = sum(file.suffix.lower() in IMAGE_SUFFIXES for file in files)
    return "centrelines" if pictures < 2 and any(map(is_centreline_file, files)) else "run"


def describe(path: Path, *, units: str | None = None, axes: str | None = None) -> Facts:
    """Facts that JSON can hold, under `kind` and `notes`. A patient's ID is never among them."""
    notes: list[str] = []

    def note(text: str) -> None:
        notes.append(text.removeprefix(f"{path}: "))

    match kind_of(path):
        case "run":
            return _runs(path)
        case "centrelines":
            facts = _tree_facts(read_centrelines(path, units=units, axes=axes, report=note))
        case "volume":
            facts = _volume_facts(read_volume(path), notes)
        case "geometry":
            facts = {"kind": "geometry", **_geometry_facts(read_geometry(path))}
        case "recording":
            from guidance.formats.recording import Recording

            recording = Recording(path)
            facts = {"kind": "recording", "frames": recording.frames, "version": recording.version}
    return facts | {"notes": notes}


def _geometry_facts(geometry: Geometry) -> Facts:
    return {"geometry": dict.fromkeys(REQUIRED) | geometry.as_map(), "missing": geometry.missing}


def _runs(path: Path) -> Facts:
    from guidance.formats.runs import open_runs

    found = []
    for run in open_runs(path):
        run.check()
        notes = list(run.notes)
        try:
            run.camera()
        except Refusal as refusal:
            notes.append(f"to register a CT, {refusal}")
        found.append(
            {
                "kind": "run",
                "frames": len(run),
                "rows": run.rows,
                "columns": run.columns,
                **_geometry_facts(run.geometry),
                "format": run.format,
                "fps": round((len(run) - 1) / run.times_s[-1], 3) if len(run) > 1 else None,
                "geometry_changes": len(set(run.geometries)) > 1,
                "plane": run.plane,
                "r_waves": sorted(run.r_waves),
                "ecg": bool(run.signals),
                "has_patient_id": run.patient_id is not None,
                "path": str(run.path),
                "notes": notes,
            }
        )
    return found[0] if len(found) == 1 else {"kind": "study", "runs": found, "notes": []}


def _tree_facts(tree: Tree) -> Facts:
    steps = [np.diff(arc_length(branch.points_mm), prepend=0) for branch in tree.branches]
    marked = [step[b.inferred].sum() for step, b in zip(steps, tree.branches, strict=True) if b.inferred is not None]
    side = sides(tree)
    return {
        "kind": "centrelines",
        "branches": len(tree.branches),
        "length_mm": round(tree.length_mm, 2),
        "trees": [side[root] for root in dict.fromkeys(tree.roots)],
        "names": [branch.name for branch in tree.branches],
        "radii": all(branch.radius_mm is not None for branch in tree.branches),
        "inferred_mm": round(float(sum(marked)), 2),
        "calcium": any(branch.calcium is not None and bool(branch.calcium.any()) for branch in tree.branches),
        "from_angiograms": tree.from_angiograms,
        "has_patient_id": tree.patient_hash is not None,
    }


def _volume_facts(volume: Volume, notes: list[str]) -> Facts:
    labels = labels_in(volume)
    facts = {
        "kind": "ct" if labels is None else "mask",
        "shape": list(volume.values.shape),
        "spacing_mm": volume.spacing_mm.round(4).tolist(),
        "has_patient_id": volume.patient_hash is not None,
    }
    if labels is None:
        notes.append("`guidance prepare` needs --points clicked along each vessel")
        return facts
    if len(labels) != 1:
        notes.append("`guidance prepare` takes label 1, unless --label says otherwise" if labels else "it is empty")
    return facts | {"labels": labels, "label_names": [volume.label_names.get(label) for label in labels]}
