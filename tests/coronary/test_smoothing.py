import numpy as np
import pytest

import guidance
from guidance.coronary.hindsight import merge
from simulators.coronary import scenario
from simulators.coronary.files import write_study
from simulators.coronary.scoring import score_frame


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    made = scenario(2, size_px=256, seconds=3, side="left")
    return made, [truth for _, truth in made.play() if truth], *write_study(made, tmp_path_factory.mktemp("study"))


def test_every_filled_frame_gets_an_overlay_that_is_nearer_than_the_causal_one(study):
    made, truths, patient, runs = study
    errors_mm = []
    for smooth in (False, True):
        overlays = [each for each in guidance.track(runs, patient, smooth=smooth) if each["type"] == "overlay"]
        assert [overlay["frame"] for overlay in overlays] == list(range(len(truths)))
        scores = [score_frame(*pair, made) for pair in zip(overlays, truths, strict=True)]
        errors_mm.append([min(score.centreline_mm, 10) for score in scores if score.filled > 0.1])
    assert max(errors_mm[1]) < 1.5 and np.mean(errors_mm[1]) < 0.8 * np.mean(errors_mm[0])


def test_a_roadmap_has_one_anatomy_for_the_whole_run(study):
    _, truths, _, runs = study
    anatomy, *overlays = guidance.track(runs, smooth=True)
    assert {(overlay["type"], overlay["anatomy"]) for overlay in overlays} == {("overlay", anatomy["id"])}
    assert all(overlay["views"] for overlay, truth in zip(overlays, truths, strict=True) if truth.contrast.mean() > 0.1)


def test_the_two_passes_meet_by_their_variances_but_not_between_two_vessels():
    def estimate(rows_px, error95_mm):
        points_px = np.c_[np.arange(3.0), rows_px]
        drawn = {"branch": 4, "points_px": points_px, "error95_mm": np.array(error95_mm)}
        tree = [{"branch": 4, "points_mm": np.c_[points_px, np.zeros(3)]}]
        return {"reliability": 1, "views": [{"pixel_mm": 0.2, "branches": [drawn]}], "tree": tree}

    merge(backward := estimate([0, 0, 0], [1, 1, 1]), estimate([1, 1, 20], [1, 3, 1]))
    (drawn,) = backward["views"][0]["branches"]
    assert drawn["points_px"][:, 1].tolist() == backward["tree"][0]["points_mm"][:, 1].tolist() == [0.5, 0.1, 0]
    assert drawn["error95_mm"].tolist() == [1, 1, 1]
