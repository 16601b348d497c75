"""Commands to a running room. One map means the same over HTTP, ZeroMQ and OpenIGTLink."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, NonNegativeFloat, NonNegativeInt, TypeAdapter, ValidationError

from guidance.errors import bad_value
from guidance.geometry.carm import Geometry, Offset
from guidance.messages import MAX_VIEWS

MAX_PATIENT_BYTES = 32 * 2**20
View = Annotated[int, Field(ge=0, lt=MAX_VIEWS)]
LabelText = Annotated[str, Field(max_length=80)]
Identifier = Annotated[str, Field(max_length=64)]


class _Map(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    case: Identifier | None = None  # the command is refused unless this case is the present one


class Plain(_Map):
    command: Literal[
        "clear_patient", "reset", "confirm", "clear_target", "clear_stent", "undo", "start_recording", "stop_recording"
    ]


class Upload(_Map):
    command: Literal["load_patient"] = "load_patient"
    name: Annotated[str, Field(max_length=255)]
    content: Annotated[bytes, Field(max_length=MAX_PATIENT_BYTES, repr=False)]
    label: LabelText = ""
    same_patient: bool | None = None  # whether the CT joins the present case or begins the next
    units: Literal["mm", "cm", "m"] | None = None
    axes: Literal["LPS", "RAS", "lps", "ras"] | None = None


class PolyDataUpload(Upload):
    """Centrelines that came as the content of an OpenIGTLink POLYDATA, and not as a file."""


class OfferChoice(_Map):
    command: Literal["resume", "discard"]
    offer: Identifier | None = None


class WarningAnswer(_Map):
    command: Literal["answer_warning"]
    remedy: bool


class Pick(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    branch: NonNegativeInt
    point: NonNegativeFloat


class TargetChoice(_Map, Pick):
    command: Literal["mark_target"]
    anatomy: Identifier


class StentChoice(_Map):
    command: Literal["plan_stent"]
    anatomy: Identifier
    marks: Annotated[list[Pick], Field(min_length=1, max_length=2)]


class Drag(_Map, Pick):
    command: Literal["drag_point"]
    run: int
    frame: int
    view: View = 0
    to_px: tuple[Offset, Offset]


class Deletion(_Map):
    command: Literal["delete_branch"]
    anatomy: Identifier
    branch: NonNegativeInt


class NewStart(_Map):
    command: Literal["start_again"]
    run: int | None = None  # by default the latest
    frame: int | None = None


class GeometryChoice(_Map):
    command: Literal["set_geometry"]
    geometry: Geometry
    view: View = 0


class TreeChoice(_Map):
    command: Literal["choose_tree"]
    side: Literal["left", "right", "graft", "both"] | None


class StartPoint(_Map):
    command: Literal["start_at"]
    point_px: tuple[Offset, Offset]
    view: View = 0


class Label(_Map):
    command: Literal["label"]
    text: LabelText


Request = (
    Plain
    | Upload
    | OfferChoice
    | WarningAnswer
    | TargetChoice
    | StentChoice
    | Drag
    | Deletion
    | NewStart
    | GeometryChoice
    | TreeChoice
    | StartPoint
    | Label
)
_REQUEST: TypeAdapter[Request] = TypeAdapter(Annotated[Request, Field(discriminator="command")])


def parse_command(values: Any) -> Request:
    """From a map, or from its JSON text."""
    try:
        return _REQUEST.validate_json(values) if isinstance(values, str | bytes) else _REQUEST.validate_python(values)
    except ValidationError as error:
        raise bad_value(error, "command") from None
