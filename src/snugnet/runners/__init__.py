"""Build generated code and run it: on this machine, or on an emulated Cortex-M."""

from snugnet.errors import ToolError
from snugnet.runners.host import HostRunner
from snugnet.runners.runner import Runner
from snugnet.runners.toolchain import INSTALL_SIM
from snugnet.targets.program import CompiledCode


def start_runner(code: CompiledCode) -> Runner:
    if not code.target.is_emulated:
        return HostRunner(code)

    try:
        from snugnet.runners.cortex_m import CortexMRunner
    except ModuleNotFoundError as error:
        raise ToolError(
            f"running {code.target.name} code needs the package '{error.name}'. {INSTALL_SIM}"
        ) from None
    return CortexMRunner(code)
