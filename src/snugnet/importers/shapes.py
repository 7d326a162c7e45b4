"""Match the shapes that `--shape` gives to a model's inputs."""

from collections.abc import Mapping, Sequence

from snugnet.errors import InputError
from snugnet.graph.tensor import Shape
from snugnet.text import brief, quoted


def by_input_name(shapes: Mapping[str, Shape], names: Sequence[str]) -> dict[str, Shape]:
    """An input may also be given by its number."""
    known = {str(number): name for number, name in enumerate(names)} | {n: n for n in names}
    for key in shapes:
        if key not in known:
            listed = ", ".join(map(brief, names)) or "none"
            raise InputError(f"--shape names {quoted(key)}, but the model's inputs are {listed}.")
    return {known[key]: shape for key, shape in shapes.items()}
