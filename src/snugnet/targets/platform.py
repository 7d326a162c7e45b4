"""How a target's code is built, run and counted. These are data, which `runners` acts on."""

from dataclasses import dataclass
from typing import NamedTuple


@dataclass(frozen=True)
class CrossToolchain:
    """The compilers for another CPU than this machine's. GCC is preferred if it is installed."""

    link_flags: tuple[str, ...]
    gcc: str = ""
    """Empty if no distribution has a package for the CPU."""
    c_library: str = ""
    """A file that GCC finds only if its C library is installed, which is a package of its own."""
    esp_idf_gcc: tuple[str, ...] = ()
    """The name of ESP-IDF's GCC, and what it takes in place of the platform's flags."""
    zig_flags: tuple[str, ...] = ()
    """What `zig cc` takes in place of the platform's flags. Empty if Zig lacks the CPU."""


@dataclass(frozen=True)
class CycleModel:
    """An instruction takes one cycle, and one that moves several registers one more for each.

    The model is not calibrated, and knows no wait states.
    """

    core: str
    load: int
    load_after_load: int
    store: int
    taken_branch: int
    """On top of the instruction's own cycle."""
    multiply_add: int = 1
    long_multiply: int = 1
    """With a result of 64 bits. Adding to that costs as much more as `multiply_add` does."""


class FloatCycles(NamedTuple):
    """What an operation on floats takes beyond one cycle, on average. Fitted to profiles."""

    add: float = 0
    multiply: float = 0
    fused: float = 0
    """On top of those two, for the addition of a product."""
    divide: float = 0
    other: float = 0
    """A comparison, a minimum, a maximum or a conversion."""
    library: float = 0
    """A call of `sinf` or `logf`."""


@dataclass(frozen=True)
class CodeCosts:
    """What bounds the bytes of code that GCC makes at `-O2`. The default suits an unknown CPU."""

    c_margin: float = 2
    """How much more than its typical size the C of a whole model may take."""
    float_operation: float = 9
    instructions: tuple[tuple[str, int], ...] = ((".*", 4),)
    """An instruction of assembly takes the bytes of the first pattern that it matches."""
    routine: int = 8
    """What the compiler puts around assembly, with padding."""
    soft_floats: int = 4608
    soft_division: int = 768
    """These two are library routines, for what the CPU lacks."""


@dataclass(frozen=True)
class Platform:
    """The default builds with this machine's C compiler, and runs in this process."""

    runner: str = "host"
    """A key of the table in `snugnet.runners`."""
    flags: tuple[str, ...] = ()
    """What GCC needs to build for the CPU."""
    toolchain: CrossToolchain | None = None
    """Only another CPU than this machine's has one."""
    instruction_set: str = ""
    cpu_model: str = ""
    """Which core to emulate, if the runner has several."""
    cycles: CycleModel | None = None
    code: CodeCosts = CodeCosts()
    floats: FloatCycles = FloatCycles()
    cycles_per_estimate: float = 1
    """Above one where the kernels' estimates count instructions, and not cycles."""
