"""What a display is sent, in 3D Slicer's own scene and slice view. It needs the dependency group `slicer`."""

import os
import re
import struct
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from scipy.spatial import KDTree

import guidance
from guidance.records import nothing_to_draw
from guidance.wire.igtl.scene import Scene

pytest.importorskip("trame_slicer")

import vtk
from trame_slicer.core import SlicerApp
from trame_slicer.views import DirectViewFactory, ViewLayoutDefinition
from vtk.util.numpy_support import numpy_to_vtk, vtk_to_numpy

MANUAL = (Path(__file__).parents[2] / "docs/slicer.md").read_text()
ROWS, COLUMNS, ZOOM = 256, 320, 2
HEADER_BYTES = 58


def place_image(volume, body):
    """As OpenIGTLinkIO does: voxels one unit apart, under a matrix with its origin moved to a corner."""
    _, components, scalar_type, _, _, *size = struct.unpack_from(">HBBBB3H", body)
    *steps, centre = np.frombuffer(body, ">f4", 12, 12).reshape(4, 3)
    assert (components, scalar_type) == (1, 3)
    image, ras_from_ijk = vtk.vtkImageData(), vtk.vtkMatrix4x4()
    image.SetDimensions(size)
    image.GetPointData().SetScalars(numpy_to_vtk(np.frombuffer(body, np.uint8, offset=72), deep=True))
    corner = centre - (np.array(size) - 1) / 2 @ steps
    ras_from_ijk.DeepCopy([*np.column_stack([*steps, corner]).ravel(), 0, 0, 0, 1])
    volume.SetIJKToRASMatrix(ras_from_ijk)
    volume.SetAndObserveImageData(image)


def place_lines(model, body):
    """Likewise: the points are taken as RAS, and each attribute becomes a named array that is not active."""
    count, _, _, line_count, line_bytes, _, _, _, _, attribute_count = struct.unpack_from(">10I", body)
    data = vtk.vtkPolyData()
    if count:
        points, lines, at = vtk.vtkPoints(), vtk.vtkCellArray(), 40 + 12 * count
        points.SetData(numpy_to_vtk(np.frombuffer(body, ">f4", 3 * count, 40).reshape(-1, 3).astype("f4"), deep=True))
        cells = iter(np.frombuffer(body, ">u4", line_bytes // 4, at).tolist())
        for _ in range(line_count):
            indices = [next(cells) for _ in range(next(cells))]
            lines.InsertNextCell(len(indices), indices)
        data.SetPoints(points)
        data.SetLines(lines)
        names = body[at + line_bytes + 6 * attribute_count :].split(b"\0")[:attribute_count]
        values = np.frombuffer(body[-4 * count * attribute_count :], ">f4").reshape(attribute_count, count)
        for name, own in zip(names, values, strict=True):
            array = numpy_to_vtk(own.astype("f4"), deep=True)
            array.SetName(name.decode())
            data.GetPointData().AddArray(array)
    model.SetAndObservePolyData(data)


@pytest.fixture(scope="module")
def run():
    return guidance.simulate(seed=2, seconds=2, size_px=(ROWS, COLUMNS), side="left")


@pytest.fixture(scope="module")
def overlay(run):
    return guidance.register(run.frames, run.tree, run.geometry).overlays[-1]


@pytest.fixture(scope="module")
def app():
    return SlicerApp()


@pytest.fixture(scope="module")
def show(app, run, overlay):
    """Sends an overlay on the last frame, and returns what the red view then shows."""
    app.view_manager.register_factory(DirectViewFactory(do_render_offscreen=True))
    view = app.view_manager.create_view(ViewLayoutDefinition.axial_view())
    view.interactor().UpdateSize(ZOOM * COLUMNS, ZOOM * ROWS)
    view.interactor().InvokeEvent(vtk.vtkCommand.WindowResizeEvent)
    volume = app.scene.AddNewNodeByClass("vtkMRMLScalarVolumeNode", "Image")
    model = app.scene.AddNewNodeByClass("vtkMRMLModelNode", "Overlay")
    frame = guidance.Frame(0, 0.0, run.frames[-1], guidance.Geometry(**run.geometry))

    def send(overlay):
        scene = Scene(overlay, [frame], fuse=None)
        place_image(volume, scene.packed("Image", 1)[HEADER_BYTES:])
        place_lines(model, scene.packed("Overlay", 1)[HEADER_BYTES:])
        view.render()
        screen = vtk.vtkWindowToImageFilter()
        screen.SetInput(view.render_window())
        screen.Update()
        return vtk_to_numpy(screen.GetOutput().GetPointData().GetScalars()).reshape(ZOOM * ROWS, -1, 3)[::-1].copy()

    send(overlay)
    for node in (volume, model):
        node.CreateDefaultDisplayNodes()
    view.set_background_volume_id(volume.GetID())
    view.fit_view_to_content()
    exec(re.search(r"```python\n(display = .*?)```", MANUAL, re.S)[1], {"slicer": SimpleNamespace(mrmlScene=app.scene)})
    yield send
    view.finalize()


def coloured(screen):
    return np.ptp(screen, axis=2) > 60


def test_the_picture_is_upright_and_the_overlay_lands_on_its_vessels(show, run, overlay):
    bare = show(overlay | nothing_to_draw("lost", ""))
    assert not coloured(bare).any()
    shrunk = cv2.resize(bare[..., 0], (COLUMNS, ROWS), interpolation=cv2.INTER_AREA)
    assert np.corrcoef(shrunk.ravel(), run.frames[-1].ravel())[0, 1] > 0.95

    screen = show(overlay)
    if path := os.environ.get("SLICER_PICTURE"):  # for the manual
        cv2.imwrite(path, screen[..., ::-1])
    drawn_px = (np.argwhere(coloured(screen))[:, ::-1] + 0.5) / ZOOM - 0.5
    true_px = run.points_px[-1, run.contrast[-1] > 0.5]
    true_px = true_px[((true_px > 0) & (true_px < [COLUMNS, ROWS])).all(axis=1)]
    assert np.median(KDTree(drawn_px).query(true_px)[0]) < 0.5
    around = cv2.medianBlur(bare[..., 0], 41).astype(int)
    assert np.mean((bare[..., 0] < around - 5)[coloured(screen)]) > 0.8


@pytest.mark.parametrize(("error95_mm", "rgb"), [(0.0, (0, 255, 0)), (1.5, (255, 204, 0)), (9.0, (255, 0, 0))])
def test_a_colour_means_the_same_in_every_frame(show, overlay, error95_mm, rgb):
    (view,) = overlay["views"]
    branches = [own | {"error95_mm": np.full(len(own["seen"]), error95_mm)} for own in view["branches"]]
    screen = show(overlay | {"views": [view | {"branches": branches}]})
    assert np.abs(np.median(screen[coloured(screen)], axis=0) - rgb).max() < 40


def test_slicer_reads_a_saved_tree_in_its_own_axes(app, run, tmp_path):
    run.tree.write(tmp_path / "patient.vtp")
    points = app.io_manager.load_model(str(tmp_path / "patient.vtp")).GetPolyData().GetPoints()
    np.testing.assert_allclose(vtk_to_numpy(points.GetData()), run.tree.points_mm * [-1, -1, 1], atol=1e-3)
