"""Match the shapes that `--shape` gives to a model's inputs."""

from collections.abc import Mapping, Sequence

from snugnet.graph.tensor import Shape
from snugnet.support.errors import InputError
from snugnet.support.text import brief, counted, quoted

GivenShapes = Mapping[str, Shape] | Sequence[Shape]
"""For some inputs by name, or for all of them in order."""


def by_input_number(
    shapes: GivenShapes, names: Sequence[str], aliases: Sequence[str] = ()
) -> dict[int, Shape]:
    """An input may be given by its name, its alias or its number."""
    listed = ", ".join(map(brief, names)) or "none"
    if isinstance(shapes, Sequence):
        if len(shapes) != len(names):
            given = counted(len(shapes), "tensor")
            raise InputError(f"it is given {given}, but the model's inputs are {listed}.")
        return dict(enumerate(shapes))

    numbers = list(map(str, range(len(names))))
    known = {key: at for keys in (numbers, aliases, names) for at, key in enumerate(keys)}
    found: dict[int, Shape] = {}
    for key, shape in shapes.items():
        if key not in known:
            raise InputError(f"--shape names {quoted(key)}, but the model's inputs are {listed}.")
        if found.setdefault(known[key], shape) != shape:
            raise InputError(f"--shape gives {brief(names[known[key]])} two shapes. Keep one.")
    return found
