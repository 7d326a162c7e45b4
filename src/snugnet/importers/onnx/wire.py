"""Count the parts of an ONNX file before Protobuf makes an object of each.

Two bytes of a file can ask for a node, which takes a hundred times as many in memory.
"""

from collections import Counter
from contextlib import suppress
from functools import cache
from typing import Any

from onnx import ModelProto

from snugnet import limits

_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_LONGEST_VARINT = 10
_COUNTED = {"NodeProto": limits.OPERATORS, "TensorProto": limits.TENSORS}


def check_encoding(content: bytes) -> None:
    """Damage ends the count, and is for the parser to report."""
    with suppress(IndexError):
        _count(content)


def _count(content: bytes) -> None:
    counts: Counter[str] = Counter()
    at, end, parts = 0, len(content), _parts_of(ModelProto.DESCRIPTOR)
    outer: list[tuple[int, dict[int, Any]]] = []

    for _ in range(limits.PROTOBUF_FIELDS.most + 1):
        while at == end and outer:
            end, parts = outer.pop()
        if at >= end:
            return

        tag, at = _varint(content, at)
        if tag & 7 not in (_VARINT, _DELIMITED):
            at += _FIXED_BYTES.get(tag & 7, 0)
            continue

        number, at = _varint(content, at)
        if tag in parts:
            kind = parts[tag]
            outer.append((end, parts))
            end, parts = at + number, _parts_of(kind)
            limits.PROTOBUF_DEPTH.check(len(outer), "its messages nest", "Nest fewer subgraphs")
            if kind.name in _COUNTED:
                counts[kind.name] += 1
                _COUNTED[kind.name].check(counts[kind.name], "it has")
        elif tag & 7 == _DELIMITED:
            at += number
    limits.PROTOBUF_FIELDS.check(limits.PROTOBUF_FIELDS.most + 1, "its encoding has")


@cache
def _parts_of(kind: Any) -> dict[int, Any]:
    """The kind of message that follows each tag."""
    return {f.number << 3 | _DELIMITED: f.message_type for f in kind.fields if f.message_type}


def _varint(content: bytes, at: int) -> tuple[int, int]:
    """A number, and the position after it."""
    if (number := content[at]) < 128:
        return number, at + 1

    number = 0
    for length, byte in enumerate(content[at : at + _LONGEST_VARINT]):
        number |= (byte & 127) << 7 * length
        if byte < 128:
            return number, at + length + 1
    raise IndexError(at)
