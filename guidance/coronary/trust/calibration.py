"""Numbers fitted on the project's own phantom alone, by `python -m benchmarks.calibration --fit`."""

import numpy as np

# Logistic weights: a constant, then identity.Signs.
IDENTITY = np.array([-14.806, 7.839, 3.114, 4.506, 1.712, 1.336, 3.583, 7.199, 8.799])
# The medians of the two eases for a tree that is right.
USUAL_EASES = np.array([0.365, 0.68])
# The corridor's square, as weights of corridor.Causes.
TRACKING_CORRIDOR = np.array([0.122, 0.955, 4.537, 0.13, 0.786, 221.438, 0.3])
# The corridor's RMS at which a tree that is seen errs by about 2 mm.
SEEN_SCALE_MM = 6.29
