"""Numbers fitted on the project's own phantom alone, by `python -m benchmarks.calibration --fit`."""

import numpy as np

# Logistic weights: a constant, then `reliability.terms`.
IDENTITY = np.array([-4.12, 1.03, 0.1, 0.0, 0.0, -1.91, -1.41, 0.0, 4.47, 0.0, 0.66, 0.0, 2.54, 0.0, -0.59, 0.0, -0.13, 0.0, 0.0, 0.18, -0.38, -3.54, -4.08])  # fmt: skip  # noqa: E501
# Logistic laws in the log of the predicted RMS error.
TRACKING_LAW = np.array([2.98, -2.04])
HIDDEN_LAW = np.array([2.22, -0.61])
# The corridor over the predicted deviation.
TRACKING_CORRIDOR = 1.88
COASTING_CORRIDOR = 1.6
