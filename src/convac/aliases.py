"""Names for the kinds of array that several packages pass around."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
Inputs = NDArray[np.float32]
"""Samples as a network reads them, with NaN for a missing value."""
