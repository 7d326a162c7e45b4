"""Find a target by name."""

from difflib import get_close_matches

from snugnet.errors import InputError
from snugnet.targets.cortex_m import CORTEX_M4
from snugnet.targets.host import host_target
from snugnet.targets.names import TARGET_NAMES
from snugnet.targets.target import Target
from snugnet.text import quoted

GENERIC = Target("generic", requirement="Any C99 compiler builds it.")


def find_target(name: str) -> Target:
    spelling = name.strip().lower().replace("_", "-")
    if spelling == "host":
        return host_target()
    for target in (GENERIC, CORTEX_M4):
        if target.name == spelling:
            return target

    nearest = get_close_matches(spelling, TARGET_NAMES, n=1)
    hint = f" Did you mean {nearest[0]}?" if nearest else ""
    raise InputError(f"there is no target {quoted(name)}. Use {', '.join(TARGET_NAMES)}.{hint}")
