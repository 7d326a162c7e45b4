"""What sketches are built for, and asking whether a call would succeed."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from snugnet.sketch import checks
from snugnet.sketch.builder import SketchBuilder, described, with_one_scale
from snugnet.sketch.methods import OPERATORS
from snugnet.sketch.record import Recording
from snugnet.sketch.tensors import describe
from snugnet.support.errors import InputError
from snugnet.support.text import suggestion
from snugnet.targets.registry import target_name


@dataclass(frozen=True)
class Status:
    """True if the call would succeed."""

    reason: str | None = None

    def __bool__(self) -> bool:
        return self.reason is None


@dataclass(frozen=True)
class Context:
    """The target: "opencl", "cuda", or any CPU that `snugnet.compile` takes."""

    target: str

    def __post_init__(self) -> None:
        object.__setattr__(self, "target", target_name(str(self.target)))

    def supports(self, operator: str, /, *arguments: Any, **attributes: Any) -> Status:
        """Check a call by its types, shapes and attributes alone. A tensor is any `Description`."""
        return dry_run(None, check_output, operator, arguments, attributes)


def dry_run(
    record: Recording | None,
    output: Callable[..., None],
    operator: str,
    arguments: Sequence[Any],
    attributes: Mapping[str, Any],
) -> Status:
    """Make a call on a builder that is then dropped. `output` checks a call of that method."""
    if not isinstance(operator, str) or operator not in (*OPERATORS, "output"):
        hint = suggestion(str(operator), sorted([*OPERATORS, "output"]))
        return Status(f"there is no operator {operator!r}. {hint}")
    g, function = SketchBuilder(operator, record), OPERATORS.get(operator)
    try:
        inspect.signature(partial(function, g) if function else output).bind(
            *arguments, **attributes
        )
    except TypeError as error:
        return Status(f"{error}.")
    try:
        (partial(g.apply, function) if function else output)(*arguments, **attributes)
    except InputError as error:
        return Status(str(error))
    return Status()


def check_output(x: object, into: object = None, *, name: object = None) -> None:
    source = with_one_scale(described(x))
    if into is None:
        check_name(name)
        return
    if name is not None:
        raise InputError("`into` has its name already. Leave out `name`.")

    destination = described(into)
    if source.shape != destination.shape or not source.is_coded_like(destination):
        raise InputError(f"{into} cannot hold {describe(source)}.")


def check_name(name: object) -> None:
    if name is not None:
        checks.text("a name", name)
