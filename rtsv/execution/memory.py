"""Allocators for the memory of the stages."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from rtsv.kernel.records import ALIGNMENT, aligned_zeros

Bytes = NDArray[np.uint8]
SizesByOwner = Mapping[str, int]  # the bytes of a block, by the stage or buffer that they are charged to

_BYTE = np.dtype(np.uint8)


class Allocator(Protocol):
    """Allocates all memory that kernels access, so that a simulated device can supply and count it.

    Blocks are aligned to `ALIGNMENT`.
    """

    def allocate_zeros(self, sizes: SizesByOwner) -> Bytes:
        """Return a writable block of zeros."""

    def allocate_constant(self, contents: Bytes, sizes: SizesByOwner) -> Bytes:
        """Return a block equal to `contents`, which the caller will not modify."""


class HeapAllocator:
    """Allocates on the heap. Constant blocks are shared by all the streams that use them."""

    def allocate_zeros(self, sizes: SizesByOwner) -> Bytes:
        return aligned_zeros(sum(sizes.values()), _BYTE)

    def allocate_constant(self, contents: Bytes, sizes: SizesByOwner) -> Bytes:
        if contents.ctypes.data % ALIGNMENT == 0:
            return contents
        block = self.allocate_zeros(sizes)
        block[:] = contents
        return block


HEAP = HeapAllocator()
