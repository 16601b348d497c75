"""The text of `--motion-prior`, and the files that it names, as a prior for the tracker."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, model_validator

from guidance.errors import Refusal
from guidance.formats.reading import refusing
from guidance.geometry.tree import Tree, TreeMotion

if TYPE_CHECKING:  # scikit-learn and trimesh take a second to import, which the built-in prior should not cost
    from guidance.planning.population.centrelines import Beat
    from guidance.planning.population.hearts import Population

FORMS = {
    "built-in": ("",),
    "static": ("",),
    "own": ("HEART_CYCLE",),
    "mean": ("MODEL", "MODEL,HEART"),
    "predicted": ("MODEL,HEART",),
    "statistical": ("MODEL", "MODEL,HEART"),
    "conditional": ("MODEL,HEART",),
}


class PriorChoice(BaseModel, frozen=True):
    """Written as KIND[:FILE[,FILE]][@PERCENT], where the percentage is the CT's phase."""

    kind: str
    paths: tuple[Path, ...] = ()
    ct_time: float = 0.0  # as a share of the beat

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: Any) -> Any:
        return _split(value) if isinstance(value, str) else value

    @property
    def is_for_one_patient(self) -> bool:
        return self.kind == "own" or len(self.paths) > 1


def _split(text: str) -> dict[str, Any]:
    timed = re.fullmatch(r"(.*)@(\d{1,2}(?:\.\d+)?)%?", text)
    kind, _, files = (timed[1] if timed else text).partition(":")
    kind, paths = kind.lower(), [Path(name.strip()).expanduser() for name in files.split(",") if name.strip()]
    if kind not in FORMS:
        raise Refusal(f"{text}: it must be {', '.join(FORMS)}")
    if len(paths) not in [len(re.findall(r"\w+", form)) for form in FORMS[kind]]:
        raise Refusal(f"{text}: write {' or '.join(f'{kind}:{form}'.rstrip(':') for form in FORMS[kind])}")
    return {"kind": kind, "paths": paths, "ct_time": float(timed[2]) / 100 if timed else 0.0}


def read_motion_prior(choice: PriorChoice | str | None, tree: Tree | None) -> TreeMotion | None:
    """None is the built-in prior."""
    choice = PriorChoice(**_split(choice)) if isinstance(choice, str) else choice
    if choice is None or choice.kind == "built-in":
        return None
    if tree is None:
        raise Refusal(f"--motion-prior {choice.kind}: it moves the CT's coronaries, so it needs --patient")
    return _build(choice.kind, choice.paths, tree, choice.ct_time)


def read_trained(path: Path) -> "Population | list[Beat]":
    """A MODEL, which was trained on hearts' surfaces or on moving centrelines."""
    from guidance.formats import beats, hearts, models

    if (stored := models.read_model(path)).kind != beats.KIND:
        return hearts.read_population(path, stored)
    with refusing(path, "a model of moving centrelines"):
        return beats.stored_beats(stored)


def _build(kind: str, paths: tuple[Path, ...], tree: Tree, ct_time: float) -> TreeMotion:
    from guidance.formats.hearts import read_cycle, read_landmarks
    from guidance.planning.population.centrelines import centreline_prior
    from guidance.planning.population.priors import OffTheHeart, own_prior, population_prior, static_prior

    try:
        if kind == "static":
            return static_prior(tree)
        if kind == "own":
            return own_prior(tree, read_cycle(paths[0]), ct_time)
        if isinstance(trained := read_trained(paths[0]), list):
            with refusing(paths[0], "a model of moving centrelines"):
                if len(paths) > 1:
                    raise Refusal("it holds centrelines and no heart surfaces; write mean:MODEL or statistical:MODEL")
                return centreline_prior(kind, tree, trained, ct_time)
        heart_mm = read_landmarks(paths[1], trained) if len(paths) > 1 else None
        return population_prior(kind, tree, trained, heart_mm, ct_time)
    except OffTheHeart as refusal:
        raise Refusal(f"{paths[-1]}: {refusal}") from None
