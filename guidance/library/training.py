"""A heartbeat prior from a user's own moving centrelines."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from guidance.errors import Refusal
from guidance.formats.beats import write_beats
from guidance.formats.phases import MIN_PHASES
from guidance.library.arguments import listed, naming, path_of, points
from guidance.library.tree import Tree
from guidance.planning.population.centrelines import beats_of


def train_motion_prior(beats: Sequence[Sequence[ArrayLike]], out: Path | str) -> None:
    """Learn how coronaries move through the heartbeat, and write a model for ``motion_prior``.

    Parameters
    ----------
    beats : list
        For each person, a list of lines of one tree or both. A line is (phases, n, 3) in LPS millimetres: the same n
        points at 5 or more even times of one beat, from the R wave. People need not correspond. ``mean:FILE`` needs
        one tree of each side that the patient has, and ``statistical:FILE`` needs five.
    out : path

    Examples
    --------
    >>> import guidance, numpy as np
    >>> tree = guidance.Tree.read("coronaries.vtp")
    >>> squeeze = np.array([0, 0.5, 1, 0.6, 0.2])[:, None, None]
    >>> guidance.train_motion_prior([[line + squeeze * [4, -3, -5] for line in tree.lines_mm]], "beats.npz")
    >>> run = guidance.read_run("run.dcm")
    >>> result = guidance.register(run.frames, tree, run.geometry, motion_prior="mean:beats.npz")
    """
    with naming("beats"):
        people, found = listed(beats, "a list of moving lines for each person"), []
    for index, person in enumerate(people):
        with naming(f"beats[{index}]"):
            lines = [points(line, "phases", "n", 3) for line in listed(person, "a (phases, n, 3) for each line")]
            if len({len(line) for line in lines}) > 1 or len(lines[0]) < MIN_PHASES:
                raise Refusal(f"its lines must all have the same number of phases, at least {MIN_PHASES}")
            found += beats_of(Tree.from_lines([line[0] for line in lines]), np.concatenate(lines, axis=1))
    write_beats(path_of(out, "out"), found)
