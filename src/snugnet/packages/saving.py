"""Save a build where an earlier one may lie, as a package of any kind or as plain files."""

import glob
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path

from snugnet.codegen.c.saving import generated_files, save_generated
from snugnet.packages.files import SOURCES, template_paths
from snugnet.packages.stamps import read_stamp


def save_build(folder: Path, prefix: str, texts: Mapping[str, str], is_package: bool) -> list[Path]:
    """A package's tool builds every source that it finds, so a folder holds only one package."""
    found = (glob.glob(x, root_dir=folder) for x in template_paths("*"))  # noqa: PTH207 (it never raises)
    stamps = {
        name: stamp
        for name in sorted(chain(*found))
        if (stamp := read_stamp(folder / name)) and (is_package or stamp.prefix == prefix)
    }

    earlier = [folder / name for name, stamp in stamps.items() if not stamp.is_edited]
    for each in sorted({stamp.prefix for stamp in stamps.values()}):
        earlier += generated_files(folder, each) + generated_files(folder / SOURCES, each)

    kept = {name for name, stamp in stamps.items() if stamp.is_edited}
    save_generated(folder, prefix, {x: text for x, text in texts.items() if x not in kept}, earlier)

    for path in earlier:
        for parent in path.relative_to(folder).parents[:-1]:
            with suppress(OSError):
                (folder / parent).rmdir()
    return [folder / name for name in texts]
