"""A whole compiled model in the IR, ready to print."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from snugnet.graph.tensor import Tensor
from snugnet.ir import Buffer
from snugnet.ir.function import Function
from snugnet.memory import Pool
from snugnet.targets.c.identifiers import Namespace
from snugnet.targets.target import Target


@dataclass(frozen=True)
class PoolArray:
    """A pool's storage. A constant pool has an `image` of its bytes."""

    buffer: Buffer
    alignment: int
    image: bytes | None = field(default=None, repr=False)
    pool: Pool | None = None
    """What the board says of it."""
    moved_bytes: int = 0

    @property
    def is_callers(self) -> bool:
        return self.pool is not None and self.pool.owner == "caller"

    @property
    def section(self) -> str | None:
        return None if self.pool is None else self.pool.section

    @property
    def name(self) -> str:
        return self.buffer.name

    @property
    def used_bytes(self) -> int:
        return self.buffer.count


@dataclass(frozen=True)
class PushedRows:
    """How a streamed input arrives."""

    rows: int
    row_bytes: int
    is_planar: bool
    """The input is channels first, and a row holds that row of each channel in turn."""


@dataclass(frozen=True)
class Program:
    pools: tuple[PoolArray, ...]
    run: Function
    accessors: tuple[Function, ...]
    """The other public functions."""
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    pushed: PushedRows | None = None
    keeps_inputs: bool = False
    layer_names: tuple[str, ...] = ()
    """Of the layers that the driver announces to `layer_begin` and `layer_end`."""
    has_self_test: bool = False

    @property
    def hooked_layers(self) -> int:
        return len(self.layer_names)

    @property
    def callers_pools(self) -> dict[str, PoolArray]:
        """By the name of their member in the struct that every function then takes."""
        names = Namespace()
        return {names.claim(pool.name): pool for pool in self.pools if pool.is_callers}

    @property
    def ram_bytes(self) -> int:
        return sum(pool.used_bytes for pool in self.pools if pool.image is None)

    @property
    def constant_bytes(self) -> int:
        return sum(pool.used_bytes for pool in self.pools if pool.image is not None)


@dataclass(frozen=True)
class CompiledCode:
    name: str
    target: Target
    program: Program
    files: Mapping[str, str] = field(repr=False)
    """The text of each C file, by name."""
