"""Validation of the arrays that are read from files, since kernels do not check bounds."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from rtsv.errors import RtsvError
from rtsv.kernel.records import Arrays


def get_validated_array(
    arrays: Arrays, name: str, *shape: int, dtype: type = np.float32, min_value: float = -1e12
) -> NDArray[Any]:
    """Return `arrays[name]`. Raise RtsvError unless it has `shape` and `dtype`, and values within range."""
    array = arrays.get(name)
    if array is None or array.shape != shape or array.dtype != dtype:
        raise RtsvError(
            f"the data does not fit the model's recipe: {name} should be {np.dtype(dtype)} of shape {shape}"
        )
    if array.size and not (array.min() >= min_value and array.max() <= 1e12):
        raise RtsvError(f"the data is damaged: {name} holds values out of range")
    return array


def get_validated_rows(arrays: Arrays, name: str, max_rows: int, *shape: int) -> NDArray[Any]:
    """Return the validated float32 `arrays[name]`, which may have up to `max_rows` rows, each of `shape`."""
    return get_validated_array(
        arrays, name, min(len(arrays[name]), max_rows) if np.ndim(arrays.get(name, 0)) else 0, *shape
    )
