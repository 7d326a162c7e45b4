"""Several pools as one range of offsets. Only the driver's last step tells them apart."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from snugnet.memory import Plan, Pool, Request, plan
from snugnet.memory.cost import access_cycles

_Item = TypeVar("_Item", bound=Hashable)


@dataclass(frozen=True)
class Bank:
    """A pool's part of the range."""

    pool: Pool
    start: int
    used_bytes: int
    alignment: int
    moved_bytes: int
    """Read and written in a run, as modelled."""

    @property
    def stop(self) -> int:
        return self.start + self.used_bytes


@dataclass(frozen=True)
class Banked(Generic[_Item]):
    requests: Mapping[_Item, Request]
    offsets: Mapping[_Item, int]
    banks: tuple[Bank, ...]
    waiting_cycles: float
    """What the accesses take beyond their time in the fastest pool."""
    plan: Plan

    @property
    def used_bytes(self) -> int:
        return sum(bank.used_bytes for bank in self.banks)


def plan_banks(requests: Mapping[_Item, Request], pools: Sequence[Pool]) -> Banked[_Item]:
    """Raises `ShortfallError` if the pools are too small."""
    placed = plan(requests.values(), pools)

    banks: dict[str, Bank] = {}
    start = 0
    for pool in pools:
        figures = (
            figure(pool.name)
            for figure in (placed.used_bytes, placed.alignment, placed.moved_bytes)
        )
        banks[pool.name] = Bank(pool, start, *figures)
        start = banks[pool.name].stop

    offsets, waiting = {}, 0.0
    for item, request in requests.items():
        name, offset = placed.placements[request.name]
        offsets[item] = banks[name].start + offset
        if len(pools) > 1:
            best = min(access_cycles(request, pool, pools) for pool in pools)
            waiting += access_cycles(request, banks[name].pool, pools) - best
    return Banked(requests, offsets, tuple(banks.values()), waiting, placed)
