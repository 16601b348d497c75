"""Numbers fitted on the project's own phantom alone, by `python -m benchmarks.calibration --fit`."""

import numpy as np

# Logistic weights: a constant, the usual signs, the latest signs, the log of the time watched, and the least kink.
IDENTITY = np.array([-3.33, 0.71, 0.0, 0.04, 0.0, -1.93, -2.4, 0.0, 0.82, 0.0, 1.65, 0.0, 2.33, 0.0, -0.93, -0.25, -0.3, 0.82, 0.0, 0.34, -3.07])  # fmt: skip  # noqa: E501
# Logistic laws in the log of the predicted RMS error.
TRACKING_LAW = np.array([2.99, -2.43])
COASTING_LAW = np.array([3.02, -1.35])
HIDDEN_LAW = np.array([1.97, 0.0])
# The corridor over the predicted deviation.
TRACKING_CORRIDOR = 1.93
COASTING_CORRIDOR = 2.01
