from itertools import islice
from pathlib import Path

import numpy as np
import pydicom
import pytest
from PIL import Image

from benchmarks.reconstruction import gaps_mm
from guidance.formats.centrelines import read_centrelines
from guidance.formats.patient_id import matches
from guidance.pipeline.offline import track
from tests.manual_files import diagnostic_study, supply

RUNS = ["view-1.dcm", "view-2.dcm", "view-3.dcm"]


@pytest.fixture(autouse=True)
def runs(guidance):
    supply(" ".join(RUNS))


def edit(name, **values):
    run = pydicom.dcmread(name)
    run.update(values)
    run.save_as(name)


@pytest.mark.timeout(900)  # may be the first to compile the tracker
def test_three_runs_become_a_patient_file_that_is_tracked(guidance):
    edit(RUNS[0], PatientID="A12")
    code, out, _ = guidance("reconstruct", *RUNS, "--out", "patient.vtp")
    assert code == 0 and all(f"{run}: frame" in out for run in RUNS) and "LAD, LCX" in out
    assert np.asarray(Image.open("patient-preview.png")).std(axis=2).any()
    tree = read_centrelines("patient.vtp")
    assert tree.from_angiograms and matches(tree.patient_hash, "A12")

    true = diagnostic_study().ct.resampled(1.0)
    truths = [truth for _, truth in diagnostic_study().play() if truth and truth.run == 0]
    chosen = truths[int(out.partition("frame ")[2].partition(";")[0])]
    assert not 0.15 < chosen.cardiac_phase < 0.75
    assert np.mean(gaps_mm(chosen.points_mm[chosen.reachable], tree) < 2) > 0.7
    proximal_mm = [next(b for b in each.branches if b.name == "LCX").radius_mm[5:25] for each in (tree, true)]
    assert np.median(proximal_mm[0]) == pytest.approx(np.median(proximal_mm[1]), abs=0.25)
    assert list(track(RUNS[1], "patient.vtp"))[-1]["state"] == "tracking"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (RUNS[:1], "from 2 to 24 runs"),
        (RUNS[:1] * 2, "too close"),
        (RUNS[1:], "view-3.dcm: the geometry lacks source_detector_mm"),
    ],
)
def test_a_refusal_is_one_line_and_writes_nothing(guidance, arguments, cause):
    edit(RUNS[2], DistanceSourceToDetector=None)
    code, _, err = guidance("reconstruct", *arguments, "--out", "patient.vtp")
    assert code == 2 and cause in err.splitlines()[-1] and not list(Path().glob("patient*"))


def test_roadmaps_are_saved_and_loaded_for_one_patient(guidance):
    edit(RUNS[0], PatientID="A12")
    assert guidance("track", RUNS[0], "--save-roadmaps", "study.roadmaps")[0] == 0
    assert any(record.get("state") == "coasting" for record in islice(track(RUNS[0], roadmaps="study.roadmaps"), 6))
    edit(RUNS[0], PatientID="B34")
    code, _, err = guidance("track", RUNS[0], "--roadmaps", "study.roadmaps", "--out", "results.jsonl")
    assert code == 2 and "study.roadmaps: its patient ID differs" in err


def test_saving_roadmaps_overwrites_no_run_and_no_result(guidance):
    before = Path(RUNS[0]).read_bytes()
    for arguments in ([RUNS[0], RUNS[1]], ["both.roadmaps", RUNS[1], "--out", "both.roadmaps"]):
        code, _, err = guidance("track", "--save-roadmaps", *arguments)
        assert code == 2 and f"{arguments[0]}: --save-roadmaps takes" in err
    assert Path(RUNS[0]).read_bytes() == before
