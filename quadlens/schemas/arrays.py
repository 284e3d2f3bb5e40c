"""Names for the array types that pass between packages."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
Ints = NDArray[np.integer[Any]]
Bytes = NDArray[np.uint8]
Json = dict[str, Any]
Metric = Literal["cosine", "l2"]
