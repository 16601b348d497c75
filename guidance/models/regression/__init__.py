"""Five ways to predict one shape from another, behind scikit-learn's interface. Baka (2012), chapter 6."""

from guidance.models.regression.base import ShapeRegression
from guidance.models.regression.noise_aware import MLPCR, MAPRidge
from guidance.models.regression.plain import PCR, PLS, Ridge

REGRESSIONS: dict[str, type[ShapeRegression]] = {
    "ridge": Ridge,
    "pcr": PCR,
    "pls": PLS,
    "mlpcr": MLPCR,
    "map-ridge": MAPRidge,
}
__all__ = ["MLPCR", "PCR", "PLS", "REGRESSIONS", "MAPRidge", "Ridge", "ShapeRegression"]
