"""Build generated code and run it: on this machine, or on an emulated Cortex-M."""

from collections.abc import Sequence

from snugnet.errors import ToolError
from snugnet.runners.host import HostRunner
from snugnet.runners.runner import Runner
from snugnet.runners.toolchain import INSTALL_SIM, Compiler
from snugnet.targets.names import FAMILIES
from snugnet.targets.program import CompiledCode
from snugnet.targets.target import Target


def start_runner(code: CompiledCode) -> Runner:
    return start_emulator(code) if code.target.is_emulated else HostRunner(code)


def needs_qemu(target: Target) -> bool:
    """Unicorn has no Helium."""
    return FAMILIES.get(target.name) == "helium"


def start_emulator(
    code: CompiledCode, compiler: Compiler | None = None, flags: Sequence[str] = ()
) -> Runner:
    try:
        from snugnet.runners.cortex_m import CortexMRunner
        from snugnet.runners.qemu import QemuRunner
    except ModuleNotFoundError as error:
        raise ToolError(
            f"running {code.target.name} code needs the package '{error.name}'. {INSTALL_SIM}"
        ) from None
    return (QemuRunner if needs_qemu(code.target) else CortexMRunner)(code, compiler, flags)
