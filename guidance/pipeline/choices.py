"""What a user may choose about tracking, whether on the command line, in a room's file or from Python."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, BeforeValidator, Field

from guidance.errors import Refusal
from guidance.formats.centrelines import read_centrelines
from guidance.formats.geometry import read_geometry
from guidance.formats.motion import PriorChoice, read_motion_prior
from guidance.formats.reading import Report, log_note
from guidance.formats.roadmaps import read_roadmaps
from guidance.geometry.carm import Geometry
from guidance.messages import MAX_FPS, ChooseTree, Command, LoadPatient, StartAt
from guidance.pipeline.settings import ONE_OR_MORE, Settings

Model = TypeVar("Model", bound=BaseModel)


def _pixel(value: Any) -> Any:
    if isinstance(value, str) and value.count(",") != 1:
        raise ValueError("give a column and a row, like 240,110")
    return value.split(",") if isinstance(value, str) else value


ANY_CASE = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)


class Choices(Settings):
    patient: Path | None = None
    roadmaps: Path | None = None
    units: Annotated[Literal["mm", "cm", "m"] | None, ANY_CASE] = None
    axes: Annotated[Literal["lps", "ras"] | None, ANY_CASE] = None
    ignore_patient_ids: bool = False
    motion_prior: PriorChoice | None = None
    geometry: Annotated[tuple[Path, ...], ONE_OR_MORE] = ()  # live, one for each view; of files, for all or for each
    fps: Annotated[float, Field(ge=1, le=MAX_FPS)] | None = None
    biplane: bool = False
    smooth: bool = False
    tree: Annotated[Literal["left", "right", "graft", "both"] | None, ANY_CASE] = None
    start_at: Annotated[tuple[float, float] | None, BeforeValidator(_pixel)] = None

    @property
    def settings(self) -> Settings:
        return Settings(**self.model_dump(include=set(Settings.model_fields)))

    @property
    def paths(self) -> list[Path]:
        """Of every file that these choices name."""
        return [
            *filter(None, [self.patient, self.roadmaps]),
            *self.geometry,
            *(self.motion_prior.paths if self.motion_prior else ()),
        ]

    def read_geometries(self) -> list[Geometry]:
        return [read_geometry(path) for path in self.geometry]

    def load_patient(self, note: Report = log_note) -> LoadPatient:
        tree = read_centrelines(self.patient, units=self.units, axes=self.axes, report=note) if self.patient else None
        return LoadPatient(tree, read_motion_prior(self.motion_prior, tree))

    def hints(self) -> list[Command]:
        """What the user has said about where to search, and has given of earlier runs."""
        if self.roadmaps and self.patient:
            raise Refusal(f"{self.roadmaps}: roadmaps stand in for a CT; give --roadmaps or --patient, not both")
        roadmaps = [read_roadmaps(self.roadmaps)] if self.roadmaps else []
        tree = [ChooseTree(self.tree)] if self.tree else []
        return [*roadmaps, *tree, *([StartAt(self.start_at)] if self.start_at else [])]


def anchored(model: Model, folder: Path, but: Mapping[str, Any] | None = None) -> Model:
    """With every relative path in it taken from `folder`, `but` for the values that came from this other map."""

    def placed(value: Any, kept: Any = None) -> Any:
        if isinstance(value, BaseModel) and isinstance(kept, Mapping | None):
            return anchored(value, folder, kept)
        if kept is None and isinstance(value, tuple):
            return tuple(map(placed, value))
        return folder / value if kept is None and isinstance(value, Path) else value

    update = {key: placed(getattr(model, key), (but or {}).get(key)) for key in model.model_fields_set}
    return model.model_copy(update=update)
