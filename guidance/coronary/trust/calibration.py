"""Numbers fitted on the project's own phantom alone, by `python -m benchmarks.calibration --fit`."""

import numpy as np

# Logistic weights: a constant, then identity.Signs.
IDENTITY = np.array([-18.269, 9.508, 3.748, 5.473, 2.134, 1.681, 4.282, 8.968, 10.414])
# For a tree that is right, the medians of the signs that a roadmap is excused.
USUAL = np.array([0.351, 0.672, 0.943])
# The corridor's square, as weights of corridor.Causes.
TRACKING_CORRIDOR = np.array([0.122, 1.064, 7.215, 0.154, 1.254, 858.032, 0.486])
# The corridor's RMS at which a tree that is seen errs by about 2 mm.
SEEN_SCALE_MM = 9.11
