import json
import shutil
import sys
from importlib.util import find_spec

import numpy as np
import pytest
import trimesh

from guidance import Refusal, cli
from guidance.formats.centrelines import read_centrelines
from guidance.formats.hearts import read_cycle
from guidance.formats.meshes import read_mesh, write_mesh
from guidance.formats.motion import read_motion_prior
from guidance.geometry.mesh import Mesh
from guidance.geometry.pose import rigid
from guidance.geometry.surface import Surface
from guidance.pipeline.choices import Choices


def command(*arguments):
    with pytest.MonkeyPatch.context() as patch, pytest.raises(SystemExit) as stop:
        patch.setattr(sys, "argv", ["guidance", "model", *map(str, arguments)])
        cli.main()
    return stop.value.code


def refusal(capsys, *arguments):
    capsys.readouterr()
    assert command(*arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    return line


@pytest.fixture(scope="module")
def trial(tmp_path_factory):
    """Eight hearts, and a model of all but the first."""
    folder = tmp_path_factory.mktemp("models") / "trial"
    assert command("simulate", "--out", folder, "--hearts", 8, "--scans", 1) == 0
    assert command("train", *sorted(folder.glob("hearts/*"))[1:], "--out", folder / "hearts.npz") == 0
    return folder


def rms(offsets):
    return np.sqrt((offsets**2).sum(axis=-1).mean())


def test_inspect_and_evaluate(trial, tmp_path, capsys):
    assert command("inspect", trial / "hearts.npz", "--json") == 0
    assert json.loads(capsys.readouterr().out).items() >= {"kind": "heart", "shapes": 7, "points": 2000}.items()
    assert command("evaluate", trial / "hearts.npz", "--plot", tmp_path / "quality.svg") == 0
    errors = {line.split()[0]: float(line.split()[1]) for line in capsys.readouterr().out.splitlines()[1:6]}
    assert errors["statistical"] < errors["mean"] < errors["static"]
    assert "Generalisation" in (tmp_path / "quality.svg").read_text()


def test_predict_writes_a_beat_and_never_mixes_it_with_old_files(trial, tmp_path, capsys):
    arguments = "predict", trial / "hearts.npz", trial / "hearts/000/phase-00.ply", "--out", tmp_path / "beat"
    assert command(*arguments) == 0
    truth, beat = read_cycle(trial / "hearts/000").points_mm, read_cycle(tmp_path / "beat").points_mm[::2]
    assert rms(beat - truth) < 0.7 * rms(truth[0] - truth)
    assert "already exists" in refusal(capsys, *arguments)


def test_apply_finds_a_shape_from_points_in_any_frame_and_refuses_impossible_ones(trial, tmp_path, capsys):
    truth = read_mesh(trial / "hearts/000/phase-00.ply").moved(rigid([1, 2, 0], np.full(3, 300.0))).vertices_mm
    arguments = "apply", trial / "hearts.npz", "--points", tmp_path / "touched.json", "--out", tmp_path / "heart.ply"

    def touch(scale, **noise):
        points = [{"point": n, "at_mm": (scale * truth[n]).tolist(), **noise} for n in range(0, 2000, 67)]
        (tmp_path / "touched.json").write_text(json.dumps(points))

    for wrong in (0.1, [-1, 1, 1]):  # centimetres, and the other side
        touch(wrong, sd_mm=0.5)
        assert "touched.json: the points fit no shape" in refusal(capsys, *arguments)
    touch(1)
    assert "touched.json: entry 1: give either" in refusal(capsys, *arguments)
    assert not (tmp_path / "heart.ply").exists()
    touch(1, sd_mm=0.5)
    assert command(*arguments) == 0
    assert "measure next: point" in capsys.readouterr().out
    found = trimesh.load_mesh(tmp_path / "heart.ply", process=False)
    gaps_mm = np.linalg.norm(found.vertices - truth, axis=1)
    assert gaps_mm.mean() < 2
    assert (gaps_mm < found.metadata["_ply_raw"]["vertex"]["data"]["error95_mm"]).mean() > 0.85


def changed(change, pattern="*.ply"):
    def spoil(folder):
        for path in folder.glob(pattern):
            write_mesh(path, change(read_mesh(path)))

    return spoil


def counted_from_zero(folder):
    for number, path in enumerate(sorted(folder.iterdir())):
        path.rename(path.with_name(f"{number}.ply"))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda folder: None, "a model needs at least 5 hearts, not 2"),
        (lambda folder: (folder / "phase-30.ply").unlink(), "odd: phase 30 is missing"),
        (changed(Mesh.largest_piece), "odd: it has 1000 points"),
        (changed(Mesh.largest_piece, "*-40.ply"), "phase-40.ply: it has 1000 points"),
        (changed(lambda mesh: Mesh(mesh.vertices_mm / 10, mesh.faces)), "phase-00.ply: its radius is"),
        (changed(lambda mesh: Mesh(mesh.vertices_mm * 10, mesh.faces)), "too large for a heart"),
        (changed(lambda mesh: Mesh(mesh.vertices_mm * 5, mesh.faces)), "are both in millimetres?"),
        (changed(lambda mesh: Mesh(mesh.vertices_mm[::-1], 1999 - mesh.faces)), "odd: its triangles are not"),
        (changed(Mesh.mirrored), "is it mirrored?"),
    ],
)
def test_training_refuses_a_bad_heart_by_name(trial, tmp_path, capsys, spoil, cause):
    spoil(shutil.copytree(trial / "hearts/001", tmp_path / "odd"))
    line = refusal(capsys, "train", trial / "hearts/000", tmp_path / "odd", "--out", tmp_path / "hearts.npz")
    assert cause in line
    assert str(tmp_path / "odd") in line
    assert not (tmp_path / "hearts.npz").exists()


