"""The outside programs that snugnet asks for."""

import os
import shlex
import shutil


def host_compiler() -> list[str]:
    """The command for this machine's C compiler: `CC`, as with make, or the usual names."""
    if chosen := shlex.split(os.environ.get("CC", "")):
        return chosen
    return [next((name for name in ("cc", "gcc", "clang") if shutil.which(name)), "cc")]
