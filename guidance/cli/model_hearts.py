"""The `guidance model` commands that are about beating hearts."""

from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from guidance.cli.progress import bar, counted, note
from guidance.errors import Refusal

NewFolder = Annotated[Path, typer.Option(help="A new folder.")]


class Method(StrEnum):
    RIDGE = "ridge"
    PCR = "pcr"
    PLS = "pls"


def landmarks(
    ct: Annotated[Path, typer.Argument(help="One CT, a 4D NIfTI, or a folder with a CT for each phase.")],
    atlases: Annotated[Path, typer.Option(help="A folder of 3 or more CTs, each with a mesh of the same name.")],
    out: NewFolder,
) -> None:
    """Find the atlases' landmarks in a CT, and follow them through its phases.

    Example: guidance model landmarks scans/007 --atlases atlases --out hearts/007
    """
    import numpy as np

    from guidance.formats.hearts import write_cycle
    from guidance.formats.meshes import write_mesh
    from guidance.formats.output import new_folder
    from guidance.formats.scans import open_scan, read_atlases
    from guidance.geometry.mesh import Mesh
    from guidance.planning.population.cycle import HeartCycle, from_r_wave
    from guidance.planning.population.landmarks import find_landmarks
    from guidance.planning.population.registration import NoHeart, require_elastix

    require_elastix()
    scan, known = open_scan(ct), read_atlases(atlases)
    with new_folder(out) as folder, bar("Registering", len(known) + scan.phases - 1) as advance:
        try:
            found = find_landmarks(scan.volumes, known, advance)
        except NoHeart as refusal:
            raise Refusal(f"{ct}: {refusal}") from None
        spread = {"spread_mm": np.sqrt(found.covariances_mm2.trace(axis1=1, axis2=2))}
        faces = known[0].mesh.faces
        if scan.phases > 1:
            write_cycle(folder, HeartCycle(str(ct), from_r_wave(found.points_mm, scan.start), faces), spread)
        else:
            write_mesh(folder / "heart.ply", Mesh(found.points_mm[0], faces), spread)
    median_mm, most_mm = np.quantile(spread["spread_mm"], [0.5, 1])
    note(f"{out}: {scan.phases} phases; the atlases scatter by {median_mm:.1f} mm typically, {most_mm:.1f} mm at most")


def train(
    hearts: Annotated[list[Path], typer.Argument(help="A folder for each heart, with a mesh for each phase.")],
    out: Annotated[Path, typer.Option(help="The model file to write.")],
    centrelines: Annotated[
        bool, typer.Option("--centrelines", help="Each phase is a centreline file with the same points, not a mesh.")
    ] = False,
) -> None:
    """Learn how hearts move, from meshes whose points correspond, or from moving centrelines.

    Example: guidance model train hearts/* --out hearts.npz
    """
    from guidance.formats.beats import read_beats, write_beats
    from guidance.formats.hearts import read_cycles, write_population
    from guidance.planning.population.hearts import Population

    if centrelines:
        beats = [beat for folder in counted(hearts, "Reading") for beat in read_beats(folder, note)]
        write_beats(out, beats)
        note(
            f"{out}: " + " and ".join(f"{count} {side} trees" for side, count in Counter(b.side for b in beats).items())
        )
        return
    population = Population.train(counted(read_cycles(hearts), "Reading", len(hearts)))
    write_population(out, population)
    count, _, points, _ = population.cycles_mm.shape
    note(f"{out}: {count} hearts of {points} landmarks; systole takes {population.systole:.0%} of their beat")


def predict(
    model: Annotated[Path, typer.Argument(help="A heart model.")],
    heart: Annotated[Path, typer.Argument(help="One phase of a patient's heart, with the model's landmarks.")],
    out: NewFolder,
    at: Annotated[float, typer.Option(min=0, max=99, help="Its phase, as a percentage of the beat.")] = 0,
    regression: Annotated[Method, typer.Option(help="How motion is regressed on shape.")] = Method.RIDGE,
) -> None:
    """Predict a heart's whole beat from its shape in one phase.

    Example: guidance model predict hearts.npz heart.ply --at 75 --out beat
    """
    from guidance.formats.hearts import read_landmarks, read_population, write_cycle
    from guidance.formats.output import new_folder
    from guidance.models.regression import REGRESSIONS
    from guidance.planning.population.cycle import HeartCycle

    population = read_population(model)
    with new_folder(out) as folder:
        beat_mm = population.predict(read_landmarks(heart, population), at / 100, REGRESSIONS[regression])
        write_cycle(folder, HeartCycle(str(heart), beat_mm, population.faces))


def simulate(
    out: NewFolder,
    hearts: Annotated[int, typer.Option(min=1, max=1000, help="How many hearts, each with its coronaries.")] = 30,
    scans: Annotated[int, typer.Option(min=0, help="How many of them get a small 4D CT; atlases come with it.")] = 0,
    seed: Annotated[int, typer.Option(min=0, help="Another seed gives other hearts.")] = 0,
) -> None:
    """Write simulated beating hearts to try the other commands on. They are no substitute for real ones.

    Example: guidance model simulate --out trial --hearts 30 --scans 1
    """
    from guidance.formats.output import new_folder
    from simulators.hearts import BeatingHeart
    from simulators.hearts.files import write_atlas, write_heart

    first = 2000 * seed
    with new_folder(out) as folder:
        for number in counted(range(hearts), "Simulating"):
            write_heart(BeatingHeart.random(first + number), folder, f"{number:03}", with_scan=number < scans)
        for number in range(5 if scans else 0):
            write_atlas(BeatingHeart.random(first + 1000 + number), folder, f"atlas-{number}")
