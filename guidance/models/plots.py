"""A model's quality as a picture. It needs matplotlib, which is the optional extra `plots`."""

from importlib.util import find_spec
from pathlib import Path

from guidance.errors import Refusal
from guidance.models.quality import Quality

SUFFIXES = (".png", ".svg", ".pdf")


def check_plot(path: Path) -> None:
    """Refuse before the long work, not after it."""
    if path.suffix.lower() not in SUFFIXES:
        raise Refusal(f"{path}: a plot must be one of {', '.join(SUFFIXES)}")
    if find_spec("matplotlib") is None:
        raise Refusal(f"{path}: plots need matplotlib: install guidance[plots]")


def plot_quality(curves: Quality, path: Path) -> None:
    from matplotlib.figure import Figure

    panels = (
        ("Compactness", "variance held, %", 100 * curves.compactness),
        ("Generalisation", "left-out shape to its best fit, mm", curves.generalisation_mm),
        ("Specificity", "sample to nearest real shape, mm", curves.specificity_mm),
    )
    figure = Figure(figsize=(11, 3.4), layout="constrained")
    for axes, (title, label, values) in zip(figure.subplots(1, 3), panels, strict=True):
        axes.plot(values, marker=".")
        axes.set(title=title, xlabel="modes", ylabel=label, ylim=(0, 1.08 * values.max() or 1))
        axes.locator_params(axis="x", integer=True)
        axes.grid(alpha=0.3)
    figure.savefig(path, dpi=130)
