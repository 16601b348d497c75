"""What the operators have said about the patient on the table. Every open page shows the same, and none is stored."""

from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import BaseModel, Field, NonNegativeInt, TypeAdapter

from guidance.records import Anatomy


class Target(BaseModel, frozen=True):
    """A point of the anatomy, by its indices."""

    branch: NonNegativeInt
    point: NonNegativeInt


class Ready(BaseModel):
    """The page can take another frame."""

    type: Literal["ready"]
    page_ms: Annotated[float, Field(allow_inf_nan=False)]  # the page's own clock


class Confirm(BaseModel):
    """The label still names the patient on the table."""

    type: Literal["confirm"]


class SetTarget(BaseModel):
    type: Literal["target"]
    anatomy: str
    target: Target | None


FROM_PAGE: TypeAdapter[Ready | Confirm | SetTarget] = TypeAdapter(
    Annotated[Ready | Confirm | SetTarget, Field(discriminator="type")]
)


@dataclass(frozen=True)
class Case:
    patient: int = 0  # counts the patients, so that a page knows when to forget what it holds
    label: str = ""
    confirmed: bool = True  # False once the label and the CT may have been left over from another patient
    target: Target | None = None
    simulated: bool = False
    narration: str = ""  # what a demonstration is showing now

    def for_next_patient(self) -> "Case":
        return Case(patient=self.patient + 1, simulated=self.simulated)

    def changed_by(self, request: Confirm | SetTarget, anatomy: Anatomy | None) -> "Case":
        if isinstance(request, Confirm):
            return replace(self, confirmed=True)
        if anatomy is None or anatomy["id"] != request.anatomy:
            return self
        branches, target = anatomy["branches"], request.target
        if target and not (target.branch < len(branches) and target.point < len(branches[target.branch]["points_mm"])):
            return self
        return replace(self, target=target)
