"""A chip's memories, whether a file or a caller describes them."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from snugnet.memory import ConstantPool, Pool, WorkspacePool
from snugnet.support.errors import InputError
from snugnet.support.text import quoted

LARGEST_ALIGNMENT = 65536


@dataclass(frozen=True)
class Board:
    """The pools of each kind, most preferred first."""

    target: str | None
    workspace: tuple[WorkspacePool, ...]
    constants: tuple[ConstantPool, ...]
    stack: str | int | None = None
    """The name of the pool that the stack shares, or the size of a place of its own."""
    code: str | int | None = None
    """The same for the code."""
    cache_line: int = 1
    flash_cache: int | None = None
    """The bytes of the cache that constants come through, if the target's figure does not hold."""
    flash_cycles_per_byte: float | None = None
    """What a miss of that cache costs, likewise."""
    clock_frequency_hz: float | None = None
    """The core's, for times in reports."""
    without_dma: tuple[str, ...] = ()
    """The pools that may hold no input or output."""
    needing_fragment: tuple[str, ...] = ()
    """The pools whose sections must not link without a rule."""
    places: Mapping[str, str] = field(default_factory=dict, compare=False, repr=False)
    """The file and line that first name each target. Only later passes know which names exist."""

    @property
    def pools(self) -> tuple[Pool, ...]:
        return self.workspace + self.constants

    def error_at(self, target: str, message: str) -> InputError:
        place = self.places.get(target)
        return InputError(message if place is None else f"{place}: {message}")


def pool_faults(pool: Pool, earlier: Collection[Pool]) -> Iterator[tuple[str, str]]:
    """What keeps a pool from being one of a chip's: the key at fault, and the message."""
    if any(other.name.casefold() == pool.name.casefold() for other in earlier):
        yield "name", f"two pools are named {quoted(pool.name)}. Rename one."

    most = min(pool.size_bytes or LARGEST_ALIGNMENT, LARGEST_ALIGNMENT)
    if pool.alignment > most:
        cause = f"pool {quoted(pool.name)} has alignment {pool.alignment:,}."
        yield "alignment", f"{cause} Give a power of two up to {most:,}."

    if (section := pool.section) is None:
        return
    if not re.fullmatch(r"[A-Za-z_.][A-Za-z0-9_.]*", section):
        yield "section", f"the section {section!r} is no name for a linker. Give one like .dtcm."
    if any(other.section == section for other in earlier):
        yield "section", f"two pools are in the section {quoted(section)}. Give each its own."
