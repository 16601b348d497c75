"""`guidance model`: build, train, evaluate, inspect and apply models of shape and motion."""

import json
import re
from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

import typer

from guidance.cli import model_hearts
from guidance.cli.progress import bar, note
from guidance.errors import Refusal, about

app = typer.Typer(name="model", help="Population models of shape and motion.", no_args_is_help=True)


@app.command()
def build(
    meshes: Annotated[list[Path], typer.Argument(metavar="MESH...", help="STL, PLY, OBJ or VTK files, or folders.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The model to write.")],
    axes: Annotated[
        str | None, typer.Option(metavar="LPS|RAS", help="The meshes' axes, where they do not say.")
    ] = None,
) -> None:
    """Build a bone's shape model from meshes of either side, cut at any length and not in correspondence.

    Example: guidance model build femurs/*.ply --out femur.npz
    """
    from guidance.pipeline.bones.building import build_model

    with bar("Building") as advance:
        build_model(meshes, out, axes, note, advance)


for command in (model_hearts.landmarks, model_hearts.train, model_hearts.predict, model_hearts.simulate):
    app.command()(command)


@app.command()
def inspect(
    model: Annotated[Path, typer.Argument(help="A model file.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
) -> None:
    """Say what a model holds.

    Example: guidance model inspect hearts.npz
    """
    from guidance.formats.models import read_model
    from guidance.models.quality import compactness

    stored = read_model(model)
    shape, variances = stored.model, stored.model.principal().variances_mm2
    facts = stored.facts | {
        "kind": stored.kind,
        "points": len(shape.mean),
        "triangles": 0 if stored.faces is None else len(stored.faces),
        "modes": len(shape.modes),
        "modes_for_95_percent": int(compactness(variances).searchsorted(0.95)) if len(variances) else 0,
        "spread_mm": round(float(shape.point_covariances().trace(axis1=1, axis2=2).mean() ** 0.5), 2),
    }
    print(json.dumps(facts) if as_json else "\n".join(f"{name}: {value}" for name, value in sorted(facts.items())))


@app.command()
def evaluate(
    inputs: Annotated[
        list[Path], typer.Argument(help="A heart model, or the meshes that a shape model is built from.")
    ],
    person: Annotated[
        str | None, typer.Option(help="A regular expression for the part of a mesh's name that tells whose it is.")
    ] = None,
    plot: Annotated[Path | None, typer.Option(help="Draw the curves in a .png, .svg or .pdf.")] = None,
    scheduler: Annotated[str | None, typer.Option(help="A Dask scheduler, in place of this machine's cores.")] = None,
) -> None:
    """Leave each person out, and measure how well the others foretell their shape and motion.

    Example: guidance model evaluate femurs/*.ply --person '^[^-]+' --plot quality.png
    """
    from guidance.archive.workers import executor
    from guidance.formats.meshes import MESH_SUFFIXES, read_mesh
    from guidance.formats.output import atomic_path
    from guidance.models.plots import check_plot, plot_quality
    from guidance.models.quality import quality

    if plot:
        check_plot(plot)
    if len(inputs) == 1 and inputs[0].suffix.lower() not in MESH_SUFFIXES:
        from guidance.formats.hearts import read_population
        from guidance.planning.population.motion import leave_one_out

        if person:
            raise Refusal(f"{inputs[0]}: --person is for meshes; a heart model keeps no names")
        population = read_population(inputs[0])
        shapes = population.shapes_mm()
        with executor(scheduler) as pool, bar("Leaving each heart out"):
            errors = leave_one_out(shapes, population.motions_mm(shapes), pool)
        print("motion        error, mm (RMS; a model with modes at its best fit)")
        for kind, values in errors.items():
            print(f"{kind:14}{values.mean():.2f} ± {values.std():.2f}")
        print()
        curves = quality(shapes)
    else:
        from guidance.geometry.correspondence import correspond

        people = _people(inputs, person)
        meshes = map(read_mesh, inputs)
        with bar("Finding corresponding points", 3 * len(inputs)) as advance:
            shapes = correspond(meshes, names=[str(path) for path in inputs], progress=advance).shapes_mm
        with executor(scheduler) if scheduler else nullcontext() as cluster:  # too little work to start processes for
            curves = quality(shapes, people, cluster)

    print("modes  compactness  generalisation, mm  specificity, mm")
    for count, row in enumerate(zip(curves.compactness, curves.generalisation_mm, curves.specificity_mm, strict=True)):
        if count < 5 or count % 5 == 0 or count == len(curves.compactness) - 1:
            print(f"{count:5}  {row[0]:11.1%}  {row[1]:18.2f}  {row[2]:15.2f}")
    if plot:
        with atomic_path(plot) as partial:
            plot_quality(curves, partial)


def _people(paths: list[Path], pattern: str | None) -> list[str]:
    people = []
    for path in paths:
        try:
            found = re.search(pattern, path.name) if pattern else None
        except re.error as error:
            raise Refusal(f"--person {pattern}: {error}") from None
        if pattern and not found:
            raise Refusal(f"{path}: --person {pattern} matches nothing in its name")
        people.append(found[0] if found else str(path.resolve()))
    if len(set(people)) < 3:
        raise Refusal(f"{paths[0]}: leaving one out needs meshes of at least 3 people, not {len(set(people))}")
    return people


@app.command()
def apply(
    model: Annotated[Path, typer.Argument(help="A model file.")],
    out: Annotated[Path, typer.Option(help="The most probable shape, as a .ply with each point's error95_mm.")],
    points: Annotated[
        Path | None, typer.Option(help="Measured points, as JSON. Without it, the mean shape is written.")
    ] = None,
) -> None:
    """Find a patient's whole shape from a few measured points, and say which to measure next.

    Example: guidance model apply femur.npz --points touched.json --out patient.ply
    """
    import numpy as np

    from guidance.formats.measurements import read_measurements
    from guidance.formats.meshes import write_mesh
    from guidance.formats.models import read_model
    from guidance.geometry.mesh import Mesh

    if out.suffix.lower() != ".ply":
        raise Refusal(f"{out}: it must be a .ply, which can hold each point's error")
    stored = read_model(model)
    if stored.faces is None:
        raise Refusal(f"{model}: it has no triangles, so no mesh can be written")
    shape, noise_mm2 = stored.model, 1.0
    if points:
        measured = read_measurements(points)
        with about(points):
            shape = shape.placed_on(*measured, check=True)
        noise_mm2 = float(np.median(np.linalg.eigvalsh(measured[2])))
    error95_mm = shape.ellipsoids()[0][:, -1]
    write_mesh(out, Mesh(shape.mean, stored.faces), {"error95_mm": error95_mm})
    best = shape.most_informative(noise_mm2)
    print(f"95% regions reach {np.median(error95_mm):.1f} mm at the median point and {error95_mm.max():.1f} mm at most")
    print(f"measure next: point {best}, near {shape.mean[best].round(1).tolist()}")
