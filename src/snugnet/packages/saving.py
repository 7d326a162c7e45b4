"""Save a build where an earlier one may lie, as a package of any kind or as plain files."""

import glob
from collections.abc import Mapping
from contextlib import suppress
from itertools import chain
from pathlib import Path

from snugnet.codegen.c.saving import generated_files, save_generated
from snugnet.packages.files import SOURCES, template_paths
from snugnet.packages.stamps import Stamp, read_stamp
from snugnet.support.errors import InputError


def save_build(folder: Path, prefix: str, texts: Mapping[str, str], is_package: bool) -> list[Path]:
    """A package's tool builds every source that it finds, so a folder holds only one package."""
    stamps = _stamps_in(folder)
    if not is_package:
        stamps = {name: stamp for name, stamp in stamps.items() if stamp.prefix == prefix}

    edited = {name: stamp for name, stamp in stamps.items() if stamp.is_edited}
    for name, stamp in edited.items():
        if name in texts and stamp.prefix != prefix:
            raise InputError(
                f"{folder / name}: you have edited this file, and it is for {stamp.prefix}, not "
                f"{prefix}. Move it away, or choose another folder."
            )

    # An edited file of another model's may be a copy, so it does not show that a package was here.
    earlier = [folder / name for name in stamps if name not in edited]
    for each in {x.prefix for x in stamps.values() if x.prefix == prefix or not x.is_edited}:
        earlier += generated_files(folder, each) + generated_files(folder / SOURCES, each)

    new = {name: text for name, text in texts.items() if name not in edited}
    save_generated(folder, prefix, new, earlier)

    for path in earlier:
        for parent in path.relative_to(folder).parents[:-1]:
            with suppress(OSError):
                (folder / parent).rmdir()
    return [folder / name for name in texts]


def edited_files(folder: Path) -> set[str]:
    """The manifests and examples that a save leaves as they are."""
    return {name for name, stamp in _stamps_in(folder).items() if stamp.is_edited}


def _stamps_in(folder: Path) -> dict[str, Stamp]:
    found = (glob.glob(each, root_dir=folder) for each in template_paths("*"))  # noqa: PTH207 (it never raises)
    names = (Path(name).as_posix() for name in chain.from_iterable(found))  # Also on Windows.
    return {name: stamp for name in names if (stamp := read_stamp(folder, name))}
