"""Numbers fitted on the project's own phantom alone, by `python -m benchmarks.calibration --fit`."""

import numpy as np

# Logistic weights: a constant, then identity.Signs.
IDENTITY = np.array([-19.753, 8.159, 3.364, 4.91, 2.061, 1.644, 1.242, 3.74, 7.838, 8.425])
# For a tree that is right, the medians of the signs that a roadmap is excused.
USUAL = np.array([0.361, 0.685, 3.722, 0.944])
# The corridor's square, as weights of corridor.Causes.
TRACKING_CORRIDOR = np.array([0.122, 1.176, 5.785, 0.153, 3.227, 430.422, 0.3])
# The corridor's RMS at which a tree that is seen errs by about 2 mm.
SEEN_SCALE_MM = 8.70
