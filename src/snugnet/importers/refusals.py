"""Why an operator or a tensor of a model file does not become part of a graph."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from snugnet import limits
from snugnet.errors import InputError
from snugnet.graph.tensor import Shape, describe_type
from snugnet.text import brief


class NotSupportedError(Exception):
    """The operator is sound, but snugnet cannot compile it."""


class MalformedError(Exception):
    """No converter writes this."""


def damaged(path: Path, cause: str) -> InputError:
    return InputError(f"{path}: the model is damaged: {cause}. Copy or export it again.")


def check_size(what: str, shape: Shape, dtype: np.dtype[Any]) -> None:
    if len(shape) > limits.RANK.most:
        raise NotSupportedError(f"{what} has more than {limits.RANK}, which is the limit")

    # Even where an axis is empty, the others decide how many positions there are to go through.
    if math.prod(filter(None, shape)) * dtype.itemsize > limits.TENSOR_BYTES.most:
        raise NotSupportedError(f"{what} has more than {limits.TENSOR_BYTES}, which is the limit")


def check_tabulated(shape: Shape) -> None:
    """For an operator that lists where each position of each axis comes from."""
    if max(shape, default=0) > limits.TABULATED_AXIS.most:
        raise NotSupportedError(
            f"an axis has more than {limits.TABULATED_AXIS}, which is the limit for this operator"
        )


def varying_shape(name: str, *forms: tuple[np.dtype[Any], Shape]) -> NotSupportedError:
    """For a value that differs between the arms of a branch, or the trips of a loop."""
    return NotSupportedError(
        f"{brief(name)} is {' or '.join(describe_type(*form) for form in forms)}; every value of "
        "a branch or a loop needs one fixed shape, so fix the batch size and preallocate what grows"
    )
