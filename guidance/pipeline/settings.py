"""The choices that change what a session publishes."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field


class Settings(BaseModel):
    """What a `Session` adds to its overlays."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    ahead_ms: Annotated[float, Field(ge=0, le=500)] = 0.0  # predict the overlay this far ahead
    moving_tree: bool = False  # add the 3D tree to every overlay
