"""Numbers fitted on the project's own phantom alone, by `python -m benchmarks.calibration --fit`."""

import numpy as np

# Logistic weights: a constant, then identity.Signs.
IDENTITY = np.array([-14.272, 1.837, 7.659, 4.732, 8.786, 7.233, 3.15, 1.403, 1.565, 1.397])
# The medians of two of those signs for a tree that is right.
USUAL_EASE = 0.52
USUAL_SMOOTHNESS = 0.39
# The corridor's square, as weights of corridor.Causes; and without contrast, the corridor over the deviation.
TRACKING_CORRIDOR = np.array([0.122, 1.5, 3.8, 0.1, 7.0, 150.0, 2.0])
COASTING_CORRIDOR = 1.50
# The chance of an RMS error under 2 mm: logistic in a constant, the log of the corridor's RMS, and being hidden.
WITHIN_2MM = np.array([4.5, -1.96, -0.8])
