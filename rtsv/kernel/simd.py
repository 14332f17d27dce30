"""SIMD operations on a vector of `LANES` float32 values. Vectors also support `+`, `-`, `*` and `/`.

LLVM's loop vectoriser fails on short loops, on `exp` and `log`, and on arrays that might alias, which covers most of
the stages. With this type a kernel chooses the vector axis explicitly. LLVM maps it to the CPU's registers: sixteen
lanes are one AVX-512 register, two AVX2 registers, or four SSE or NEON registers.

A scalar operand is broadcast to all lanes.
"""

from typing import Any

from numpy.typing import NDArray

from rtsv.kernel.decorators import intrinsic

type Vector = Any


@intrinsic
def load(array: NDArray[Any], start: int) -> Vector:
    """Return the vector at flat index `start` of a contiguous float32, int32 or int8 `array`."""


@intrinsic
def store(array: NDArray[Any], start: int, values: Vector) -> None:
    """Write `values` at flat index `start` of a contiguous float32 `array`, or round values of 0 to 127 to int8."""


@intrinsic
def broadcast(value: float) -> Vector:
    """Return a vector with `value` in every lane."""


@intrinsic
def exp(x: Vector) -> Vector:
    """Return e^x. `x` is clipped to +-40, so that products of results are never denormal."""


@intrinsic
def log(x: Vector) -> Vector:
    """Return the natural logarithm of `x`, which must be positive and normal."""


@intrinsic
def sqrt(x: Vector) -> Vector:
    """Return the square root of `x`."""


@intrinsic
def maximum(a: Vector, b: Vector) -> Vector:
    """Return the lane-wise maximum of `a` and `b`."""


@intrinsic
def minimum(a: Vector, b: Vector) -> Vector:
    """Return the lane-wise minimum of `a` and `b`."""


@intrinsic
def reduce_sum(values: Vector) -> Any:
    """Return the sum of the lanes of `values`."""


@intrinsic
def reduce_max(values: Vector) -> Any:
    """Return the maximum over the lanes of `values`."""
