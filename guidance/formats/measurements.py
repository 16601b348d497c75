"""Points measured on one patient, as JSON: [{"point": 12, "at_mm": [x, y, z], "sd_mm": 1.0}, ...]."""

from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from guidance.arrays import Floats, Ints
from guidance.errors import Refusal, first_fault
from guidance.formats.reading import read_json

Triple = tuple[float, float, float]


class _Measurement(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    point: Annotated[int, Field(ge=0, lt=2**31)]
    at_mm: Triple
    sd_mm: Annotated[float, Field(ge=0, le=1e6)] | None = None
    covariance_mm2: tuple[Triple, Triple, Triple] | None = None


def read_measurements(path: Path) -> tuple[Ints, Floats, Floats]:
    """Indices, points and covariances, as `ShapeModel.condition` takes them."""
    try:
        found = TypeAdapter(list[_Measurement]).validate_python(read_json(path))
    except ValidationError as error:
        place, cause = first_fault(error)
        where = f"entry {int(place[0]) + 1}: {place[1] if place[1:] else 'value'}" if place else "the whole file"
        raise Refusal(f"{path}: {where}: {cause}") from None
    for number, one in enumerate(found, 1):
        if (one.sd_mm is None) == (one.covariance_mm2 is None):
            raise Refusal(f"{path}: entry {number}: give either sd_mm or covariance_mm2")
    covariances = [one.covariance_mm2 if one.sd_mm is None else one.sd_mm**2 * np.eye(3) for one in found]
    return np.array([one.point for one in found], int), np.array([one.at_mm for one in found]), np.array(covariances)
