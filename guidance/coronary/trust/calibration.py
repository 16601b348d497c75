"""Numbers fitted on the project's own phantom alone, by `python -m benchmarks.calibration --fit`."""

import numpy as np

# Logistic weights: a constant, then identity.Signs.
IDENTITY = np.array([-14.272, 1.837, 7.659, 4.732, 8.786, 7.233, 3.15, 1.403, 1.565, 1.397])
# The medians of two of those signs for a tree that is right.
USUAL_EASE = 0.52
USUAL_SMOOTHNESS = 0.39
# The corridor's square, as weights of corridor.Causes.
TRACKING_CORRIDOR = np.array([0.122, 1.05, 6.32, 0.19, 3.52, 555.7, 0.55])
# The corridor's RMS at which a tree that is seen errs by about 2 mm.
SEEN_SCALE_MM = 5.50
