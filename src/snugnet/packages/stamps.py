"""The line by which a package's manifests and examples tell whether somebody has edited them."""

import os
import re
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

# These words differ from the banner of generated code, which is replaced even if it was edited.
_WORDS = "Written by snugnet for {}. It keeps this file if you edit it. {}"
_STAMP = re.compile(_WORDS.format(r"(\w+)", "([0-9a-f]{8})").encode())
_MOST_BYTES = 1 << 20


@dataclass(frozen=True)
class Stamp:
    prefix: str
    is_edited: bool
    """A copy in another place counts too, as when an example becomes the user's project."""


def blank_stamp(prefix: str) -> str:
    return _WORDS.format(prefix, "0" * 8)


def stamped(name: str, text: str) -> str:
    """Fill in the checksum of a text that holds a stamp. `name` is its path in the package."""
    return _with_checksum(name, text.encode()).decode()


def read_stamp(folder: Path, name: str) -> Stamp | None:
    with suppress(OSError):
        if (folder / name).is_file():
            with (folder / name).open("rb") as file:
                # Git on Windows changes the line endings, which is no edit.
                content = file.read(_MOST_BYTES).replace(b"\r\n", b"\n")
            if found := _STAMP.search(content):
                return Stamp(found[1].decode(), content != _with_checksum(name, content))
    return None


def _with_checksum(name: str, content: bytes) -> bytes:
    found = _STAMP.search(content)
    assert found is not None
    before, after = content[: found.start(2)], content[found.end(2) :]
    return b"%b%08x%b" % (before, zlib.crc32(os.fsencode(name) + before + after), after)
