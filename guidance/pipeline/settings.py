"""The choices that change what a session publishes, and how any choices are read."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from guidance.errors import bad_option

ONE_OR_MORE = BeforeValidator(lambda value: (value,) if isinstance(value, str | Path) else value)


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """A fault is named as the command line's option."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise bad_option(error) from None


class Settings(Options):
    """What a `Session` adds to its overlays."""

    ahead_ms: Annotated[float, Field(ge=0, le=500)] = 0.0  # predict the overlay this far ahead
    moving_tree: bool = False  # add the 3D tree to every overlay
