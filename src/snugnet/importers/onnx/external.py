"""The tensors that an ONNX model keeps in other files.

The onnx package's own loader does not serve. Before 1.21 it follows symbolic links out of the
folder, and since then it refuses a file with a second hard link, as build caches make them.
"""

import re
from collections.abc import Iterable

from onnx import TensorProto

from snugnet.importers.external_files import ExternalFiles
from snugnet.support.text import brief


def load_external_data(files: ExternalFiles, external: Iterable[TensorProto]) -> None:
    """Afterwards no tensor names a file, so the onnx package never opens one."""
    for tensor in external:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        name = entries.get("location", "")
        for key in ("offset", "length"):
            if not re.fullmatch("[0-9]{1,20}", entries.get(key, "0")):
                cause = f"the {key} {brief(entries[key])} is not a number of bytes"
                raise files.unreadable(tensor.name, name, cause)

        length = int(entries["length"]) if "length" in entries else None
        tensor.raw_data = files.read(tensor.name, name, int(entries.get("offset", 0)), length)
        tensor.data_location = TensorProto.DEFAULT
