"""Plan constants into their pools. Equal constants are stored once."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from snugnet.memory import ConstantPool, Request, ShortfallError
from snugnet.schedule.banks import Bank, plan_banks
from snugnet.schedule.layer_functions import Constant
from snugnet.schedule.memories import ONE_OF_EACH, Memories, smaller_by
from snugnet.support import limits
from snugnet.support.errors import DoesNotFitError
from snugnet.support.text import quoted

TAG_BYTES = 4
"""A caller's constant pool ends in a hash of its bytes, which exposes a stale or truncated copy."""


def plan_constants(
    reads: Mapping[Constant, int], memories: Memories = ONE_OF_EACH, code_bytes: int = 0
) -> tuple[dict[Constant, int], list[Bank]]:
    """`reads` has the bytes that a run reads of each constant. `code_bytes` may stay free."""
    pools = memories.constants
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
        starts, banks = _beside_code(requests, memories, code_bytes)
    except ShortfallError as error:
        raise DoesNotFitError(_shortfall(list(map(len, alike)), error, pools)) from None

    offsets = {constant: starts[data] for data, group in alike.items() for constant in group}
    return offsets, [replace(bank, pool=pool) for bank, pool in zip(banks, pools, strict=True)]


def _beside_code(
    requests: Mapping[bytes, Request], memories: Memories, code_bytes: int
) -> tuple[dict[bytes, int], list[Bank]]:
    shared, least_step = memories.code_pool, 1
    while True:
        pools = [
            smaller_by(pool, TAG_BYTES * (pool.owner == "caller") + code_bytes * (pool is shared))
            for pool in memories.constants
        ]
        try:
            return plan_banks(requests, pools)
        except ShortfallError as error:
            if not code_bytes:
                raise
            code_bytes = max(code_bytes - max(error.shortfall_bytes, least_step), 0)
            least_step *= 4


def _shortfall(sizes: Sequence[int], error: ShortfallError, pools: Sequence[ConstantPool]) -> str:
    listed = " and ".join(f"{quoted(pool.name)} of {pool.size_bytes:,}" for pool in pools)
    return (
        f"the constants take {sum(sizes):,} bytes, and need {error.shortfall_bytes:,} more than "
        f"the board's {listed}. The largest, of {max(sizes):,} bytes, must lie in one pool.\n"
        "Give a pool more room, or add a [[constants]] pool."
    )
