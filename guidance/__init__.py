"""Real-time image guidance: CT anatomy on live X-ray, with a reliability that can be believed."""

from importlib import import_module
from typing import Any

__version__ = "0.2.0"

# Imported on first use, so that `guidance --help` does not wait for NumPy.
_HOMES = {
    "Frame": "guidance.messages",
    "Geometry": "guidance.geometry.carm",
    "Refusal": "guidance.errors",
    "Session": "guidance.pipeline.session",
    "Settings": "guidance.pipeline.settings",
    "ShapeModel": "guidance.models.shape",
    "find_features": "guidance.vessels.features",
    "trace_vessels": "guidance.vessels.tracing",
    "track": "guidance.pipeline.offline",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'guidance' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
