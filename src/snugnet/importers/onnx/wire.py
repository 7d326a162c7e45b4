"""Count the parts of an ONNX file before Protobuf makes an object of each.

Two bytes of a file can ask for a node, which takes a hundred times as many in memory, and
Protobuf's parser has no limit on that.
"""

import re
from collections import Counter
from contextlib import suppress

from google.protobuf.descriptor import Descriptor
from onnx import ModelProto

from snugnet.support import limits
from snugnet.support.protobuf import DELIMITED, FIXED_BYTES, VARINT, read_varint

_COUNTED = {"NodeProto": limits.OPERATORS, "TensorProto": limits.TENSORS}

_LIST = re.compile(
    rb"(?:\x3d.{4}|\x40[\x80-\xff]{0,9}[\0-\x7f]|\x4a(?:\x04.{4}|\x09.{9}|\x0a.{10}))++", re.DOTALL
)
"""A run of an attribute's floats, integers or modes of nodes. A forest has millions of them."""


def check_encoding(content: bytes) -> None:
    """Damage ends the count, and is for the parser to report."""
    counts: Counter[str] = Counter()

    def count(message: Descriptor, at: int, end: int, depth: int) -> None:
        limits.PROTOBUF_DEPTH.check(depth, "its messages nest", "Nest fewer subgraphs")
        if message.name in _COUNTED:
            counts[message.name] += 1
            _COUNTED[message.name].check(counts[message.name], "it has")

        while at < end:
            counts["fields"] += 1
            limits.PROTOBUF_FIELDS.check(counts["fields"], "its encoding has")
            if message.name == "AttributeProto" and (run := _LIST.match(content, at, end)):
                counts["listed"] += run.end() - at
                limits.LISTED_BYTES.check(counts["listed"], "its attributes' lists take")
                at = run.end()
                continue

            tag, at = read_varint(content, at)
            number, wire_type = divmod(tag, 8)

            length = FIXED_BYTES.get(wire_type, 0)
            if wire_type == VARINT:
                _, at = read_varint(content, at)
            elif wire_type == DELIMITED:
                length, at = read_varint(content, at)
                if (field := message.fields_by_number.get(number)) and field.message_type:
                    count(field.message_type, at, at + length, depth + 1)
            at += length

    with suppress(IndexError):
        count(ModelProto.DESCRIPTOR, 0, len(content), depth=0)
