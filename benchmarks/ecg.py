"""Streamed R-wave detection beside SciPy's peak finder on the whole trace: agreement, delay and cost."""

import time
from pathlib import Path

import numpy as np

from benchmarks.common import main, table
from guidance.arrays import Floats
from guidance.coronary.sensing.ecg import RWaveDetector
from simulators.coronary.physiology import Physiology

SAME_BEAT_S, LEARNT_S = 0.05, 2.0


def run(shared: Path | None) -> None:
    rng, times_s = np.random.default_rng(0), np.arange(0, 60, 0.002)
    patient = Physiology.random(rng, 60, 80, irregular=True, deep=True)
    ecg = np.concatenate([patient.ecg(rng, second) for second in np.split(times_s, 60)])
    rows = [("simulated, irregular", *_figures(times_s, ecg))]
    if shared:
        times_s, ecg, _ = np.loadtxt(shared / "data/coronary/signals/ecg-resp.csv", delimiter=",", skiprows=1).T
        rows.append(("MIMIC 03700181", *_figures(times_s, ecg)))
    header = ["trace", "offline beats", "found", "extra", "scatter ms", "delay ms", "ms for a second", "offline"]
    table("R waves, fed a sample at a time; cost when fed a frame's worth", header, rows)


def _figures(times_s: Floats, ecg: Floats) -> tuple[float, ...]:
    start_s = time.perf_counter()
    offline_s = Physiology.from_traces(times_s, ecg, ecg + times_s).r_times_s
    offline_ms = 1000 * (time.perf_counter() - start_s) / times_s[-1]
    offline_s = offline_s[(offline_s > times_s[0]) & (offline_s < times_s[-1] - SAME_BEAT_S)]
    start_s = time.perf_counter()
    _stream(times_s, ecg, 33)
    cost_ms = 1000 * (time.perf_counter() - start_s) / times_s[-1]
    found_s, reported_s = _stream(times_s, ecg, 1)
    nearest_s = offline_s[np.abs(found_s[:, None] - offline_s).argmin(1)]
    same = np.abs(found_s - nearest_s) < SAME_BEAT_S
    delay_ms = 1000 * np.median((reported_s - nearest_s)[same & (found_s > LEARNT_S)])
    scatter_ms = 1000 * (found_s - nearest_s)[same].std()
    return len(offline_s), same.sum(), (~same).sum(), scatter_ms, delay_ms, cost_ms, offline_ms


def _stream(times_s: Floats, ecg: Floats, chunk: int) -> Floats:
    detector, parts = RWaveDetector(), (slice(start, start + chunk) for start in range(0, len(ecg), chunk))
    return np.array([(r_s, times_s[part][-1]) for part in parts for r_s in detector.feed(times_s[part], ecg[part])]).T


if __name__ == "__main__":
    main(run)
