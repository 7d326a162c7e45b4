"""Which fields of the schema the importer has been written for.

The schema grows by fields at the ends of its tables, and a reader that does not know one never
sees it. It may change what the model computes, so a file that sets one is refused. The counts are
the importer's own: a newer package that reads more does not make the rules heed it.
"""

import re
from typing import Any

from flatbuffers.number_types import Int32Flags, VOffsetTFlags

from snugnet.support.tflite_schema import field_names

_TABLES_BY_COUNT = {
    1: "Int32Vector Uint16Vector Uint8Vector",
    2: "TensorMap",
    3: "Buffer SparsityParameters",
    4: "BlockwiseQuantization OperatorCode",
    5: "SignatureDef",
    6: "DimensionMetadata SubGraph",
    7: "QuantizationParameters",
    10: "Model",
    11: "Tensor",
    14: "Operator",
}
_OPTIONS_BY_COUNT = {
    1: "ArgMax ArgMin CallOnce DepthToSpace Div Gelu L2Norm LeakyRelu MirrorPad Mul OneHot Reducer "
    "Reshape Shape Softmax SpaceToDepth Split SplitV Squeeze",
    2: "Add Cast Concatenation Cumsum Gather If Pack ResizeNearestNeighbor Sub Unpack VarHandle "
    "While",
    3: "BatchMatMul SVDF SequenceRNN",
    4: "BidirectionalSequenceRNN LocalResponseNormalization ResizeBilinear",
    5: "FullyConnected TransposeConv",
    6: "BidirectionalSequenceLSTM Pool2D StridedSlice UnidirectionalSequenceLSTM",
    7: "Conv2D DepthwiseConv2D",
    8: "Conv3D",
}
FIELD_COUNTS = {
    name + suffix: count
    for table, suffix in ((_TABLES_BY_COUNT, ""), (_OPTIONS_BY_COUNT, "Options"))
    for count, names in table.items()
    for name in names.split()
}
"""The other options of operators that compile have no fields."""

_VTABLE_HEADER_BYTES = 4
_MOST_FIELDS = 64


def unknown_field(table: Any) -> str | None:
    """The first unknown field that a table sets, as a message names it."""
    if table is None:
        return None
    kind, view = type(table).__name__, table._tab
    vtable_bytes = view.Get(VOffsetTFlags, view.Pos - view.Get(Int32Flags, view.Pos))
    count = min((vtable_bytes - _VTABLE_HEADER_BYTES) // 2, _MOST_FIELDS)
    names = field_names(kind)
    known = min(FIELD_COUNTS.get(kind, 0), max(names, default=-1) + 1)

    for number in range(known, count):
        if not view.Offset(_VTABLE_HEADER_BYTES + 2 * number):
            continue
        if number not in names:
            return f"the field number {number} of {kind}"
        if not _is_empty_vector(table, names[number]):
            words = re.findall("[A-Z][^A-Z]*", names[number])
            return f"the field {'_'.join(words).lower()} of {kind}"
    return None


def _is_empty_vector(table: Any, field: str) -> bool:
    length = getattr(table, f"{field}Length", None)
    return length is not None and not length()
