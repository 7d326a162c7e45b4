"""The calls around each layer's kernel, with which a layer is timed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from snugnet.ir import Builder
from snugnet.ir.function import Function
from snugnet.ir.types import INT32
from snugnet.schedule.steps import Layer


class LayerHooks:
    """A layer's number is its place in `layers`. Any other layer has no hooks."""

    def __init__(self, prefix: str = "", layers: Sequence[Layer] = ()) -> None:
        self.numbers = {layer: number for number, layer in enumerate(layers)}
        self._begin, self._end = (_declared(f"{prefix}_layer_{side}") for side in ("begin", "end"))

    @contextmanager
    def around(self, b: Builder, layer: Layer) -> Iterator[None]:
        if layer not in self.numbers:
            yield
            return
        b.call(self._begin, self.numbers[layer])
        yield
        b.call(self._end, self.numbers[layer])


def _declared(name: str) -> Function:
    b = Builder()
    with b.function(name, source=""):
        b.parameter("layer", INT32)
    return b.result


NO_HOOKS = LayerHooks()
