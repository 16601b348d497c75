"""A simulated procedure of 30 runs, with gaps, changes of angle and five minutes on end without contrast."""

from itertools import groupby
from pathlib import Path

import numpy as np

from benchmarks.common import main, table
from benchmarks.scoring import scored
from simulators.coronary import scenario


def run(shared: Path | None, seed: int = 0) -> None:
    rows = []
    for number, frames in groupby(scored(scenario(seed, "procedure")), key=lambda each: each[1].run):
        scores = [score for _, _, score in frames]
        drawn = [score for score in scores if score.state in ("tracking", "coasting")]
        dry = [score for score in drawn if score.state == "coasting"]
        rows.append(
            (
                number,
                round(scores[0].time_s),
                "yes" if max(score.filled for score in scores) > 0.1 else "no",
                drawn[0].time_s - scores[0].time_s if drawn else "never",
                len(drawn) / len(scores),
                *(
                    float(np.mean([getattr(score, name) for score in dry])) if dry else ""
                    for name in ("centreline_mm", "reliability", "covered")
                ),
                sum(score.reliability >= 0.9 and score.centreline_mm > 3 for score in scores),
            )
        )
    header = (
        "run",
        "start, s",
        "contrast",
        "drawn after, s",
        "share drawn",
        "coasting error, mm",
        "reliability",
        "covered",
        "misleading frames",
    )
    table(f"Procedure, seed {seed}", header, rows)


if __name__ == "__main__":
    main(run)
