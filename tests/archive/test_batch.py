import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from guidance.archive.batch import find_studies, track_studies
from guidance.archive.receipts import fingerprint
from guidance.archive.study import track_study
from guidance.errors import Refusal
from guidance.pipeline.choices import Choices
from guidance.pipeline.offline import track
from guidance.wire.records import to_json
from simulators.coronary import scenario
from simulators.coronary.files import write_study


@pytest.fixture(scope="module")
def one_study(tmp_path_factory):
    folder = tmp_path_factory.mktemp("study")
    write_study(scenario(0, size_px=256, seconds=1.6), folder)
    return folder


@pytest.fixture
def archive(one_study, tmp_path):
    def with_studies(*names):
        for name in names:
            shutil.copytree(one_study, tmp_path / "archive" / name)
        return tmp_path / "archive"

    return with_studies


@contextmanager
def started(*arguments):
    # A background job ignores SIGINT, and so would its children, unless it has a handler when it starts them.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with subprocess.Popen(
        [sys.executable, "-m", *map(str, arguments)], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as process:
        signal.signal(signal.SIGINT, before)
        try:
            yield process
        finally:
            process.kill()


def batch(*arguments):
    return started("guidance", "batch", *arguments)


def until(condition, process):
    while not (value := condition()):
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.005)
    return value


def results(out):
    return {study["study"]: study["result"] for study in json.loads((out / "summary.json").read_text())["studies"]}


def writer_among(processes, out):
    """The process that has a study's unfinished results open."""
    for process in processes:
        try:
            if any(str(out) in str(file.readlink()) for file in Path(f"/proc/{process}/fd").iterdir()):
                return process
        except FileNotFoundError:
            continue
    return None


def children(process):
    return [
        int(child)
        for path in Path(f"/proc/{process.pid}/task").glob("*/children")
        for child in path.read_text().split()
    ]


def test_bad_studies_do_not_stop_the_rest_and_results_are_those_of_track(archive, one_study, tmp_path):
    folder, out = archive("cut short", "good.v2", "two trees"), tmp_path / "out"
    (folder / "empty").mkdir()
    os.truncate(folder / "cut short/run-00.dcm", 300_000)
    shutil.copy(one_study / "coronaries.vtp", folder / "two trees/other.vtp")
    with batch(folder, "--out", out, "--workers", 1) as process:
        printed = process.communicate()[0]
    assert process.returncode == 1 and "Traceback" not in printed and "1 tracked, 0 unchanged, 3 failed" in printed
    assert all(cause in printed for cause in ("run-00.dcm", "no X-ray run", "both hold centrelines"))
    assert [path.name for path in out.glob("*.jsonl")] == ["good.v2.jsonl"]
    records = track(one_study / "run-00.dcm", one_study / "coronaries.vtp")
    assert (out / "good.v2.jsonl").read_bytes().splitlines() == [to_json(record) for record in records]


