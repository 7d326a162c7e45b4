"""Plan constants into their pools. Equal ones are stored once."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from snugnet import limits
from snugnet.errors import DoesNotFitError
from snugnet.lowering.kernels import Constant
from snugnet.lowering.memories import CONSTANTS
from snugnet.memory import ConstantPool, Request, ShortfallError
from snugnet.schedule.banks import Bank, plan_banks
from snugnet.text import quoted


@dataclass(frozen=True)
class PlacedConstants:
    offsets: Mapping[Constant, int]
    banks: Sequence[Bank]
    images: Sequence[bytes]


def plan_constants(
    reads: Mapping[Constant, int], pools: Sequence[ConstantPool] = (CONSTANTS,)
) -> PlacedConstants:
    """`reads` tells how many bytes a run reads of each."""
    size = sum(constant.data.nbytes for constant in reads)
    limits.POOL_BYTES.check(size, "the model's constants would take")

    alike: dict[bytes, list[Constant]] = {}
    for constant in reads:
        little_endian = constant.data.astype(constant.data.dtype.newbyteorder("<"), copy=False)
        alike.setdefault(little_endian.tobytes(), []).append(constant)

    requests = {
        data: Request(
            str(number),
            len(data),
            data=data,
            alignment=max(constant.alignment for constant in group),
            reads=sum(reads[constant] for constant in group),
        )
        for number, (data, group) in enumerate(alike.items())
    }
    try:
        placed = plan_banks(requests, pools)
    except ShortfallError as error:
        raise DoesNotFitError(_shortfall(list(map(len, alike)), error, pools)) from None

    offsets = {
        constant: placed.offsets[data] for data, group in alike.items() for constant in group
    }
    return PlacedConstants(offsets, placed.banks, [placed.plan.image(pool.name) for pool in pools])


def _shortfall(sizes: Sequence[int], error: ShortfallError, pools: Sequence[ConstantPool]) -> str:
    listed = " and ".join(f"{quoted(pool.name)} of {pool.size_bytes:,}" for pool in pools)
    return (
        f"the constants take {sum(sizes):,} bytes, and need {error.shortfall_bytes:,} more than "
        f"the board's {listed}. The largest, of {max(sizes):,} bytes, must lie in one pool.\n"
        "Add a [[constants]] pool, export the model with int8 weights, or use --optimize speed, "
        "whose tables are the smallest."
    )
