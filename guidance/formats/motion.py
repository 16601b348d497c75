"""The text of `--motion-prior`, and the files that it names, as a prior for the tracker."""

import re
from pathlib import Path

from guidance.errors import Refusal
from guidance.geometry.tree import Tree, TreeMotion

FORMS = {
    "static": ("",),
    "own": ("HEART_CYCLE",),
    "mean": ("MODEL", "MODEL,HEART"),
    "predicted": ("MODEL,HEART",),
    "statistical": ("MODEL", "MODEL,HEART"),
    "conditional": ("MODEL,HEART",),
}


def read_motion_prior(text: str | None, tree: Tree | None) -> TreeMotion | None:
    """From `KIND[:FILE[,FILE]][@PERCENT]`, where the percentage is the CT's phase. None is the built-in prior."""
    if text is None or text.lower() == "built-in":
        return None
    timed = re.fullmatch(r"(.*)@(\d{1,2}(?:\.\d+)?)%?", text)
    kind, _, files = (timed[1] if timed else text).partition(":")
    kind, ct_time = kind.lower(), float(timed[2]) / 100 if timed else 0.0
    paths = [Path(name.strip()).expanduser() for name in files.split(",") if name.strip()]
    if kind not in FORMS:
        raise Refusal(f"--motion-prior {text}: it must be built-in, {', '.join(FORMS)}")
    if len(paths) not in [len(re.findall(r"\w+", form)) for form in FORMS[kind]]:
        raise Refusal(f"--motion-prior {text}: write {' or '.join(f'{kind}:{f}'.rstrip(':') for f in FORMS[kind])}")
    if tree is None:
        raise Refusal(f"--motion-prior {text}: it moves the CT's coronaries, so it needs --patient")
    return _build(kind, paths, tree, ct_time)


def _build(kind: str, paths: list[Path], tree: Tree, ct_time: float) -> TreeMotion:
    # scikit-learn and trimesh take a second to import, which the built-in prior should not cost.
    from guidance.coronary.population.priors import OffTheHeart, own_prior, population_prior, static_prior
    from guidance.formats.hearts import read_cycle, read_landmarks, read_population

    try:
        if kind == "static":
            return static_prior(tree)
        if kind == "own":
            return own_prior(tree, read_cycle(paths[0]), ct_time)
        population = read_population(paths[0])
        heart_mm = read_landmarks(paths[1], population) if len(paths) > 1 else None
        return population_prior(kind, tree, population, heart_mm, ct_time)
    except OffTheHeart as refusal:
        raise Refusal(f"{paths[-1]}: {refusal}") from None
