"""When an overlay of any anatomy is believed, when it is withdrawn, and what state a run is then in."""

from guidance.records import Estimate, nothing_to_draw

BELIEVED = 0.9  # an overlay with less reliability than this says why
WITHDRAWN = 0.15  # lines with less chance than this of lying on their anatomy are not drawn


def withheld(drawn_before: bool, reason: str) -> Estimate:
    """A run is `searching` until something has been drawn in it, and `lost` whenever nothing is afterwards."""
    return nothing_to_draw("lost" if drawn_before else "searching", reason)
