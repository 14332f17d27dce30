"""The format of the dispatch table, through which the driver calls the kernels.

Each stage has one row: the kernel's address, the index of the hop's `kind` word, whether the stage also runs on
control hops, and the addresses of the arguments that follow the hop. Kernels are therefore compiled and cached
separately, and any consecutive rows can run as a bus worker.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from rtsv.kernel.records import Floats

KERNEL_ADDRESS, KIND_WORD, RUNS_ON_CONTROL, FIRST_ARGUMENT = range(4)
MAX_ARGUMENTS = 6
COLUMN_COUNT = FIRST_ARGUMENT + MAX_ARGUMENTS

type Table = NDArray[np.int64]
# Runs a table over hops, given as rows of 32-bit words. Both must be C-contiguous, which it does not check.
type Driver = Callable[[Table, Floats], None]
