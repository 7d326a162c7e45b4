"""Which operators have an integer form in TensorFlow Lite Micro, and on what terms."""

import math

from snugnet.quantizer.network import IntegerGrid

# An operator has the versions that say int8 and int16, or only the first if it has no int16 form.

WEIGHTED = {
    "CONV_2D": (3, 4),
    "DEPTHWISE_CONV_2D": (3, 5),
    "FULLY_CONNECTED": (6, 7),
    "SVDF": (3,),
    "TRANSPOSE_CONV": (3, 3),
    "UNIDIRECTIONAL_SEQUENCE_LSTM": (1, 5),
}
INT4_VERSIONS = {"CONV_2D": 7, "FULLY_CONNECTED": 10}

COMPUTING = {
    "ABS": (2, 3),
    "ADD": (2, 3),
    "ARG_MAX": (2,),
    "ARG_MIN": (2,),
    "BATCH_MATMUL": (2, 3),
    "ELU": (1,),
    "GELU": (2,),
    "HARD_SWISH": (1,),
    "L2_NORMALIZATION": (2,),
    "LEAKY_RELU": (1, 2),
    "LOG_SOFTMAX": (2,),
    "LOGISTIC": (2, 3),
    "MEAN": (2, 3),
    "MUL": (3, 4),
    "PRELU": (1,),
    "RELU": (2, 3),
    "RSQRT": (2, 3),
    "SOFTMAX": (2, 3),
    "SQUARED_DIFFERENCE": (2,),
    "SUB": (2, 5),
    "SUM": (2, 2),
    "TANH": (2, 3),
}
"""Each operand has a grid of its own."""

BLENDING = {
    "AVERAGE_POOL_2D": (2, 3),
    "RELU6": (2, 3),
    "RESIZE_BILINEAR": (3,),
}
"""All operands have one grid."""

MOVING = {
    "BATCH_TO_SPACE_ND": (2,),
    "BROADCAST_TO": (3, 3),
    "CONCATENATION": (2, 3),
    "DEPTH_TO_SPACE": (2,),
    "DYNAMIC_UPDATE_SLICE": (1, 4),
    "EMBEDDING_LOOKUP": (1,),
    "EXPAND_DIMS": (1, 1),
    "GATHER": (2,),
    "GATHER_ND": (1,),
    "MAX_POOL_2D": (2, 3),
    "MAXIMUM": (2, 4),
    "MINIMUM": (2, 4),
    "MIRROR_PAD": (2,),
    "PACK": (2, 3),
    "PAD": (2, 3),
    "PADV2": (2, 3),
    "REDUCE_MAX": (2,),
    "REDUCE_MIN": (2,),
    "RESHAPE": (1, 1),
    "RESIZE_NEAREST_NEIGHBOR": (3, 4),
    "REVERSE_V2": (3, 3),
    "SELECT_V2": (1, 1),
    "SLICE": (2, 4),
    "SPACE_TO_BATCH_ND": (2,),
    "SPACE_TO_DEPTH": (2,),
    "SPLIT": (2, 4),
    "SPLIT_V": (2, 2),
    "SQUEEZE": (1, 1),
    "STRIDED_SLICE": (2, 2),
    "TILE": (3, 3),
    "TRANSPOSE": (2, 5),
    "UNPACK": (2, 4),
}
"""All operands have one grid, and each element of a result is one of an input."""

VERSIONS: dict[str, tuple[int, ...]] = {**WEIGHTED, **COMPUTING, **BLENDING, **MOVING}
LOOKUPS = ("EMBEDDING_LOOKUP", "GATHER", "GATHER_ND")

_UNIT = {8: IntegerGrid(2**-8, -128, 8), 16: IntegerGrid(2**-15, 0, 16)}
_SIGNED_UNIT = {8: IntegerGrid(2**-7, 0, 8), 16: IntegerGrid(2**-15, 0, 16)}
RESULT_GRIDS = {
    "L2_NORMALIZATION": _SIGNED_UNIT,
    "LOG_SOFTMAX": {8: IntegerGrid(2**-4, 127, 8)},
    "LOGISTIC": _UNIT,
    "SOFTMAX": _UNIT,
    "TANH": _SIGNED_UNIT,
}

SATURATIONS = {
    "ELU": (-10.0, math.inf),
    "GELU": (-5.0, math.inf),
    "HARD_SWISH": (-3.5, math.inf),  # It ends at -3, and a grid's end may be half a step short.
    "LOGISTIC": (-10.0, 10.0),
    "RELU": (0.0, math.inf),
    "TANH": (-5.0, 5.0),
}
"""Beyond these inputs, the result changes by no more than a few steps of int16."""
