"""Real-time image guidance: CT anatomy on live X-ray, with a reliability that can be believed.

Begin with `register`, which finds a `Tree` in an array of frames, or with `track`, which takes files.
"""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# Imported on first use, so that `guidance --help` does not wait for NumPy.
_HOMES = {
    "errors": ["Refusal"],
    "geometry.carm": ["Geometry"],
    "library.cine": ["Cine", "Simulation", "read_run", "simulate"],
    "library.registering": ["register"],
    "library.registration": ["Registration"],
    "library.scoring": ["score"],
    "library.training": ["train_motion_prior"],
    "library.tree": ["Tree"],
    "messages": ["Frame"],
    "models.shape": ["ShapeModel"],
    "pipeline.offline": ["track"],
    "pipeline.session": ["Session"],
    "pipeline.settings": ["Settings"],
    "vessels.features": ["find_features"],
    "vessels.tracing": ["trace_vessels"],
}
__all__ = sorted(name for names in _HOMES.values() for name in names)


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module 'guidance' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
