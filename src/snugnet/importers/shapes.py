"""Match the shapes that `--shape` gives to a model's inputs."""

from collections.abc import Mapping, Sequence

from snugnet.graph.tensor import Shape
from snugnet.support.errors import InputError
from snugnet.support.text import brief, quoted

GivenShapes = Mapping[str, Shape] | Mapping[int, Shape]


def by_input_number(
    shapes: GivenShapes, names: Sequence[str], aliases: Sequence[str] = ()
) -> dict[int, Shape]:
    """An input may be given by its name, its alias or its number.

    A key that is an integer is a position, and the caller checks that there is such an input.
    """
    numbers = list(map(str, range(len(names))))
    known = {key: at for keys in (numbers, aliases, names) for at, key in enumerate(keys)}
    found: dict[int, Shape] = {}
    for key, shape in shapes.items():
        if isinstance(key, int):
            found |= {key: shape} if key < len(names) else {}
            continue
        if key not in known:
            listed = ", ".join(map(brief, names)) or "none"
            raise InputError(f"--shape names {quoted(key)}, but the model's inputs are {listed}.")
        if found.setdefault(known[key], shape) != shape:
            raise InputError(f"--shape gives {brief(names[known[key]])} two shapes. Keep one.")
    return found
