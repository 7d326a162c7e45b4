"""What a target declares."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from snugnet.graph.graph import Node
from snugnet.ir.function import Native
from snugnet.targets.kernel import Kernel
from snugnet.targets.portable import portable_kernel


@dataclass(frozen=True)
class Frame:
    """What bounds the stack that one C function takes, beyond its own variables."""

    fixed_bytes: int = 384
    word_bytes: int = 8
    library_bytes: int = 256
    """For a call into the C library."""


@dataclass(frozen=True)
class Floor:
    """About the fewest instructions that a core can spend on a multiply of int8, with its loads."""

    dense: float
    depthwise: float


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    requirement: str
    """What building the code takes, as a sentence for the generated header."""
    alignment: int = 1
    """Of every activation, beyond what its type needs."""
    offers: tuple[Callable[[Node], Kernel | None], ...] = ()
    """Tuned kernels, best first. Each declines the nodes that it does not suit."""
    natives: Mapping[str, tuple[Native, ...]] = field(default_factory=dict)
    """Faster bodies for intrinsics, by the intrinsic's name."""
    goal: str = "balanced"
    """What to optimize for by default."""
    frame: Frame = Frame()
    floor: Floor | None = None
    channel_group: int = 4
    """The kernels are at their best when the channels are a multiple of this."""
    cpu_flags: tuple[str, ...] = ()
    """What GCC needs to build for this CPU."""
    zig_flags: tuple[str, ...] = ()
    """What `zig cc` needs, for a CPU other than this machine's."""

    @property
    def is_emulated(self) -> bool:
        return bool(self.zig_flags)

    def kernels_for(self, node: Node) -> list[Kernel]:
        """The fastest first. Later ones take less scratch, and the last takes none."""
        offered = (offer(node) for offer in self.offers)
        return [*(kernel for kernel in offered if kernel is not None), portable_kernel(node)]