def test_results_are_kept_only_while_files_settings_and_results_are_unchanged(archive, tmp_path):
    study, out, geometry = archive("a") / "a", tmp_path / "out", tmp_path / "geometry.json"
    geometry.write_text('{"primary_deg": 10}')

    def result(**choices):
        return track_study(study, out, Choices(geometry=geometry, **choices)).result

    assert [result(), result(), result(ahead_ms=50), result(ahead_ms=50), result()] == ["tracked", "unchanged"] * 2 + [
        "tracked"
    ]
    geometry.write_text('{"primary_deg": 20}')
    assert result() == "tracked"
    run, times = study / "run-00.dcm", (study / "run-00.dcm").stat()
    run.write_bytes(run.read_bytes()[:-9] + b"different")
    os.utime(run, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert result() == "tracked"
    os.truncate(out / "a.jsonl", 100)
    assert [result(), result()] == ["tracked", "unchanged"]


def test_a_motion_prior_serves_every_study_that_has_a_ct(archive, one_study, tmp_path):
    folder, out, choices = archive("ct", "no ct"), tmp_path / "out", Choices(motion_prior="static")
    (folder / "no ct/coronaries.vtp").unlink()
    assert [track_study(study, out, choices).anatomy for study in find_studies(folder, out)] == ["ct", "angiogram"]
    records = track(one_study / "run-00.dcm", one_study / "coronaries.vtp", motion_prior="static")
    assert (out / "ct.jsonl").read_bytes().splitlines() == [to_json(record) for record in records]

    model, prints = tmp_path / "hearts.npz", set()
    for content in ("one", "another"):
        model.write_text(content)
        prints.add(fingerprint(folder / "ct", Choices(motion_prior=f"mean:{model}")))
    assert len(prints) == 2
    for text, cause in ((f"mean:{model}", "cannot be read as a model"), (f"mean:{model},h.ply", "one patient's")):
        with pytest.raises(Refusal, match=cause):
            next(track_studies([folder / "ct"], out, Choices(motion_prior=text)))


@pytest.mark.parametrize("line", ["batch {archive} --out {out} --workers 2", "track {run} --out {out}.jsonl"])
def test_the_first_run_says_that_it_is_compiling(archive, one_study, tmp_path, monkeypatch, line):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "empty cache"))
    paths = {"archive": archive("a", "b"), "run": one_study / "run-00.dcm", "out": tmp_path / "out"}
    with started("guidance", *(word.format(**paths) for word in line.split())) as process:
        assert process.stdout.readline().startswith("compiling for this machine")


def test_results_in_the_archive_are_not_a_study_and_may_not_lie_in_one(archive):
    folder = archive("a")
    (folder / "out").mkdir()
    assert find_studies(folder, folder / "out") == [folder / "a"]
    with pytest.raises(Refusal, match="inside one of the studies"):
        find_studies(folder, folder / "a/out")
    with pytest.raises(Refusal, match="no subfolders"):
        find_studies(folder / "a", folder / "out")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_it_resumes_after_an_interruption_and_outlives_a_killed_worker(archive, tmp_path):
    folder, out = archive(*"abcdef"), tmp_path / "out"
    with batch(folder, "--out", out, "--workers", 1) as process:
        until((out / ".batch/b/receipt.json").exists, process)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[0]  # which returns only once the workers have gone too
    assert not (out / "f.jsonl").exists()
    (folder / "a/run-00.dcm").write_bytes(b"")
    with batch(folder, "--out", out, "--workers", 1) as process:
        os.kill(
            until(lambda: (out / ".batch/d").exists() and writer_among(children(process), out), process), signal.SIGKILL
        )
        process.communicate()
    assert [results(out)[name] for name in "abef"] == ["failed", "unchanged", "tracked", "tracked"]
    assert len({(out / f"{name}.jsonl").read_bytes() for name in "bcdef"}) == 1
    assert (out / "a.jsonl.stale").exists() and not (out / "a.jsonl").exists() and not list(out.rglob("*.partial"))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_dask_cluster_finishes_although_a_worker_is_killed(archive, tmp_path):
    folder, out = archive(*"abcd"), tmp_path / "out"
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"tcp://127.0.0.1:{probe.getsockname()[1]}"
    loopback = "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    with ExitStack() as running:
        scheduler = running.enter_context(started("dask", "scheduler", "--host", address, *loopback))
        next(line for line in scheduler.stdout if "Scheduler at" in line)
        worker = "dask", "worker", address, "--host", "127.0.0.1", "--no-nanny", "--nthreads", 1, *loopback
        workers = [running.enter_context(started(*worker, "--local-directory", tmp_path)).pid for _ in range(2)]
        process = running.enter_context(batch(folder, "--out", out, "--scheduler", address))
        os.kill(until(lambda: writer_among(workers, out), process), signal.SIGKILL)
        printed = process.communicate()[0]
    assert process.returncode == 0, printed
    assert len(results(out)) == 4 and len({(out / f"{name}.jsonl").read_bytes() for name in "abcd"}) == 1
