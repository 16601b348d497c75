"""Registration of one CT volume to another, by elastix (Klein et al. 2010), which is the optional extra `ct4d`."""

import warnings
from importlib.util import find_spec
from typing import Any

import numpy as np

from guidance.arrays import Floats
from guidance.errors import Refusal
from guidance.geometry.volume import Volume

MARGIN_MM = 15.0
SOFT_TISSUE_HU = (-200, 700)  # lung, bone and metal would otherwise outweigh the heart's own edges
GRID_MM, STIFFNESS = 24.0, 20
ITERATIONS, SAMPLES = 150, 1500
PROBES, PROBE_REACH_MM = 2000, 5.0


class NoHeart(Refusal):
    """No heart could be found in a scan. Whoever read it can name its file."""


def require_elastix() -> None:
    if find_spec("itk") is None:
        raise Refusal("4D CT needs elastix: install guidance[ct4d]")


def carry(points_mm: Floats, source: Volume, target: Volume, same_scan: bool) -> tuple[Floats, float]:
    """Where points of the source lie in the target, and the correlation of the two scans around them.

    Another person's scan is first aligned by an affine map.
    """
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # SWIG's, which crash the interpreter if they are errors
        import itk

        stages = itk.ParameterObject.New()
        for name in ("bspline",) if same_scan else ("affine", "bspline"):
            stages.AddParameterMap(_stage(stages.GetDefaultParameterMap(name, 3, GRID_MM), name, same_scan))
        images = _image(itk, source.around(points_mm, MARGIN_MM)), _image(itk, target)
        method = itk.ElastixRegistrationMethod.New(*images, parameter_object=stages, log_to_console=False)
    try:
        method.Update()
    except RuntimeError as error:
        raise NoHeart("registration failed; each scan must show the whole heart") from error
    target_from_source = method.GetCombinationTransform()
    random = np.random.default_rng(0)
    probes_mm = random.choice(points_mm, PROBES) + random.normal(0, PROBE_REACH_MM, (PROBES, 3))
    carried = np.array([tuple(target_from_source.TransformPoint(at)) for at in np.r_[probes_mm, points_mm].tolist()])
    here, there = source.sample(probes_mm).clip(*SOFT_TISSUE_HU), target.sample(carried[:PROBES]).clip(*SOFT_TISSUE_HU)
    return carried[PROBES:], float(np.corrcoef(here, there)[0, 1]) if np.ptp(here) and np.ptp(there) else 0.0


def _stage(defaults: Any, name: str, same_scan: bool) -> Any:
    # Between people the chambers hold different amounts of contrast, which calls for mutual information. Between
    # phases the motion is large and walls give no grip along themselves, so bending is penalised.
    metrics = (
        ["AdvancedNormalizedCorrelation", "TransformBendingEnergyPenalty"]
        if same_scan
        else ["AdvancedMattesMutualInformation"]
    )
    settings: dict[str, list[Any]] = {
        "Registration": ["MultiMetricMultiResolutionRegistration" if same_scan else "MultiResolutionRegistration"],
        "Metric": metrics,
        "Metric1Weight": [STIFFNESS],
        "MaximumNumberOfIterations": [ITERATIONS],
        "NumberOfSpatialSamples": [SAMPLES],
        "AutomaticTransformInitialization": ["true" if name == "affine" else "false"],
        "FinalBSplineInterpolationOrder": [0],  # only the transform is used
        "WriteResultImage": ["false"],
    }
    for key, values in settings.items():
        defaults[key] = [str(value) for value in values]
    return defaults


def _image(itk: Any, volume: Volume) -> Any:
    volume = volume.upright()
    image = itk.image_from_array(np.ascontiguousarray(volume.values.T, np.float32).clip(*SOFT_TISSUE_HU))
    image.SetSpacing(volume.spacing_mm.tolist())
    image.SetOrigin(volume.lps_from_voxel[:3, 3].tolist())
    image.SetDirection(itk.matrix_from_array(volume.lps_from_voxel[:3, :3] / volume.spacing_mm))
    return image
