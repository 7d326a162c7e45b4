"""A whole compiled model in the IR, ready to print."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Generic, TypeVar

from snugnet.codegen.c.identifiers import Namespace
from snugnet.codegen.cycles import ModelledCycles
from snugnet.codegen.names import NamedNumber
from snugnet.codegen.provenance import Provenance
from snugnet.codegen.self_test import SelfTest
from snugnet.graph.graph import Origin
from snugnet.graph.tensor import Tensor
from snugnet.ir import Buffer
from snugnet.ir.expr import Var
from snugnet.ir.function import Function
from snugnet.ir.types import INT32
from snugnet.memory import Pool
from snugnet.sliding.signal import Signal
from snugnet.targets.target import Target

MORE = NamedNumber(INT32, "more", -1, heading="")
"""What a step gives if the run is not done, and what any function gives when it pauses."""


class RunError(IntEnum):
    """Why a run failed."""

    ASSERTION = 1
    NULL_POOL = 2
    MISALIGNED_POOL = 3
    WRONG_CONSTANTS = 4
    NOT_RESET = 5

    @property
    def named(self) -> NamedNumber:
        return NamedNumber(INT32, f"error_{self.name}", self.value, heading="")

    def macro(self, prefix: str) -> str:
        return f"{prefix.upper()}_ERROR_{self.name}"


@dataclass(frozen=True)
class PoolArray:
    """A pool's storage. A constant pool has an `image` of its bytes."""

    buffer: Buffer
    alignment: int
    image: bytes | None = field(default=None, repr=False)
    pool: Pool | None = None
    """The board's description of the pool."""
    moved_bytes: int = 0
    tag: range = range(0)
    """Where a caller's image has the hash that tells it from other builds' images."""
    needs_fragment: bool = False
    """The pool's section must not link without a rule in the linker script."""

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
class Stepping:
    """What a program has for a run in steps. A whole run needs none of it."""

    longest_cycles: int
    """Of one step, as modelled."""
    step: Function | None = None
    """None if a whole run is one step."""
    progress: Buffer | None = None
    """What a step leaves for the next: static, or with pools of the caller's its parameter."""
    constants: tuple[PoolArray, ...] = ()
    """Of the kernels that only steps call. They lie with the code."""
    is_last_row: Function | None = None

    @property
    def functions(self) -> list[Function]:
        return [function for function in (self.step, self.is_last_row) if function]

    @property
    def variables(self) -> list[Var]:
        """Those that its functions read besides the pools."""
        buffers = (self.progress, *(array.buffer for array in self.constants))
        return [buffer.data for buffer in buffers if buffer is not None]

    @property
    def progress_words(self) -> int:
        return 0 if self.progress is None else self.progress.count


@dataclass(frozen=True)
class Program:
    pools: tuple[PoolArray, ...]
    run: Function
    accessors: tuple[Function, ...]
    """The other public functions."""
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    cycles: ModelledCycles
    pushed: PushedRows | None = None
    keeps_inputs: bool = False
    layer_names: tuple[str, ...] = ()
    """The names of the layers that the driver announces to its hooks."""
    first_row: tuple[Buffer, int] | None = None
    """The pool and the offset at which a streamed input starts."""
    kernels: tuple[tuple[Origin, Function], ...] = ()
    """The function that the driver calls for each layer."""
    self_test: SelfTest | None = None
    signal: Signal | None = None
    """With a hop: the window whose newest rows the input is."""
    is_short_of_flash: bool = False
    """The code may not fit if a compiler unrolls its loops."""
    stepping: Stepping | None = None
    """A program that is only built to be sized, or to have its layers timed, has none."""
    links_steps: bool = False
    """Whether runners build the functions for steps too."""

    @property
    def entries(self) -> list[str]:
        """The names of the public functions that a runner may call."""
        stepped = ["step", *["input_0_is_last_row"] * bool(self.pushed)] * self.links_steps
        return [self.run.name, *(function.name for function in self.accessors), *stepped]

    @property
    def hooked_layers(self) -> int:
        return len(self.layer_names)

    @property
    def callers_pools(self) -> dict[str, PoolArray]:
        """The caller's pools, by their member's name in the struct that every function takes."""
        names = Namespace()
        return {names.claim(pool.name): pool for pool in self.pools if pool.is_callers}

    @property
    def ram_bytes(self) -> int:
        return sum(pool.used_bytes for pool in self.pools if pool.image is None)

    @property
    def constant_bytes(self) -> int:
        return sum(pool.used_bytes for pool in self.pools if pool.image is not None)


_Program = TypeVar("_Program")


@dataclass(frozen=True)
class CompiledCode(Generic[_Program]):
    """The generated files, and the program for a CPU or a GPU that they hold."""

    name: str
    target: Target
    program: _Program
    files: Mapping[str, str] = field(repr=False)
    """The text of each file, by name."""
    provenance: Provenance
    build_id: str


CpuCode = CompiledCode[Program]
