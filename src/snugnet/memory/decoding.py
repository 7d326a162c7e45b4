"""The text of a trace or a board file."""

import json
from pathlib import Path

from snugnet.errors import InputError


def decode_text(path: Path, content: bytes) -> str:
    """Bytes of a legacy code page are kept as surrogates, so they can be written back unchanged."""
    try:
        return content.decode(json.detect_encoding(content), errors="surrogateescape")
    except UnicodeError:
        raise InputError(f"{path}: this is not a text file. Save it as UTF-8.") from None
