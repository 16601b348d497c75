import logging
from multiprocessing import Pool
from pathlib import Path
from typing import Annotated

import cv2
import numpy as np
import torch
import typer

from training import arcade, phantoms
from training.examples import Library, example
from training.export import export
from training.fitting import Fitting

STEPS = 20_000
# Each round's end, as a share of the steps; whether it is the last, polishing one; and the power to which the network's
# probabilities are raised when it labels the real frames for that round, since it grows bolder as it learns.
ROUNDS = ((0.14, False, 1.0), (0.5, False, 1.0), (1.0, True, 1.6))
TREES, CHESTS, IMPLANTS = 500, 80, 120
CALIBRATION_EXAMPLES = 200

log = logging.getLogger("training")


def main(
    folder: Annotated[Path, typer.Argument(help="ARCADE, with segments-train/images and labels.", exists=True)],
    out: Annotated[Path, typer.Option(help="Where the network is written.")] = Path("guidance/vessels/network.onnx"),
    checkpoints: Annotated[Path, typer.Option(help="A stopped training goes on from here.")] = Path("build/training"),
    seed: int = 0,
    steps: int = STEPS,
) -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    cv2.setNumThreads(0)
    torch.set_num_threads(1)  # the other core draws the examples
    with Pool(2) as pool:
        frames = pool.map(arcade.read, sorted((folder / "segments-train/images").iterdir()), 20)
        drawn = [
            pool.map(draw, np.random.default_rng([seed, count]).spawn(count), 10)
            for draw, count in (
                (phantoms.tree_and_catheter, TREES),
                (phantoms.chest, CHESTS),
                (phantoms.implants, IMPLANTS),
            )
        ]
    fitting = Fitting(seed, steps)
    checkpoints.mkdir(parents=True, exist_ok=True)
    for share, polishing, caution in ROUNDS:
        saved = checkpoints / f"seed-{seed}-step-{round(share * steps)}-of-{steps}.pt"
        if saved.exists():
            fitting.restore(torch.load(saved))
            continue
        log.info("labelling %d frames", len(frames))
        library = Library([], *drawn)
        library.real.extend(
            arcade.layers(f, fitting.probabilities(f.image) ** caution if fitting.step else None) for f in frames
        )
        recent = []
        for losses in fitting.run(library, round(share * steps), polishing):
            recent.append(losses)
            if fitting.step % 250 == 0:
                log.info("step %d of %d: losses %s", fitting.step, steps, np.mean(recent[-250:], 0).round(3))
                torch.save(fitting.state(), checkpoints / "latest.pt")
        torch.save(fitting.state(), saved)
    library = Library([arcade.layers(frame) for frame in frames[::10]], *drawn)
    rng = np.random.default_rng(seed)
    export(fitting.network, (example(rng, library).image for _ in range(CALIBRATION_EXAMPLES)), out)


typer.run(main)
