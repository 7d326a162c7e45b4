"""Find a target by name."""

import importlib
from difflib import get_close_matches

from snugnet.errors import InputError
from snugnet.targets.host import host_target
from snugnet.targets.names import FAMILIES, TARGET_NAMES
from snugnet.targets.target import Target
from snugnet.text import quoted

GENERIC = Target("generic", requirement="Any C99 compiler builds it.")


def target_name(name: str, threads: int = 1) -> str:
    """The proper spelling of a name as a user gave it."""
    spelling = name.strip().lower().replace("_", "-").replace("+", "plus")
    if spelling not in TARGET_NAMES:
        nearest = get_close_matches(spelling, TARGET_NAMES, n=1)
        hint = f" Did you mean {nearest[0]}?" if nearest else ""
        raise InputError(f"there is no target {quoted(name)}. Use {', '.join(TARGET_NAMES)}.{hint}")
    if threads != 1 and spelling != "host":
        raise InputError("--threads is only for --target host. Leave it out.")
    return spelling


def find_target(name: str, threads: int = 1) -> Target:
    """A CPU."""
    spelling = target_name(name, threads)
    if spelling == "host":
        return host_target(threads=threads)
    if spelling == GENERIC.name:
        return GENERIC

    family: list[Target] = importlib.import_module(f"snugnet.targets.{FAMILIES[spelling]}").TARGETS
    return next(target for target in family if target.name == spelling)
