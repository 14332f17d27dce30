"""The product of an int8 weight matrix and a vector of 7-bit inputs.

Inputs range from 0 to 127, so their signed and unsigned encodings agree, and x86's pairwise sums cannot saturate.
The result is exact, and therefore identical on every CPU.
"""

import numpy as np
from numpy.typing import NDArray

from rtsv.kernel.decorators import intrinsic

MAX_INT8_INPUT = 127.0


@intrinsic
def matvec_int8(weights: NDArray[np.int8], inputs: NDArray[np.int8], out: NDArray[np.int32]) -> None:
    """Compute `out = weights @ inputs` on contiguous arrays.

    `weights` starts with a matrix of `out.size` rows, a multiple of 4, and `inputs.size` columns, a multiple of 32.
    """
