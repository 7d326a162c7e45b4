"""Plan constants into their pool. Equal ones are stored once."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from snugnet.lowering.kernels import Constant
from snugnet.memory import ConstantPool, Request, plan

CONSTANTS = ConstantPool("constants")


@dataclass(frozen=True)
class PlacedConstants:
    offsets: Mapping[Constant, int]
    image: bytes
    alignment: int


def plan_constants(constants: Iterable[Constant]) -> PlacedConstants:
    alike: dict[bytes, list[Constant]] = {}
    for constant in constants:
        little_endian = constant.data.astype(constant.data.dtype.newbyteorder("<"), copy=False)
        alike.setdefault(little_endian.tobytes(), []).append(constant)

    requests = [
        Request(str(number), len(data), data=data, alignment=max(c.alignment for c in group))
        for number, (data, group) in enumerate(alike.items())
    ]
    placed = plan(requests, [CONSTANTS])
    offsets = {
        constant: placed.placements[request.name].offset
        for request, group in zip(requests, alike.values(), strict=True)
        for constant in group
    }
    alignment = max((request.alignment for request in requests), default=1)
    return PlacedConstants(offsets, placed.image(CONSTANTS.name), alignment)
