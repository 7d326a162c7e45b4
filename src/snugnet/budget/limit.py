"""What a build takes of flash, and how much it may."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from snugnet.schedule.memories import Memories


class Footprint(NamedTuple):
    constants: int
    code: int

    @property
    def total(self) -> int:
        return self.constants + self.code


@dataclass(frozen=True)
class FlashLimit:
    total: float = math.inf
    constants: float = math.inf
    code: float = math.inf
    """A board may keep the code apart from the constants, or in only one of their pools."""

    @staticmethod
    def of(flash: int | None, memories: Memories) -> "FlashLimit":
        pools = sum(_or_unlimited(pool.size_bytes) for pool in memories.constants)
        shared, own = memories.code_pool, memories.board and memories.board.code
        if shared is not None:
            total = min(_or_unlimited(flash), pools)
            return FlashLimit(total, code=_or_unlimited(shared.size_bytes))
        return FlashLimit(_or_unlimited(flash), pools, own if isinstance(own, int) else math.inf)

    def excess(self, size: Footprint) -> float:
        """Negative where there is room to spare."""
        return max(size.total - self.total, size.constants - self.constants, size.code - self.code)


NO_LIMIT = FlashLimit()


def _or_unlimited(size: int | None) -> float:
    return math.inf if size is None else size
