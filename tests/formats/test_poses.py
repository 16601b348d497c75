import numpy as np
import pytest
from numpy.testing import assert_allclose

from guidance.errors import Refusal
from guidance.formats.cameras import read_pose
from guidance.geometry.pose import rigid

POSE = rigid(np.array([0.3, -0.2, 0.5]), np.array([12.5, -3.25, 40]))


def text_of(matrix, separator=","):
    return "\n".join(separator.join(f"{value:.6f}" for value in row) for row in matrix)


@pytest.mark.parametrize(
    "text",
    [
        text_of(POSE, ";").replace(".", ","),
        text_of(POSE, "\t").replace(".", ","),
        text_of(POSE, ", "),
        text_of(POSE).replace("-", "\N{MINUS SIGN}"),
        '"' + text_of(POSE, '","').replace("\n", '"\n"') + '"',
        "Trial 3, frame 1\n" + str(POSE.tolist()),
    ],
)
def test_a_pose_as_a_spreadsheet_saves_it(tmp_path, text):
    (path := tmp_path / "start.csv").write_text(text, encoding="utf-8")
    assert_allclose(read_pose(path), POSE, atol=1e-5)


@pytest.mark.parametrize("bad", ["nan", "#N/A", "12.5mm"])
def test_a_bad_value_is_named_and_its_row_is_not_dropped(tmp_path, bad):
    (path := tmp_path / "start.csv").write_text(text_of(POSE.T).replace("12.500000", bad))
    with pytest.raises(Refusal, match=f"start.csv: '{bad}' is not a number"):
        read_pose(path)
