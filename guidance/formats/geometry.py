"""The `--geometry` file, which may give any part of a C-arm's geometry."""

import tomllib
from pathlib import Path
from typing import Any

from guidance.errors import Refusal
from guidance.formats.reading import read_json, read_text, refusing
from guidance.geometry.carm import Geometry


def read_geometry(path: Path | str) -> Geometry:
    """From JSON or TOML."""
    path = Path(path)
    with refusing(path, "TOML"):
        values = tomllib.loads(read_text(path)) if path.suffix.lower() == ".toml" else read_json(path)
        if isinstance(values, dict) and isinstance(values.get("geometry"), dict):
            values = values["geometry"]  # as `inspect --json` prints it
        if not isinstance(values, dict):
            raise Refusal('a geometry file holds one map, like {"source_isocentre_mm": 765}')
        return typed_geometry(values)


def typed_geometry(values: dict[str, Any]) -> Geometry:
    """From a map as a user types it, in which one number for `pixel_mm` means square pixels."""
    if unknown := sorted(map(str, set(values) - set(Geometry.model_fields))):
        raise Refusal(f"{unknown[0]} is not a geometry key; the keys are {', '.join(Geometry.model_fields)}")
    if isinstance(pitch_mm := values.get("pixel_mm"), int | float):
        values = values | {"pixel_mm": [pitch_mm] * 2}
    return Geometry.parse(values, "")
