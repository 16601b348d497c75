"""Numbers fitted on the project's own phantom alone, by `python -m benchmarks.calibration --fit`."""

import numpy as np

# Logistic weights: a constant, the usual signs, the latest signs, the log of the time watched, and the least kink.
IDENTITY = np.array([-4.99, 0.81, 0.0, 0.0, -2.14, -2.08, -2.05, 0.0, 3.88, 0.0, 1.12, 0.0, 2.13, 0.0, -0.54, -0.01, -0.23, 0.02, 0.0, 0.29, -2.54])  # fmt: skip  # noqa: E501
# Logistic laws in the log of the predicted RMS error.
TRACKING_LAW = np.array([2.6, -2.06])
COASTING_LAW = np.array([2.78, -2.79])
HIDDEN_LAW = np.array([1.76, 0.0])
# The corridor over the predicted deviation.
TRACKING_CORRIDOR = 1.98
COASTING_CORRIDOR = 2.30
