"""The vector units that the host kernels are tuned for, and finding this machine's."""

import subprocess
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache

from snugnet.support.programs import host_compiler


class Dot(Enum):
    """The widest exact integer multiply-add into 32-bit lanes."""

    PAIRS = auto()
    """Two int16 by two int16."""
    UNSIGNED_QUADS = auto()
    """Four uint8 by four int8."""
    SIGNED_QUADS = auto()
    """Four int8 by four int8."""


@dataclass(frozen=True)
class Cpu:
    name: str
    macros: tuple[str, ...]
    """What a compiler defines when it may use this unit."""
    lanes: int
    """The 32-bit lanes of a vector."""
    registers: int
    dot: Dot

    @property
    def loads_early(self) -> bool:
        """Whether GCC loads all of a step's inputs before it multiplies, each into a register."""
        return "__aarch64__" in self.macros

    def lanes_for(self, channels: int) -> int:
        """The widest vector that some channels fill, or else the narrowest."""
        return next((lanes for lanes in (16, 8) if lanes <= min(self.lanes, channels)), 4)


_AVX512 = ("__AVX512BW__", "__AVX512VL__")

CPUS = (
    Cpu("AVX-512 VNNI", (*_AVX512, "__AVX512VNNI__"), 16, 32, Dot.UNSIGNED_QUADS),
    Cpu("AVX-512", _AVX512, 16, 32, Dot.PAIRS),
    Cpu("AVX-VNNI", ("__AVXVNNI__",), 8, 16, Dot.UNSIGNED_QUADS),
    Cpu("AVX2", ("__AVX2__",), 8, 16, Dot.PAIRS),
    Cpu("NEON with dot product", ("__aarch64__", "__ARM_FEATURE_DOTPROD"), 4, 32, Dot.SIGNED_QUADS),
    Cpu("NEON", ("__aarch64__",), 4, 32, Dot.PAIRS),
    Cpu("plain 128-bit vectors", (), 4, 16, Dot.PAIRS),
)


@cache
def native_flags_and_macros() -> tuple[tuple[str, ...], frozenset[str]]:
    """Ask the C compiler, since it is what decides which instructions a build may use."""
    for flag in ("-march=native", "-mcpu=native"):
        command = [*host_compiler(), flag, "-dM", "-E", "-x", "c", "-"]
        try:
            done = subprocess.run(command, input=b"", capture_output=True, check=True)
        except (OSError, subprocess.CalledProcessError):
            continue
        return (flag,), frozenset(done.stdout.decode(errors="replace").split())
    return (), frozenset()


def detect_cpu() -> Cpu:
    _, macros = native_flags_and_macros()
    return next(cpu for cpu in CPUS if macros.issuperset(cpu.macros))
