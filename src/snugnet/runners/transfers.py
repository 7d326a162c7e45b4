"""The copies of a call's arrays that go to a GPU and come back."""

import ctypes
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations

import numpy as np
from numpy.typing import NDArray

from snugnet.ir.expr import Var
from snugnet.ir.running.arguments import ArrayPointer
from snugnet.ir.types import IRError, Pointer
from snugnet.support.text import quoted


@dataclass(frozen=True, eq=False)
class Transfer:
    """One device buffer's bytes, never none. If it `is_written`, a run puts the new ones here."""

    content: NDArray[np.uint8]
    is_written: bool


class Transfers:
    """Arrays with one pointer share a buffer, so that a function can work in place."""

    def __init__(self, arrays: Mapping[Var, ArrayPointer]) -> None:
        _check_layouts(arrays)
        self._arrays = arrays
        self.by_address: dict[int, Transfer] = {}
        for address in {pointer.address for pointer in arrays.values()}:
            sharing = {var: x for var, x in arrays.items() if x.address == address}
            size = max((x.high - address for x in sharing.values() if x.array.size), default=0)
            content = np.zeros(max(size, 1), np.uint8)
            ctypes.memmove(content.ctypes.data, address, size)
            self.by_address[address] = Transfer(content, any(map(_is_written, sharing)))

    def write_back(self) -> None:
        """Only the elements of each array, and not the bytes between them."""
        for var, pointer in self._arrays.items():
            array, content = pointer.array, self.by_address[pointer.address].content
            if _is_written(var) and array.size:
                offset = array.ctypes.data - pointer.address
                array[...] = np.ndarray(array.shape, array.dtype, content, offset, array.strides)


def _is_written(var: Var) -> bool:
    return isinstance(var.type, Pointer) and not var.type.readonly


def _check_layouts(arrays: Mapping[Var, ArrayPointer]) -> None:
    for var, pointer in arrays.items():
        if pointer.low < pointer.address:
            raise IRError(
                f"the array for {quoted(var.name)} runs backward from its pointer, which a device "
                "buffer cannot. Pass a copy"
            )
    for (one, first), (other, second) in combinations(arrays.items(), 2):
        is_hazard = first.address != second.address and (_is_written(one) or _is_written(other))
        if is_hazard and np.shares_memory(first.array, second.array):
            raise IRError(
                f"the arrays for {quoted(one.name)} and {quoted(other.name)} overlap, but would be "
                "two buffers on the device. Pass a copy"
            )
