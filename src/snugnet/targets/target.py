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

    fixed_bytes: int = 256
    word_bytes: int = 8
    library_bytes: int = 256
    """For a call into the C library."""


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
    frame: Frame = Frame()
    cpu_flags: tuple[str, ...] = ()
    """What GCC needs to build for this CPU."""
    zig_flags: tuple[str, ...] = ()
    """What `zig cc` needs, for a CPU other than this machine's."""

    @property
    def is_emulated(self) -> bool:
        return bool(self.zig_flags)

    def choose_kernel(self, node: Node) -> Kernel:
        offered = (offer(node) for offer in self.offers)
        return next((kernel for kernel in offered if kernel is not None), None) or portable_kernel()
