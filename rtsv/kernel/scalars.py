"""Scalar arithmetic that stays within 32 bits."""

from typing import Any

import numpy as np

from rtsv.kernel.decorators import inlined, intrinsic
from rtsv.kernel.records import Floats

INFINITY = float("inf")


@intrinsic
def to_float(count: int) -> Any:
    """Return `count`, a boolean or an integer below 2^31, as a float32."""


to_int: Any = np.int32  # `int` would give 64 bits, which microcontrollers convert in software


@inlined
def clip(value: float, lower: float, upper: float) -> float:
    return min(max(value, lower), upper)


@inlined
def ramp(value: float, start: float, end: float) -> float:
    """Return 0 at `start` and 1 at `end`, linear between them and constant beyond."""
    return min(max((value - start) / (end - start), 0.0), 1.0)


@inlined
def add_compensated(accumulator: Floats, decay: float, value: float) -> None:
    """Compute sum = decay * sum + value, where `accumulator` holds the sum and its rounding error (Kahan).

    A plain float32 stops increasing after some hours of hops.
    """
    decayed, increment = decay * accumulator[0], value + decay * accumulator[1]
    accumulator[0] = decayed + increment
    accumulator[1] = increment - (accumulator[0] - decayed)


@inlined
def power_to_db(power: float) -> Any:
    return 4.342944819 * np.log(power)
