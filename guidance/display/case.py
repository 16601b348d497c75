"""What every display of a room shows about the case. It may name the patient, so it goes to no other publisher."""

import secrets
from dataclasses import dataclass, field
from typing import Literal, TypedDict

from guidance.coronary.intervention.stent import Straightened
from guidance.geometry.tree import Side
from guidance.messages import MarkKind
from guidance.records import Marked


class Offer(TypedDict):
    """An interrupted case that can be taken up."""

    id: str
    label: str
    ct_name: str
    saved_s: float  # since 1970


@dataclass(frozen=True)
class Details:
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    label: str = ""
    confirmed: bool = True  # False once the label and the CT may have been left over from another patient
    exposed: bool = False  # it has had an X-ray
    ct_name: str = ""
    ct_loads: int = 0
    warning: str = ""  # about the CT, until someone answers it
    remedy: str = ""  # what can be done about the warning, as a button says it
    tree: Side | Literal["graft", "both"] | None = None
    marks: tuple[MarkKind, ...] = ()  # those that are set, though the present anatomy may lack their vessel
    marked: dict[str, Marked] = field(default_factory=dict)  # by anatomy, so that an earlier picture can show them
    vessel: Straightened | None = field(default=None, compare=False)  # the stent's; it changes only with `marked`
    corrections: tuple[str, ...] = ()  # the names of their messages, in the order made
    recording_file: str = ""  # the present one, or the last
    recording_fault: str = ""
    skipped_before: int = 0  # the room's count when the case began
    offers: tuple[Offer, ...] = ()
