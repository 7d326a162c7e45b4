"""Why an operator or a tensor of a model file does not become part of a graph."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from snugnet.errors import InputError
from snugnet.graph.tensor import Shape

LONGEST_WINDOW = 65_536

_LARGEST_BYTES = 2**28
_LARGEST_RANK = 8


class NotSupportedError(Exception):
    """The operator is sound, but snugnet cannot compile it."""


class MalformedError(Exception):
    """No converter writes this."""


def damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path}: the model is damaged: {cause}. Copy or export it again.")


def check_size(what: str, shape: Shape, dtype: np.dtype[Any]) -> None:
    if math.prod(shape) * dtype.itemsize > _LARGEST_BYTES or len(shape) > _LARGEST_RANK:
        limit = f"{_LARGEST_BYTES >> 20} MiB or {_LARGEST_RANK} axes"
        raise NotSupportedError(f"{what} has more than {limit}, which is not supported")
