"""Names for the kinds of array that several packages pass around."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Inputs = NDArray[np.float32]
"""Samples as a network reads them, with NaN for a missing value."""
