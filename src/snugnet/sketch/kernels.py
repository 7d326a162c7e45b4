"""The kernels of a GPU build, as a caller sees them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from snugnet.gpu.compilation import GpuCompilation


@dataclass(frozen=True)
class Argument:
    """A device buffer such as "arena" or "input_0", or with `offset` a place in one, in bytes."""

    buffer: str
    offset: int | None = None


@dataclass(frozen=True)
class Kernel:
    name: str
    operators: tuple[str, ...]
    source: str = field(repr=False)
    """Its own function. `save` writes it with those that it calls."""
    blocks: int
    threads: int
    """In each block. A device that allows fewer is given fewer."""
    arguments: tuple[Argument, ...]
    stores: Mapping[str, str]
    """The name of each tensor that it writes to memory, and why."""


def list_kernels(compilation: GpuCompilation) -> tuple[Kernel, ...]:
    code, kernels = compilation.code, []
    for kernel, launch, symbol in zip(
        compilation.kernels, code.program.launches, code.symbols, strict=True
    ):
        origins = sorted({node.origin for node in kernel.group.members}, key=lambda o: o.index)
        places = map(compilation.arena.place, kernel.arguments)
        arguments = (
            *(Argument(str(buffer)) for buffer in launch.buffers),
            *(Argument(str(place.buffer), place.offset) for place in places),
        )
        kernels.append(
            Kernel(
                symbol,
                tuple(origin.name for origin in origins),
                _definition(code.source, symbol),
                launch.blocks,
                launch.threads,
                arguments,
                {node.output.name: why for node, why in kernel.group.stored.items()},
            )
        )
    return tuple(kernels)


def _definition(source: str, symbol: str) -> str:
    found = re.search(rf"^\w[^\n]* {symbol}\(.*?^}}\n", source, re.MULTILINE | re.DOTALL)
    assert found is not None
    return found[0]
