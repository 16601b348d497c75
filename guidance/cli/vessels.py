"""guidance vessels"""

from pathlib import Path
from typing import Annotated

import typer

from guidance.cli.progress import counted, note
from guidance.errors import Refusal, one_line
from guidance.formats.output import refuse_to_overwrite, write_whole

app = typer.Typer()


@app.command(epilog="Example: guidance vessels frame.png --out vessels --picture")
def vessels(
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...", help="Single X-ray frames: pictures or DICOM.")],
    out: Annotated[Path, typer.Option(metavar="DIR", help="Gets NAME.json for each image.")],
    picture: Annotated[bool, typer.Option("--picture", help="Also draw what was found, as NAME-vessels.png.")] = False,
    probabilities: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Your own vessel maps, as NAME.png, in the network's place.")
    ] = None,
) -> None:
    """Find the coronary arteries in single frames: centrelines, radii, names and lesions."""
    from guidance.exports.vessels import save_picture
    from guidance.pipeline.compiling import FirstRun
    from guidance.pipeline.stills import described, read_still
    from guidance.pipeline.threads import one_thread
    from guidance.vessels.features import find_features
    from guidance.vessels.stenoses import assumed_pixel_mm, find_stenoses
    from guidance.vessels.tracing import trace_vessels
    from guidance.wire.records import to_json

    by_stem: dict[str, Path] = {}
    for image in images:
        if (other := by_stem.setdefault(image.stem.casefold(), image)) != image:
            raise Refusal(f"{image}: its results would overwrite those of {other}; rename one of them")
    refuse_to_overwrite((out / f"{image.stem}-vessels.png" for image in images if picture), images)
    refused = False
    with FirstRun(note).listening(), one_thread():
        for image in counted(images, "Finding vessels"):
            try:
                pixels, pixel_mm, probability = read_still(image, probabilities)
            except (Refusal, OSError) as error:  # one bad file does not cost the others their results
                note(one_line(error))
                refused = True
                continue
            features = find_features(pixels, pixel_mm, probability)
            found, scale_mm = trace_vessels(features), pixel_mm or assumed_pixel_mm(pixels)
            stenoses = find_stenoses(pixels, scale_mm, features, found)
            write_whole(out / f"{image.stem}.json", to_json(described(found, stenoses, scale_mm, assumed=not pixel_mm)))
            if picture:
                save_picture(pixels, features, found, stenoses, out / f"{image.stem}-vessels.png")
            if not found:
                note(f"{image}: no opacified coronary artery was found")
    if refused:
        raise typer.Exit(2)
