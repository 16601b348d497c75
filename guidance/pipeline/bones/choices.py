"""Which bones to track and with which cameras, whether from the command line, a room's file or Python."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, model_validator

from guidance.pipeline.settings import ONE_OR_MORE, Options

MOST_BONES = 8
LONGEST_NAME = 20  # of an OpenIGTLink device
NAME = r"[A-Za-z][\w-]*"  # safe as a folder's


class Named(BaseModel):
    """Written as FILE or NAME=FILE."""

    model_config = ConfigDict(frozen=True)

    name: str | None
    path: Path

    @model_validator(mode="before")
    @classmethod
    def _split(cls, value: Any) -> Any:
        if not isinstance(value, str | Path):
            return value
        named = isinstance(value, str) and not Path(value).exists() and re.fullmatch(r"([^=/\\]+)=(.+)", value)
        if not named:
            return {"name": None, "path": value}
        if len(named[1]) > LONGEST_NAME or not re.fullmatch(NAME, named[1], re.ASCII):
            raise ValueError(
                f"{named[1]!r} cannot name a bone; a name has up to {LONGEST_NAME} ASCII letters, digits, - and _, "
                "and starts with a letter"
            )
        return {"name": named[1], "path": named[2]}

    @property
    def label(self) -> str:
        return self.name or re.sub(r"[^\w-]", "_", self.path.stem, flags=re.ASCII)[:LONGEST_NAME]


class BoneChoices(Options):
    mesh: Annotated[tuple[Named, ...], ONE_OR_MORE] = ()
    model: Annotated[tuple[Named, ...], ONE_OR_MORE] = ()
    start: Annotated[tuple[Named, ...], ONE_OR_MORE] = ()
    camera: Annotated[tuple[Path, ...], ONE_OR_MORE] = ()  # one for each view
    undistort: Annotated[tuple[Path, ...], ONE_OR_MORE] = ()
    world_units: Literal["mm", "cm", "m"] = "mm"  # of cameras and starts
    mesh_axes: str | None = None
    bright_bone: bool = False

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        names = [bone.label for bone in self.bones]
        if not 0 < len(names) <= MOST_BONES:
            raise ValueError(f"give a --mesh or a --model for each bone, from 1 to {MOST_BONES} of them")
        if len({name.casefold() for name in names}) < len(names):
            raise ValueError(
                f"two bones have one name, in its first {LONGEST_NAME} characters; "
                "name them, like --mesh femur=FILE --mesh tibia=FILE"
            )
        started = [start.name or (names[0] if len(names) == 1 else None) for start in self.start]
        if len(set(started)) < len(started) or not set(started) <= set(names):
            raise ValueError(f"give each --start once, as NAME=FILE; the bones are {', '.join(names)}")
        if self.undistort and len(self.undistort) != len(self.camera):
            raise ValueError(f"{len(self.undistort)} --undistort tables for {len(self.camera)} cameras; give one each")
        return self

    @property
    def bones(self) -> tuple[Named, ...]:
        return (*self.model, *self.mesh)

    @property
    def unit_mm(self) -> float:
        return {"mm": 1.0, "cm": 10.0, "m": 1000.0}[self.world_units]

    @property
    def paths(self) -> list[Path]:
        return [*(named.path for named in (*self.bones, *self.start)), *self.camera, *self.undistort]