def test_a_missing_last_phase_is_noticed_beside_other_counted_hearts(trial, tmp_path, capsys):
    for name in ("000", "001"):
        counted_from_zero(shutil.copytree(trial / "hearts" / name, tmp_path / name))
    (tmp_path / "001/9.ply").unlink()
    assert "001: it has 9 phases" in refusal(capsys, "train", *tmp_path.iterdir(), "--out", tmp_path / "hearts.npz")


@pytest.mark.parametrize(
    ("text", "has_modes"),
    [
        ("static", False),
        ("own:hearts/000", False),
        ("Mean:hearts.npz@75%", False),
        ("predicted:hearts.npz,hearts/000/phase-00.ply", False),
        ("statistical:hearts.npz", True),
        ("conditional:hearts.npz, hearts/000/phase-70.ply@70", True),
    ],
)
def test_one_option_gives_the_tracker_each_prior(trial, monkeypatch, text, has_modes):
    monkeypatch.chdir(trial)
    motion = Choices(patient="coronaries/000.vtp", motion_prior=text).load_patient(print).motion
    assert motion.mean_mm.shape == (20, *motion.points_mm.shape)
    assert (len(motion.modes_mm) > 0, rms(motion.mean_mm) > 2) == (has_modes, text != "static")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("average:hearts.npz", "it must be built-in, static"),
        ("conditional:hearts.npz", "write conditional:MODEL,HEART"),
        ("mean:coronaries/000.vtp", "000.vtp: cannot be read as a model"),
        ("own:missing", "missing"),
        ("predicted:hearts.npz,far.ply", "far.ply: the coronaries lie"),
    ],
)
def test_a_wrong_prior_is_refused(trial, monkeypatch, text, cause):
    monkeypatch.chdir(trial)
    write_mesh(
        trial / "far.ply", read_mesh(trial / "hearts/000/phase-00.ply").moved(rigid([0, 0, 0], np.full(3, 80.0)))
    )
    with pytest.raises(Refusal, match=cause):
        read_motion_prior(text, read_centrelines("coronaries/000.vtp"))


@pytest.mark.skipif(find_spec("itk") is None, reason="needs the extra ct4d")
def test_landmarks_from_4d_ct_are_within_a_voxel(trial, tmp_path, monkeypatch):
    monkeypatch.setattr("guidance.planning.population.registration.ITERATIONS", 40)
    atlases = shutil.copytree(trial / "atlases", tmp_path / "atlases", ignore=shutil.ignore_patterns("*-[34].*"))
    drawn_apart = read_mesh(atlases / "atlas-2.ply").subdivided(6)
    write_mesh(atlases / "atlas-2.ply", drawn_apart)
    scan = shutil.copytree(trial / "scans/000", tmp_path / "scan", ignore=shutil.ignore_patterns("*-[13579]0.*"))
    assert command("landmarks", scan, "--atlases", atlases, "--out", tmp_path / "found") == 0
    found, truth = read_cycle(tmp_path / "found"), read_cycle(trial / "hearts/000")
    assert rms(found.points_mm - truth.points_mm[::2]) < 3
    assert Surface(Mesh(truth.points_mm[4], truth.faces)).distance_mm(found.points_mm[2]).mean() < 1
