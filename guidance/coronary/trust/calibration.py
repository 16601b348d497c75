"""Numbers fitted on the project's own phantom alone, by `python -m benchmarks.calibration --fit`."""

import numpy as np

# Logistic weights: a constant, then `reliability.terms`.
IDENTITY = np.array([-3.83, 1.15, 0.0, 0.0, 0.0, -2.08, -1.76, 0.0, 3.63, 0.0, 0.91, 0.0, 2.45, 0.0, -0.69, 0.0, -0.22, 0.08, 0.0, 0.18, -0.47, -3.53, -3.95])  # fmt: skip  # noqa: E501
# Logistic laws in the log of the predicted RMS error.
TRACKING_LAW = np.array([2.6, -2.06])
COASTING_LAW = np.array([2.78, -2.79])
HIDDEN_LAW = np.array([1.76, 0.0])
# The corridor over the predicted deviation.
TRACKING_CORRIDOR = 2.04
COASTING_CORRIDOR = 2.63
