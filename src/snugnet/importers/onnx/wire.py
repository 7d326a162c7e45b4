"""Count the parts of an ONNX file before Protobuf makes an object of each.

Two bytes of a file can ask for a node, which takes a hundred times as many in memory. This needs
only the numbers of the fields, so it does not wait for the onnx package to load.
"""

from collections import Counter
from contextlib import suppress

from snugnet import limits

_VARINT, _DELIMITED = 0, 2
_FIXED_BYTES = {1: 8, 5: 4}
_LONGEST_VARINT = 10
_COUNTED = {"node": limits.OPERATORS, "tensor": limits.TENSORS}

PARTS: dict[str, dict[int, str]] = {
    "model": {7: "graph", 8: "plain", 14: "plain", 20: "training", 25: "function", 26: "plain"},
    "training": {1: "graph", 2: "graph", 3: "plain", 4: "plain"},
    "function": {7: "node", 9: "plain", 11: "attribute", 12: "value", 14: "plain"},
    "graph": {1: "node", 5: "tensor", 14: "annotation", 15: "sparse", 16: "plain"}
    | dict.fromkeys([11, 12, 13], "value"),
    "node": {5: "attribute", 9: "plain", 10: "devices"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph"}
    | {14: "type", 15: "type", 22: "sparse", 23: "sparse"},
    "tensor": {3: "plain", 13: "plain", 16: "plain"},
    "sparse": {1: "tensor", 2: "tensor"},
    "value": {2: "type", 4: "plain"},
    "type": {1: "array", 4: "holder", 5: "map", 7: "plain", 8: "array", 9: "holder"},
    "array": {2: "shape"},
    "shape": {1: "plain"},
    "holder": {1: "type"},
    "map": {2: "type"},
    "devices": {2: "sharding"},
    "sharding": {3: "plain", 4: "annotation"},
    "annotation": {2: "plain"},
    "plain": {},
}
"""For each kind of message: the kinds of those within it, by the numbers of their fields."""


def check_encoding(content: bytes) -> None:
    """Damage ends the count, and is for the parser to report."""
    with suppress(IndexError):
        _count(content)


def _count(content: bytes) -> None:
    counts: Counter[str] = Counter()
    at, end, parts = 0, len(content), PARTS["model"]
    outer: list[tuple[int, dict[int, str]]] = []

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
        if tag & 7 == _VARINT:
            continue
        if (kind := parts.get(tag >> 3)) is None:
            at += number
            continue

        outer.append((end, parts))
        end, parts = at + number, PARTS[kind]
        limits.PROTOBUF_DEPTH.check(len(outer), "its messages nest", "Nest fewer subgraphs")
        if kind in _COUNTED:
            counts[kind] += 1
            _COUNTED[kind].check(counts[kind], "it has")
    limits.PROTOBUF_FIELDS.check(limits.PROTOBUF_FIELDS.most + 1, "its encoding has")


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
