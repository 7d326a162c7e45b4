"""What sketches are built for."""

from dataclasses import dataclass
from typing import Any

from snugnet.errors import InputError
from snugnet.graph.tensor import Tensor, describe_type
from snugnet.sketch import checks
from snugnet.sketch.operators import Status, Trial
from snugnet.sketch.tensors import Description
from snugnet.targets.registry import target_name


@dataclass(frozen=True)
class Context:
    """The target: "opencl", "cuda", or any CPU that `snugnet.compile` takes."""

    target: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "target", target_name(str(self.target)))

    def supports(self, operator: str, /, *arguments: Any, **attributes: Any) -> Status:
        """Check a call by its types, shapes and attributes alone. A tensor is any `Description`."""
        return Trial(_described, check_output).status(operator, *arguments, **attributes)


def check_output(x: object, into: object, name: object) -> None:
    source = _described(x)
    if into is None:
        check_name(name)
        return
    if name is not None:
        raise InputError("`into` has its name already. Leave out `name`.")

    destination = _described(into)
    if (source.shape, source.dtype) != (destination.shape, destination.dtype):
        raise InputError(f"{into} cannot hold {describe_type(source.dtype, source.shape)}.")


def check_name(name: object) -> None:
    if name is not None:
        checks.text("a name", name)


def _described(given: object) -> Tensor:
    if not isinstance(given, Description):
        raise InputError(f"a {type(given).__name__} is neither a tensor nor a Description.")
    return Tensor("", given.shape, given.dtype)
