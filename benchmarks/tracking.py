"""The coronary tracker's CPU time and memory through Python and the command line, as images, trees and runs grow."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from skimage.filters import frangi

from benchmarks.common import table
from benchmarks.sweeps import command_cpu_s, cost, cpu_ms, main
from guidance.geometry.tree import Branch, Tree
from guidance.messages import Frame, LoadPatient
from guidance.pipeline.offline import steps
from guidance.pipeline.session import Session
from guidance.pipeline.warmup import warm_up
from simulators.coronary import Scenario, scenario
from simulators.coronary.files import write_study

SEED, TWIG_MM = 31, 25.0


def overgrown(tree: Tree, times: int = 10) -> Tree:
    """With thin twigs added until it is that many times as long. No picture shows them, which is the hard case."""
    rng, branches = np.random.default_rng(0), list(tree.branches)
    for number in range(round((times - 1) * tree.length_mm / TWIG_MM)):
        parent = int(rng.integers(len(tree.branches)))
        heading = rng.normal(size=3)
        way_mm = np.linspace(0, TWIG_MM, 50)[:, None] * heading / np.linalg.norm(heading)
        branches.append(
            Branch(f"twig {number}", rng.choice(branches[parent].points_mm) + way_mm, parent, np.full(50, 0.3))
        )
    return Tree(tuple(branches))


def run(shared: Path | None, long: bool = False) -> None:
    warm_up()
    header = ["input", "frames", "Python: median ms", "mean ms", "longest ms", "added MB"]
    header += ["`track`: s in all", "frangi ms"]
    table("CPU time for a frame, learning included", header, _rows(long))


def _inputs(long: bool) -> Iterator[tuple[str, Scenario, bool]]:
    for size_px, bits in ((256, 8), (512, 8), (512, 16), (1024, 16), *[(2048, 16)] * long):
        yield f"{size_px}², {bits} bits", scenario(SEED, size_px=size_px, bits=bits), True
    usual = scenario(SEED)
    yield "a run ten times as long", scenario(SEED, seconds=36), True
    yield "a tree ten times the size", replace(usual, ct=overgrown(usual.ct)), True
    yield "biplane, for a pair", scenario(SEED, "biplane"), True
    yield "mostly without contrast", scenario(SEED, "fade", seconds=20), True
    yield "no CT", usual, False


def _rows(long: bool) -> Iterator[tuple[object, ...]]:
    for name, made, with_ct in _inputs(long):
        frames = list(made.frames())
        _, added_mb, times_ms = cost(_times_ms, made.ct if with_ct else None, frames)
        with tempfile.TemporaryDirectory() as folder:
            patient, runs = write_study(made, Path(folder))
            command_s = command_cpu_s(
                "track", *runs, *("--patient", patient) * with_ct, "--out", Path(folder, "o.jsonl")
            )
        peer_ms = cpu_ms(lambda pixels: frangi(pixels, sigmas=(2, 4, 8)), frames[-1].pixels)
        yield name, len(times_ms), np.median(times_ms), np.mean(times_ms), max(times_ms), added_mb, command_s, peer_ms


def _times_ms(tree: Tree | None, frames: list[Frame]) -> list[float]:
    return [step.solve_ms for step in steps(Session(), [LoadPatient(tree), *frames]) if step.views]


if __name__ == "__main__":
    main(run)
