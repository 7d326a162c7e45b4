"""What a model file costs on a target, and what snugnet's own code makes of it."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from snugnet.job import Job
from snugnet.pipeline import Compilation, compile_graph
from snugnet.quantizer.network import Array
from snugnet.runners import runner_class, start_runner
from snugnet.runners.arrays import run_all
from snugnet.runners.emulated import EmulatedRunner
from snugnet.support.errors import ToolError, UnsupportedError
from snugnet.targets.registry import find_target

_MOST_EMULATED_MULTIPLIES = 200_000_000


@dataclass(frozen=True)
class Builds:
    """Compiles drafts of the quantized file, with the options of the float one."""

    job: Job
    draft: Path

    def of(
        self, content: bytes, target: str | None = None, flash: int | None = None
    ) -> Compilation:
        """With `flash` it is the fastest build that fits, or else the smallest."""
        self.draft.write_bytes(content)
        job = replace(self.job, model=self.draft, target=target or self.job.target)
        try:
            graph = job.imported.require_graph()
        except UnsupportedError as error:
            causes = [line for line in str(error).splitlines() if line.startswith(" ")]
            raise UnsupportedError(
                f"{self.job.file}: with these samples, its integer form cannot be compiled:\n"
                + "\n".join(causes)
                + "\nCheck that the samples have the scale that the model was trained on."
            ) from None
        options = replace(job.options, flash=flash)
        return compile_graph(graph, find_target(job.target_name, 1), "net", options)

    def outputs(self, content: bytes, arrays: Sequence[Array]) -> list[Array]:
        """Integer results are the same on every target, and the host is the fastest."""
        code = self.of(content, target="host").code
        runner = start_runner(code)
        return run_all(code.program, arrays, lambda: runner)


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
        "integer_io_ram_bytes": build.ram_with_integer_ends(),
        "flash_bytes": build.flash_bytes,
        "instructions": instructions,
    }
