"""The memories that buffers are placed in."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, fields
from numbers import Integral, Real
from typing import Any, Literal, Self

from snugnet.memory.request import LARGEST_NUMBER
from snugnet.support.arguments import expect
from snugnet.support.defaults import none_is_default
from snugnet.support.errors import InputError
from snugnet.support.text import quoted


@none_is_default
@dataclass(frozen=True, kw_only=True)
class PoolProperties:
    """What is known about a memory, as a bundle that several pools can share.

    Attributes:
        size_bytes: A hard limit, or `None` for no limit.
        alignment: Every buffer in the pool starts at a multiple of it.
        burst_bytes: The bytes that one transfer moves: a number, or one for each target.
        owner: Whether generated code defines the storage, or its caller passes it in.
    """

    size_bytes: int | None = None
    alignment: int = 1
    clock_frequency_hz: float | None = None
    read_bandwidth_bytes_per_cycle: float | None = None
    write_bandwidth_bytes_per_cycle: float | None = None
    read_latency_cycles: float = 0
    write_latency_cycles: float = 0
    burst_bytes: int | Mapping[str, int] | None = None
    owner: Literal["generated", "caller"] = "generated"

    def __post_init__(self) -> None:
        for item in fields(PoolProperties):
            object.__setattr__(self, item.name, _plain(getattr(self, item.name)))

        if self.size_bytes is not None:
            self._check_number("size_bytes", self.size_bytes, whole=True, may_be_zero=True)
        self._check_number("alignment", self.alignment, whole=True)
        if self.alignment.bit_count() != 1:
            self._refuse("alignment", self.alignment, "a power of two, such as 4 or 16")
        if not isinstance(self.owner, str) or self.owner not in ("generated", "caller"):
            self._refuse("owner", self.owner, '"generated" or "caller"')
        self._check_speed()

    def burst_for(self, target: str | None) -> int | None:
        if isinstance(self.burst_bytes, Mapping):
            return None if target is None else self.burst_bytes.get(target)
        return self.burst_bytes

    def _check_speed(self) -> None:
        for name in ("read_latency_cycles", "write_latency_cycles"):
            self._check_number(name, getattr(self, name), may_be_zero=True)

        for name in (
            "clock_frequency_hz",
            "read_bandwidth_bytes_per_cycle",
            "write_bandwidth_bytes_per_cycle",
        ):
            if getattr(self, name) is not None:
                self._check_number(name, getattr(self, name))

        bursts = self.burst_bytes
        for burst in bursts.values() if isinstance(bursts, Mapping) else [bursts]:
            if burst is not None:
                self._check_number("burst_bytes", burst, whole=True)

    def _check_number(
        self, name: str, value: object, *, whole: bool = False, may_be_zero: bool = False
    ) -> None:
        wanted = "a whole number" if whole else "a number"
        if isinstance(value, bool) or not isinstance(value, int if whole else (int, float)):
            self._refuse(name, value, wanted)
        elif value > LARGEST_NUMBER:
            self._refuse(name, value, f"{wanted} up to 2**60")
        elif value < 0 or math.isnan(value) or (value == 0 and not may_be_zero):
            self._refuse(name, value, f"{wanted} {'from 0 up' if may_be_zero else 'above 0'}")

    def _refuse(self, name: str, value: object, wanted: str) -> None:
        subject = f"pool {quoted(self.name)}" if isinstance(self, Pool) else "a pool"
        raise InputError(f"{subject} has {name} {value!r}. Give {wanted}.")


class _BurstTable(dict[str, int]):
    """A private copy of the caller's table, which lets a pool be hashed."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


def _plain(value: object) -> object:
    """NumPy's numbers become Python's."""
    if isinstance(value, Mapping):
        return _BurstTable({target: _plain(burst) for target, burst in value.items()})
    if isinstance(value, int | float) or not isinstance(value, Real):
        return value
    return int(value) if isinstance(value, Integral) else float(value)


@none_is_default
@dataclass(frozen=True)
class Pool(PoolProperties):
    """One contiguous memory. Equality covers everything but `targets`.

    Attributes:
        targets: The processors that can reach the pool. If none is named, all can.
        section: The linker section that holds the pool.
    """

    name: str
    _: KW_ONLY
    targets: Sequence[str] = field(default=(), compare=False)
    section: str | None = None

    def __post_init__(self) -> None:
        if not expect.text("a pool's name", self.name):
            raise InputError("a pool has an empty name. Give it one.")
        if isinstance(self.targets, str):
            self._refuse("targets", self.targets, "a list of names")
        if not isinstance(self.section, str | None):
            self._refuse("section", self.section, "its name")
        targets = expect.each(f"the targets of pool {quoted(self.name)}", self.targets, str, "text")
        object.__setattr__(self, "targets", targets)
        super().__post_init__()

    @classmethod
    def with_properties(cls, name: str, properties: PoolProperties, **changes: Any) -> Self:
        """A pool that has the properties of a bundle, or of another pool, but for `changes`."""
        expect.instance("the properties", properties, PoolProperties, "a PoolProperties or a pool")
        shared = {item.name: getattr(properties, item.name) for item in fields(PoolProperties)}
        return cls(name, **(shared | changes))

    def serves(self, target: str | None) -> bool:
        return target is None or not self.targets or target in self.targets


@none_is_default
@dataclass(frozen=True)
class WorkspacePool(Pool):
    """Memory that its targets read and write."""


@dataclass(frozen=True, slots=True)
class ConstantEntry:
    """A constant at its place in a pool."""

    name: str
    offset: int
    data: bytes = field(repr=False)


@none_is_default
@dataclass(frozen=True)
class ConstantPool(Pool):
    """Memory that its targets only read. The pools of a plan have their `entries` filled in."""

    _: KW_ONLY
    entries: Sequence[ConstantEntry] = ()

    def __post_init__(self) -> None:
        entries = expect.each("the entries", self.entries, ConstantEntry, "a ConstantEntry")
        object.__setattr__(self, "entries", entries)
        super().__post_init__()

    def image(self) -> bytes:
        """Every entry at its offset, with zeros between them."""
        ends = (entry.offset + len(entry.data) for entry in self.entries)
        image = bytearray(max(ends, default=0))
        for entry in self.entries:
            image[entry.offset : entry.offset + len(entry.data)] = entry.data
        return bytes(image)
