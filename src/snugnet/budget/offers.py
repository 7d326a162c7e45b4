"""Every way to compute a layer, with the cycles and the flash that each takes."""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from snugnet.codegen.c.code_bound import CodeSizer
from snugnet.graph.graph import Node
from snugnet.kernels.kernel import RowKernel
from snugnet.ops.linear.convolution import Convolution, FlashPrice
from snugnet.schedule.layer_functions import KernelWriter, LoweredKernel
from snugnet.schedule.other_kernels import LayerCalls
from snugnet.targets.target import Target

_DEARER_FLASH = (8, 1e9)
"""Factors on the price at which kernels trade cycles for bytes. The last gives the fewest bytes."""
_ARGUMENT_BYTES = 6


class FlashPiece(NamedTuple):
    """A constant or a function. Layers that have an equal one share it."""

    name: bytes | str
    is_code: bool


@dataclass(frozen=True, eq=False)
class KernelOffer:
    kernel: RowKernel
    cycles: float
    pieces: Mapping[FlashPiece, int]
    call_bytes: int
    """In the driver."""


class Offers:
    def __init__(self, target: Target) -> None:
        self._target, self._sizer = target, CodeSizer(target)
        self.writer = KernelWriter()

    def present(self, calls: LayerCalls) -> KernelOffer:
        return self._offer(calls, calls.layer.kernel, calls.lowered)

    def all_for(self, calls: LayerCalls, spare_ram: float) -> list[KernelOffer]:
        """The present kernel comes first. Another may take `spare_ram` more of scratch."""
        offers, rows = [self.present(calls)], max(step.count for step in calls.steps)
        for kernel in self._kernels(calls.layer.node):
            if kernel.scratch_bytes(rows) <= calls.layer.kernel.scratch_bytes(rows) + spare_ram:
                kernel = replace(kernel, saves_flash=True)
                offer = self._offer(calls, kernel, calls.lower(kernel, self.writer))
                if all(offer.pieces != other.pieces for other in offers):
                    offers.append(offer)
        return offers

    def _kernels(self, node: Node) -> Iterator[RowKernel]:
        target, operator = self._target, node.operator
        kernels = list(target.kernels.every_kernel_for(node))
        if isinstance(operator, Convolution):
            for factor in _DEARER_FLASH:
                price = FlashPrice(*(factor * each for each in operator.price))
                dearer = replace(node, operator=replace(operator, price=price))
                kernels += target.kernels.kernels_for(dearer)[:-1]
                kernels += _with_narrow_weights(dearer, target)
        return (target.share(kernel, node) for kernel in kernels)

    def _offer(self, calls: LayerCalls, kernel: RowKernel, lowered: LoweredKernel) -> KernelOffer:
        code = self._sizer.parts(lowered.function)
        pieces = {FlashPiece(name, is_code=True): size for name, size in code.items()}
        for constant in lowered.constants:
            name = hashlib.sha256(constant.data.tobytes()).digest()
            pieces[FlashPiece(name, is_code=False)] = constant.data.nbytes
        call_bytes = _ARGUMENT_BYTES * len(lowered.arguments)
        return KernelOffer(kernel, calls.cycles(kernel), pieces, call_bytes)


def _with_narrow_weights(node: Node, target: Target) -> list[RowKernel]:
    """Weights that take only a few values, as clustered ones do, lose nothing as codes."""
    assert isinstance(node.operator, Convolution)
    operator = replace(node.operator, has_packed_weights=True)
    packed = replace(node, operator=operator)
    gains = not node.operator.has_packed_weights and operator.filter(packed).is_narrow
    return target.kernels.kernels_for(packed)[:-1] if gains else []
