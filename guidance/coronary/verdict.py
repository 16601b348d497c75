"""Whether the leading track may be drawn, and the reason to give when it is not, or is doubted."""

from guidance.coronary.hypotheses import DIAGNOSE_AFTER_S, Hypotheses
from guidance.coronary.sensing.observation import Instant
from guidance.coronary.step import Step
from guidance.coronary.trust.mistakes import ANGLES
from guidance.estimation.loss import BELIEVED, WITHDRAWN, withheld
from guidance.records import Estimate

MISFIT = "the tree does not fit these vessels: it may be another person's, or the C-arm's angles may be wrong"


def verdict(hypotheses: Hypotheses, step: Step | None, instant: Instant, ahead_s: float, in_space: bool) -> Estimate:
    leader, mistake = hypotheses.leader, hypotheses.diagnosis.cause
    doubted = hypotheses.doubted_s > 2 * DIAGNOSE_AFTER_S and hypotheses.vessels.source == "ct"
    if leader and step and not mistake:
        result = hypotheses.drawing(step, ahead_s, in_space)
        if result["reliability"] >= WITHDRAWN:
            hypotheses.drawn = True
            if hypotheses.askew:
                result["reason"] = ANGLES
            elif result["reliability"] >= BELIEVED:
                result["reason"] = None
            elif doubted and step.identity.chance < BELIEVED:
                result["reason"] = "the tree fits these vessels poorly: check the patient and the C-arm's angles"
            elif step.tracking:
                result["reason"] = "too little of the tree is filled, or its branches run together"
            else:
                result["reason"] = "no contrast: the overlay follows the catheter and the heartbeat"
            return result
    if mistake or doubted:
        reason = mistake or MISFIT
    elif instant.contrast:
        reason = "looking for the tree"
    else:
        reason = (
            "nothing in view supports the overlay: give a puff of contrast" if hypotheses.drawn else "no contrast yet"
        )
    return withheld(hypotheses.drawn, reason)
