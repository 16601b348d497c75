import numpy as np
import pytest

from guidance.errors import Refusal
from guidance.wire.clocks import Fractions, Steps

TIMES_S = 1_800_000_000.3 + np.arange(60) / 15


@pytest.mark.parametrize(
    ("times_s", "arrivals_s"),
    [
        (TIMES_S, np.zeros(60)),  # unpaced
        (10.0 * np.arange(9), 10.0 * np.arange(9)),  # single shots
        (np.r_[0, 100, 200, 200.1, 300, 400, 0, 100], np.zeros(8)),  # short runs
    ],
)
def test_seconds_are_never_taken_for_another_unit(times_s, arrivals_s):
    steps = Steps("frame")
    assert [steps.check([time_s], at_s) for time_s, at_s in zip(times_s, arrivals_s, strict=True)]


def test_an_ecg_sent_sample_by_sample_in_whole_milliseconds_is_named():
    steps = Steps("ecg")
    for sample in range(8):
        steps.check([sample // 2], sample / 2000)
    with pytest.raises(Refusal, match="ecg times look like milliseconds"):
        steps.check([4], 0.004)


@pytest.mark.parametrize("per_s", [0, 1e3, 1e6, 1e9, 2**32])
def test_a_time_stamp_whose_fraction_is_in_another_unit_is_named(per_s):
    fractions, causes = Fractions(), []
    for time_s in TIMES_S:
        try:
            fractions.check(time_s // 1 + time_s % 1 * per_s / 2**32)
        except Refusal as refusal:
            causes.append(str(refusal))
    assert len(causes) == (0 if per_s == 2**32 else 34)
    assert all("2^-32 s" in cause for cause in causes)
