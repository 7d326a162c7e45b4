"""Find a target by name."""

import importlib

from snugnet.boards import Board
from snugnet.support.errors import InputError
from snugnet.support.text import quoted, suggestion
from snugnet.targets.host import host_target
from snugnet.targets.names import FAMILIES, GPU_TARGETS, TARGET_NAMES
from snugnet.targets.target import Target
from snugnet.targets.two_cores import on_two_cores

GENERIC = Target("generic", requirement="Any C99 compiler builds it.")


def target_name(name: str, threads: int = 1) -> str:
    """The proper spelling of a name as a user gave it."""
    spelling = name.strip().lower().replace("_", "-").replace("+", "plus")
    if spelling not in TARGET_NAMES:
        raise InputError(f"there is no target {quoted(name)}. {suggestion(spelling, TARGET_NAMES)}")
    if threads > 1 and spelling in GPU_TARGETS:
        raise InputError("--threads is only for a CPU. Leave it out.")
    if threads > 2 and spelling != "host":
        raise InputError(f"{spelling} can use two cores at most. Give --threads 2.")
    return spelling


def board_target(board: Board | None) -> str | None:
    """The target that a board names. A wrong name is refused with its line in the file."""
    if not (board and board.target):
        return None
    try:
        return target_name(board.target)
    except InputError as error:
        raise board.error_at(board.target, str(error)) from None


def find_target(name: str, threads: int = 1) -> Target:
    spelling = target_name(name, threads)
    if spelling == "host":
        return host_target(threads=threads)
    target = GENERIC if spelling == GENERIC.name else _of_family(spelling)
    return on_two_cores(target) if threads > 1 else target


def _of_family(spelling: str) -> Target:
    package = "gpu" if spelling in GPU_TARGETS else FAMILIES[spelling]
    family: list[Target] = importlib.import_module(f"snugnet.targets.{package}").TARGETS
    return next(target for target in family if target.name == spelling)
