"""The constants that a .tflite file keeps in other files, as its external buffers."""

from typing import Any

import numpy as np

from snugnet.importers.external_files import ExternalFiles
from snugnet.importers.refusals import DamageError, NotSupportedError
from snugnet.support import limits
from snugnet.support.model_files import ModelFile
from snugnet.support.text import brief
from snugnet.support.tflite_schema import packed, schema, unpacked

_HAS_EXTERNAL_BUFFERS = hasattr(schema, "ExternalBuffer")
"""With an older schema, a tensor that names one has an unknown field."""
_PLAIN_PACKINGS = ("", "unpacked")


class ExternalBuffers:
    def __init__(self, path: ModelFile, model: Any) -> None:
        self.files = ExternalFiles(path)
        self._groups = [_text(group.Name()) for group in _tables(model, "ExternalBufferGroups")]
        """Each group is a file, by its path from the model's folder."""
        self._entries = {entry.Id(): entry for entry in _tables(model, "ExternalBuffers")}
        self.loaded: dict[int, bytes] = {}
        """By id, in the order in which tensors name them."""

    def data_of(self, tensor: Any, name: str) -> memoryview | None:
        number = _HAS_EXTERNAL_BUFFERS and tensor.ExternalBuffer()
        if not number:
            return None
        if number not in self.loaded:
            self.loaded[number] = self._read(number, name)
        return memoryview(self.loaded[number])

    def _read(self, number: int, tensor: str) -> bytes:
        entry = self._entries.get(number)
        if entry is None or entry.Group() >= len(self._groups):
            raise DamageError(f"{brief(tensor)} is in external buffer {number}, which has no file")
        if (packing := _text(entry.Packing())) not in _PLAIN_PACKINGS:
            raise NotSupportedError(
                f"{brief(tensor)} has the packing {brief(packing)}, which is not supported"
            )
        return self.files.read(tensor, self._groups[entry.Group()], entry.Offset(), entry.Length())

    def inlined(self, content: bytes) -> bytes:
        """The same model in one file, which is all that Micro and LiteRT's interpreter read."""
        if not self.loaded:
            return content
        model = unpacked(content)
        model.buffers = model.buffers or [schema.BufferT()]
        places = {number: len(model.buffers) + at for at, number in enumerate(self.loaded)}
        model.buffers += [
            schema.BufferT(np.frombuffer(data, "u1")) for data in self.loaded.values()
        ]

        for graph in model.subgraphs:
            for tensor in graph.tensors or ():
                if tensor.externalBuffer:
                    tensor.buffer, tensor.externalBuffer = places[tensor.externalBuffer], 0
        model.externalBuffers = model.externalBufferGroups = None
        return packed(model)


def _tables(model: Any, field: str) -> list[Any]:
    count = getattr(model, f"{field}Length")() if _HAS_EXTERNAL_BUFFERS else 0
    limits.LIST_ENTRIES.check(count, "one of its lists has")
    return [getattr(model, field)(index) for index in range(count)]


def _text(value: bytes | None) -> str:
    """Many tables may share one long string, and no path is longer than this."""
    return (value or b"")[:4096].decode(errors="replace")
