"""Commands to a running room. One map means the same over HTTP, ZeroMQ and OpenIGTLink."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from guidance.errors import bad_value
from guidance.geometry.carm import Geometry, Offset
from guidance.geometry.tree import Branch
from guidance.messages import MAX_VIEWS

MAX_PATIENT_BYTES = 32 * 2**20
View = Annotated[int, Field(ge=0, lt=MAX_VIEWS)]
LabelText = Annotated[str, Field(max_length=80)]


class _Map(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Plain(_Map):
    command: Literal["clear_patient", "reset", "resume", "start_recording", "stop_recording"]


class PatientFile(_Map):
    command: Literal["load_patient"]
    name: Annotated[str, Field(max_length=255)]  # only its suffix is used
    content: Annotated[bytes, Field(max_length=MAX_PATIENT_BYTES, repr=False)]
    label: LabelText = ""
    units: Literal["mm", "cm", "m"] | None = None
    axes: Literal["LPS", "RAS", "lps", "ras"] | None = None


class GeometryChoice(_Map):
    command: Literal["set_geometry"]
    geometry: Geometry
    view: View = 0


class TreeChoice(_Map):
    command: Literal["choose_tree"]
    side: Literal["left", "right", "both"] | None


class StartPoint(_Map):
    command: Literal["start_at"]
    point_px: tuple[Offset, Offset]
    view: View = 0


class Label(_Map):
    command: Literal["label"]
    text: LabelText


@dataclass(frozen=True, eq=False)
class PatientLines:
    """Centrelines that came as a model and not as a file."""

    lines: list[Branch]  # in RAS, and not yet checked
    command: str = "load_patient"
    label: str = ""


Spoken = Plain | PatientFile | GeometryChoice | TreeChoice | StartPoint | Label
Request = Spoken | PatientLines
_SPOKEN: TypeAdapter[Spoken] = TypeAdapter(Annotated[Spoken, Field(discriminator="command")])


def parse_command(values: Any) -> Spoken:
    """From a map, or from its JSON text."""
    try:
        return _SPOKEN.validate_json(values) if isinstance(values, str | bytes) else _SPOKEN.validate_python(values)
    except ValidationError as error:
        raise bad_value(error, "command") from None
