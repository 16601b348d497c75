import numpy as np
import pytest

from guidance.coronary.sensing.ecg import RWaveDetector
from simulators.coronary.physiology import Physiology


def trace(seed, rate_hz=500, rate_bpm=70, seconds=12):
    rng = np.random.default_rng(seed)
    patient = Physiology.random(rng, seconds, rate_bpm, irregular=True, deep=True)
    times_s = np.arange(0, seconds, 1 / rate_hz)
    return times_s, patient.ecg(rng, times_s), patient.r_times_s


def detect(times_s, values, chunk):
    """Each R time, and the time of the last sample that had been fed when it was reported."""
    detector, found = RWaveDetector(), []
    for start in range(0, len(times_s), chunk):
        part = slice(start, start + chunk)
        found += [(r_s, times_s[part][-1]) for r_s in detector.feed(times_s[part], values[part])]
    return np.reshape(found, (-1, 2)).T


def assert_same_beats(found_s, true_s, first_s, last_s):
    for these_s, those_s in ((found_s, true_s), (true_s, found_s)):
        inside_s = these_s[(these_s > first_s) & (these_s < last_s)]
        assert np.abs(inside_s[:, None] - those_s).min(1).max() < 0.012


@pytest.mark.parametrize(("rate_hz", "rate_bpm"), [(100, 70), (250, 45), (360, 140), (2000, 90)])
@pytest.mark.parametrize(("gain", "zero"), [(1, 0), (-400, 2048), (1e-3, 0)])
def test_finds_every_beat_in_any_unit_polarity_and_rate(rate_hz, rate_bpm, gain, zero):
    times_s, values, true_s = trace(rate_hz, rate_hz, rate_bpm)
    assert_same_beats(detect(times_s, zero + gain * values, 50)[0], true_s, 0.1, 11.9)


def test_chunks_change_nothing_and_beats_come_promptly():
    times_s, values, _ = trace(1)
    found_s, reported_s = detect(times_s, values, 1)
    assert np.array_equal(found_s, detect(times_s, values, len(values))[0])
    assert (reported_s - found_s)[found_s > 1.6].max() < 0.04


@pytest.mark.parametrize("spread", [0, 1])
def test_a_flat_or_noisy_trace_has_no_beats(spread):
    times_s = np.arange(0, 60, 0.002)
    assert detect(times_s, 2 + np.random.default_rng(0).normal(0, spread, len(times_s)), 500).size == 0


def test_recovers_from_an_artefact_missing_samples_and_a_change_of_lead():
    times_s, values, true_s = trace(2, seconds=20)
    values[2000:2020] += 50
    values[3000:3200] = np.nan
    values[times_s > 10] *= -0.2
    found_s = detect(times_s, values, 33)[0]
    assert_same_beats(found_s, true_s, 6.6, 9.9)
    assert_same_beats(found_s, true_s, 14, 19.9)


def test_a_clock_that_starts_again_needs_no_new_learning():
    times_s, values, true_s = trace(3)
    detector = RWaveDetector()
    detector.feed(times_s + 1.7e9, values)
    assert_same_beats(np.array(detector.feed(times_s[:700], values[:700])), true_s, 0.1, 1.3)
