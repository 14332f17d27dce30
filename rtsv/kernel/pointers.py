"""Array views of the pointers that kernels receive."""

from typing import Any

from rtsv.kernel.decorators import intrinsic


@intrinsic
def as_array(pointer: Any, count: int) -> Any:
    """Return the `count` elements at `pointer` as an array. `numba.carray` does the same, but needs Numba's runtime.

    `templates` and `trials` are passed as pointers, so that one compiled kernel serves any number of speakers.
    """
