"""Numbers fitted on the project's own phantom alone, by `python -m benchmarks.calibration --fit`."""

import numpy as np

# Logistic weights: a constant, the usual signs, the latest signs, and the log of the time watched.
IDENTITY = np.array([-6.0, 1, 3, 3.5, -6, -1.5, -1, -0.3, -0.3, 1, -0.3, 1, 3, 3.5, -6, -1.5, -1, -0.3, -0.3, 1, -0.3, 0.3])  # fmt: skip
# Logistic laws in the log of the predicted RMS error.
TRACKING_LAW = np.array([2.5, -5.0])
COASTING_LAW = np.array([2.5, -5.0])
HIDDEN_LAW = np.array([2.0, -4.0])
# The corridor is the first number times the predicted deviation to the power of the second.
TRACKING_CORRIDOR = np.array([2.0, 1.0])
COASTING_CORRIDOR = np.array([2.0, 1.0])
