import tracemalloc

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from typer.testing import CliRunner

import guidance
from guidance import Refusal, Tree, score
from guidance.archive.batch import track_studies
from guidance.cli import build
from guidance.formats.motion import read_motion_prior
from guidance.pipeline.choices import Choices
from guidance.planning.population.motion import best_fit_error
from guidance.wire.records import to_json
from simulators.hearts import BeatingHeart
from tests.formats.making import cine, frames


def command(*words):
    assert CliRunner().invoke(build(), list(map(str, words)), catch_exceptions=False).exit_code == 0


def drawn(result):
    """The last frame's own lines, as a reference whose distance from the overlay is known."""
    lines = zip(result.tree.branches, result.lines(result.points_px[-1]), strict=True)
    return {branch.name: line for branch, line in lines if np.isfinite(line).all()}


def test_named_traces_show_a_branch_on_its_neighbour_and_unnamed_ones_do_not(result):
    lines = drawn(result)
    table = score(result, {23: lines, 0: lines})
    assert table["error_mm"][0] < 0.1 and table["recall"].tolist() == [1, 0] and table["error_mm"][1] == np.inf
    swapped = {"LAD": lines["LCX"], "LCX": lines["LAD"]}
    assert score(result, {23: swapped})["error_mm"] > 5 > 0.1 > score(result, {23: [*swapped.values()]})["error_mm"]


def test_distances_are_millimetres_and_a_trace_may_outrun_the_tree(result):
    line, pixel_mm = drawn(result)["LAD"], result.overlays[-1]["views"][0]["pixel_mm"]
    along = np.gradient(line, axis=0)
    beside = line + 1.5 / pixel_mm * along[:, ::-1] * [1, -1] / np.linalg.norm(along, axis=1, keepdims=True)
    table = score(result, {23: {"LAD": np.r_[beside, [beside[-1] + 30 * along[-1]]]}})
    assert_allclose(table["error_mm"], 1.5, atol=0.2)
    assert table["recall"] < 0.2


def test_a_mask_and_a_results_file(result, tmp_path):
    mask = np.zeros((256, 256), np.uint8)
    cv2.polylines(mask, [line.round().astype(np.int32) for line in drawn(result).values()], False, 255, 3)
    (path := tmp_path / "results.jsonl").write_bytes(b"\n".join(map(to_json, [result.anatomy, *result.overlays])))
    table = score(path, {23: mask})
    assert table["error_mm"] < 0.6 and table["recall"] > 0.95 and table["precision"] > 0.9
    noisy = np.random.default_rng(0).integers(0, 40, mask.shape) + mask // 5 * 4
    for same in (noisy, noisy / 255, (mask > 0) * (1 + np.arange(256) // 30)):
        assert score(result, {23: same})["recall"] == table["recall"]
    assert score(path, {23: np.roll(mask, 9, axis=0)})["recall"] < 0.5


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ([], "reference: "),
        ({99: []}, "no such frame"),
        ({23: {"X": [[0, 0], [1, 1]]}}, "no branch 'X'"),
        ({23: [[[0, 0, 0]]]}, r"\(n, 2\)"),
        ({23: np.eye(128)}, r"\(256, 256\), not \(128, 128\)"),
        ({23: 1 - np.eye(256)}, "0 outside the vessels"),
    ],
)
def test_a_wrong_reference_is_named(result, reference, message):
    with pytest.raises(Refusal, match=message):
        score(result, reference)


def test_ones_own_lone_vessel_is_simulated_in_ones_own_view(run):
    rca = next(branch for branch in run.tree.branches if branch.name == "RCA")
    view = run.geometry | {"primary_deg": 35.0, "secondary_deg": 0.0}
    own = guidance.simulate(Tree.from_lines([rca.points_mm]), view, kind="occlusion", seconds=1.5, size_px=128)
    assert own.geometry == view and own.contrast[-1, 0] > 0.9 and own.contrast[-1, -1] == 0
    with pytest.raises(Refusal, match="side: "):
        guidance.simulate(own.tree, side="left")


