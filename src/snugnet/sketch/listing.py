"""The lines that a sketch prints."""

import os
import reprlib
from collections.abc import Mapping, Sequence
from types import MappingProxyType

import numpy as np

from snugnet.graph.tensor import Tensor, describe_type
from snugnet.importers.model import ListedOperator
from snugnet.sketch.tensors import SketchTensor, describe
from snugnet.support.text import printable


def line(
    number: int | None,
    method: str,
    results: Sequence[Tensor],
    arguments: Sequence[object] = (),
    attributes: Mapping[str, object] = MappingProxyType({}),
) -> str:
    named = (f"{name}={_shown(value)}" for name, value in attributes.items())
    call = f"{method}({', '.join([*map(_shown, arguments), *named])})"
    if results:
        names, types = (", ".join(map(part, results)) for part in (lambda t: t.name, describe))
        call = f"{names} = {call}: {types}"
    return printable(f"{'' if number is None else number:>4}  {call}")


def model_line(operator: ListedOperator) -> str:
    types = ", ".join(describe_type(tensor.dtype, tensor.shape) for tensor in operator.outputs)
    return printable(f"{operator.origin.index:>4}    {operator.origin.name}: {types}")


def _shown(given: object) -> str:
    match given:
        case SketchTensor():
            return given.name
        case np.ndarray():
            return describe_type(given.dtype, given.shape)
        case np.generic():
            return str(given)
        case bytes() | bytearray():
            return f"{len(given):,} bytes"
        case str() | os.PathLike():
            return repr(os.fspath(given))
        case type():
            return given.__name__
        case slice(start=start, stop=stop, step=step):
            ends = (start, stop) if step is None else (start, stop, step)
            return ":".join("" if end is None else str(end) for end in ends)
        case tuple() | list() if len(given) <= reprlib.aRepr.maxlist:
            return f"[{', '.join(map(_shown, given))}]"
    return "..." if given is ... else reprlib.repr(given)
