"""Mesh files to a model file."""

from collections.abc import Callable, Sequence
from pathlib import Path

from guidance.bone.training import train
from guidance.errors import Refusal
from guidance.formats.meshes import MESH_SUFFIXES
from guidance.formats.models import StoredModel, write_model
from guidance.formats.output import refuse_to_overwrite
from guidance.formats.reading import Report, log_note, visible_files
from guidance.geometry.correspondence import correspond
from guidance.pipeline.bones.loading import read_bone
from guidance.pipeline.threads import one_thread

POOR_FIT_MM = 1.0


def build_model(
    sources: Sequence[Path],
    out: Path,
    axes: str | None = None,
    report: Report = log_note,
    advance: Callable[..., object] = lambda steps, total: None,
) -> None:
    """`sources` are meshes of one bone, or folders of them."""
    paths = [path for source in sources for path in (_meshes_in(source) if source.is_dir() else [source])]
    refuse_to_overwrite([out], paths)
    meshes = (read_bone(path, axes, report) for path in paths)  # one at a time, since they may be large
    with one_thread():
        found = correspond(meshes, names=[str(path) for path in paths], progress=lambda: advance(1, 3 * len(paths)))
        model = train(found.shapes_mm, found.faces)
    for path, mirrored, residual_mm in zip(paths, found.mirrored, found.residual_mm, strict=True):
        if mirrored:
            report(f"{path}: it is of the other side from most, and was mirrored")
        if residual_mm > POOR_FIT_MM:
            report(f"{path}: the template follows it only to {residual_mm:.1f} mm; check its segmentation")
    write_model(out, StoredModel("bone", model, found.faces, facts={"shapes": len(paths)}))
    report(f"{out}: {len(paths)} shapes, {len(model.mean)} vertices, {len(model.modes)} modes")


def _meshes_in(folder: Path) -> list[Path]:
    if not (paths := [path for path in visible_files(folder) if path.suffix.lower() in MESH_SUFFIXES]):
        raise Refusal(f"{folder}: it holds no meshes")
    return paths
