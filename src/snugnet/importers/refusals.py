"""Why an operator or a tensor of a model file does not become part of a graph."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from snugnet.graph.shapes import MisfitError
from snugnet.graph.tensor import Shape, describe_type
from snugnet.support import limits
from snugnet.support.errors import InputError, UnsupportedError
from snugnet.support.model_files import ModelFile
from snugnet.support.text import brief


class NotSupportedError(Exception):
    """The operator is sound, but snugnet cannot compile it."""


class MalformedError(MisfitError):
    """An operator's tensors and options do not fit each other, as snugnet reads them.

    That does not prove the file damaged. Exporters bend the standards, their runtimes forgive it,
    and the cause may be the size that a free axis was given.
    """


class DamageError(MalformedError):
    """The file lacks what it refers to, or gives one tensor two values. No runtime can run it."""


def damaged(path: ModelFile, cause: str) -> InputError:
    return InputError(f"{path}: the model is damaged: {cause}. Copy or export it again.")


@contextmanager
def refusing_file(path: ModelFile) -> Iterator[None]:
    """Turn a fault that is not one operator's into a message for the user."""
    try:
        with limits.of_file(path):
            yield
    except DamageError as error:
        raise damaged(path, str(error)) from None
    except (MisfitError, NotSupportedError) as error:
        raise UnsupportedError(f"{path}: {error}.") from None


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
