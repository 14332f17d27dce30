"""Decorators that mark functions for `rtsv.compiler`. They compile nothing.

In a kernel every float literal and constant is a float32, since microcontrollers emulate float64 in software. Numba
promotes a float32 that is combined with an integer to float64, so kernels write `1.0` and `to_float(count)`.
"""

import functools
from collections.abc import Callable
from typing import Any, NoReturn, cast


class InlinedFunction:
    """A function that kernels may call. A call from Python runs `py_func` uncompiled."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.py_func = function

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.py_func(*arguments, **keywords)


def inlined[Function: Callable[..., Any]](function: Function) -> Function:
    """Mark `function` to be compiled into each kernel that calls it."""
    return cast(Function, InlinedFunction(function))


def intrinsic(declaration: Callable[..., Any]) -> Any:
    """Mark `declaration`, which has no body, as an operation that the compiler implements."""

    @functools.wraps(declaration)
    def reject_call(*_: Any) -> NoReturn:
        raise TypeError(f"{declaration.__name__} is an intrinsic, which only a compiled kernel can call")

    return reject_call
