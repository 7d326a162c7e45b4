"""Build generated code and run it: on this machine, on its GPU, or on an emulated Cortex-M."""

from collections.abc import Sequence

from snugnet.runners.cuda import CudaRunner
from snugnet.runners.device import DeviceRunner
from snugnet.runners.host import HostRunner
from snugnet.runners.runner import Runner
from snugnet.runners.toolchain import Compiler, needing_sim
from snugnet.targets.gpu.program import GpuCode
from snugnet.targets.names import FAMILIES
from snugnet.targets.program import CompiledCode
from snugnet.targets.target import Target


def start_device(code: GpuCode) -> DeviceRunner:
    if code.target == "cuda":
        return CudaRunner(code)
    from snugnet.runners.opencl import OpenClRunner  # It needs an extra.

    return OpenClRunner(code)


def start_runner(code: CompiledCode | GpuCode) -> Runner | DeviceRunner:
    if isinstance(code, GpuCode):
        return start_device(code)
    return start_emulator(code) if code.target.is_emulated else HostRunner(code)


def needs_qemu(target: Target) -> bool:
    """Unicorn has no Helium."""
    return FAMILIES.get(target.name) == "helium"


def start_emulator(
    code: CompiledCode, compiler: Compiler | None = None, flags: Sequence[str] = ()
) -> Runner:
    with needing_sim(code.target):
        from snugnet.runners.cortex_m import CortexMRunner
        from snugnet.runners.qemu import QemuRunner
    return (QemuRunner if needs_qemu(code.target) else CortexMRunner)(code, compiler, flags)
