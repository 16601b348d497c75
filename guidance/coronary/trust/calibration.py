"""Numbers fitted on the project's own phantom alone, by `python -m benchmarks.calibration --fit`."""

import numpy as np

# Logistic weights: a constant, then identity.Signs.
IDENTITY = np.array([-14.272, 1.837, 7.659, 4.732, 8.786, 7.233, 3.15, 1.403, 1.565, 1.397])
# The medians of two of those signs for a tree that is right.
USUAL_EASE = 0.52
USUAL_SMOOTHNESS = 0.39
# The corridor's square, as weights of corridor.Causes; and without contrast, the corridor over the deviation.
TRACKING_CORRIDOR = np.array([0.122, 2.317, 14.756, 0.491, 3.684, 504.69, 0.25])
COASTING_CORRIDOR = 1.50
# The chance of an RMS error under 2 mm: logistic in the log of the corridor's RMS.
TRACKING_LAW = np.array([3.839, -1.659])
COASTING_LAW = np.array([7.548, -4.833])
HIDDEN_LAW = np.array([4.331, -2.4])
