"""IR values as ctypes passes them."""

import ctypes
from typing import Any

import numpy as np

from snugnet.ir.types import FLOAT16, DType, Type


def c_type(type: Type) -> Any:
    if not isinstance(type, DType):
        return ctypes.c_void_p
    return np.ctypeslib.as_ctypes_type(np.dtype("uint16" if type == FLOAT16 else str(type)))


def c_value(value: int | float, type: Type) -> Any:
    """A number or an address. C takes a float16 as its bits."""
    return c_type(type)(int(np.float16(value).view(np.uint16)) if type == FLOAT16 else value)
