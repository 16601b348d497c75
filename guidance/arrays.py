"""Names for the array types that appear in signatures."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

# NumPy and OpenCV lose track of precision in most operations, so these two tell the reader and not the checker.
Floats = NDArray[Any]
Ints = NDArray[Any]
Mask = NDArray[np.bool_]
Pixels = NDArray[Any]  # (rows, columns)
