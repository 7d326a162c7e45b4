"""What a model file costs on a target, and what snugnet's own code makes of it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from snugnet.codegen.c.code_bound import code_bound
from snugnet.pipeline import Compilation, Job
from snugnet.quantizer.network import Array
from snugnet.runners import runner_class, start_runner
from snugnet.runners.arrays import run_all
from snugnet.runners.emulated import EmulatedRunner
from snugnet.support.errors import ToolError

_MOST_EMULATED_MULTIPLIES = 200_000_000


@dataclass(frozen=True)
class Builds:
    """Compiles drafts of the quantized file, with the options of the float one."""

    job: Job
    draft: Path

    def of(self, content: bytes, **changes: Any) -> Compilation:
        self.draft.write_bytes(content)
        return replace(self.job, model=self.draft, **changes).compile()

    def outputs(self, content: bytes, arrays: Sequence[Array]) -> list[Array]:
        """Integer results are the same on every target, and the host is the fastest."""
        code = self.of(content, target="host").code
        runner = start_runner(code)
        return run_all(code.program, arrays, lambda: runner)


def flash_of(build: Compilation) -> int:
    return int(
        build.code.program.constant_bytes + code_bound(build.code.program, build.code.target)
    )


def cost_of(build: Compilation, arrays: Sequence[Array]) -> dict[str, int | None]:
    """Instructions are those of the first sample, if an emulator of the target is installed."""
    instructions = None
    with suppress(ToolError):
        is_emulated = issubclass(runner_class(build.code.target), EmulatedRunner)
        if is_emulated and build.graph.multiplies <= _MOST_EMULATED_MULTIPLIES:
            runner = start_runner(build.code)
            runner.run([array[0] for array in arrays])
            instructions = runner.cost and runner.cost.instructions
    return {
        "ram_bytes": build.code.program.ram_bytes,
        "flash_bytes": flash_of(build),
        "instructions": instructions,
    }