def test_the_command_writes_what_the_function_returns(run, tmp_path):
    run.tree.write(ct := tmp_path / "ct.vtp")
    command("simulate", "--out", tmp_path / "case", "--patient", ct, "--seconds", 1, "--size-px", 128)
    own, read = (
        guidance.simulate(Tree.read(ct), seconds=1, size_px=128),
        guidance.read_run(tmp_path / "case/run-00.dcm"),
    )
    assert_array_equal(read.frames, own.frames)
    assert (read.geometry, read.r_waves) == (own.geometry, own.r_waves)
    assert_allclose(np.load(tmp_path / "case/truth.npz")["points_px"], own.points_px, atol=0.3)


def moving_lines(heart):
    return [b.points_mm + heart.beat_mm(b.points_mm, heart.scanned_phases(8)) for b in heart.coronaries().branches]


def test_moving_centrelines_foretell_a_new_persons_beat(tmp_path):
    new, *known = map(BeatingHeart.random, range(7))
    guidance.train_motion_prior([moving_lines(heart) for heart in known], path := tmp_path / "beats.npz")
    prior = read_motion_prior(f"statistical:{path}", new.coronaries())
    true_mm = new.beat_mm(prior.points_mm, np.arange(20) / 20)
    missed = np.linalg.norm(true_mm - prior.mean_mm)
    assert best_fit_error(prior.mean_mm, prior.modes_mm, true_mm) < 0.9 * missed < 0.5 * np.linalg.norm(true_mm)
    at_systole = read_motion_prior(f"mean:{path}@35", new.coronaries()).mean_mm
    assert np.abs(at_systole[8]).mean() < 0.2 * np.abs(at_systole[0]).mean()


def test_too_few_people_and_a_beat_that_starts_late_are_refused(tmp_path):
    lines = moving_lines(heart := BeatingHeart.random(0))
    guidance.train_motion_prior([lines], path := tmp_path / "beats.npz")
    with pytest.raises(Refusal, match=r"beats\.npz: it knows 1 left trees"):
        read_motion_prior(f"statistical:{path}", heart.coronaries())
    with pytest.raises(Refusal, match=r"beats\[0\]: .*the R wave\?"):
        guidance.train_motion_prior([[np.roll(line, -3, axis=0) for line in lines]], path)


def test_batch_takes_a_prior_that_was_trained_on_centrelines(tmp_path):
    guidance.train_motion_prior([moving_lines(BeatingHeart.random(0))], path := tmp_path / "beats.npz")
    assert not list(track_studies([], tmp_path / "out", Choices(motion_prior=f"mean:{path}")))


@pytest.mark.parametrize("bits", [8, 12])
def test_a_run_is_not_held_twice_while_it_is_read(tmp_path, bits):
    pixels = frames(200, bits)
    guidance.read_run(path := cine(tmp_path / "run.dcm", pixels, bits=bits))
    tracemalloc.start()
    run, peak_bytes = guidance.read_run(path), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert_array_equal(run.frames, pixels, strict=True)
    assert peak_bytes < 1.8 * pixels.nbytes


def test_the_other_calls_name_a_wrong_argument(result):
    calls = {
        "values": lambda: result.lines(result.points_px),
        "frame": lambda: result.picture(99),
        "path": lambda: result.tree.write(None),
        "tolerance_mm": lambda: score(result, {23: drawn(result)}, tolerance_mm=-1),
        "view": lambda: score(result, {23: drawn(result)}, view=0.0),
        "fps": lambda: guidance.read_run("run.dcm", fps="15"),
        "seconds": lambda: guidance.simulate(seconds=[1, 2]),
    }
    for name, call in calls.items():
        with pytest.raises(Refusal, match=f"^{name}: it must be"):
            call()
