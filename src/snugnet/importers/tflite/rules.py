"""The import rule for each TensorFlow Lite operator that snugnet compiles."""

from collections.abc import Callable
from functools import partial

from snugnet.importers.tflite import elementwise, filters, matrices, reductions, shapes
from snugnet.importers.tflite.operation import INT8_ONLY, Imported, Operation
from snugnet.ops.activation import Clamp
from snugnet.ops.curves import HardSwish
from snugnet.ops.extremes import Maximum, Minimum, Relu
from snugnet.ops.pooling import AveragePool, MaxPool
from snugnet.ops.reduce import Mean, Sum
from snugnet.ops.resize import ResizeBilinear, ResizeNearest

RULES: dict[str, Callable[[Operation], Imported]] = {
    "ADD": elementwise.add,
    "ARG_MAX": partial(reductions.position_of_extreme, is_largest=True),
    "ARG_MIN": partial(reductions.position_of_extreme, is_largest=False),
    "AVERAGE_POOL_2D": partial(reductions.pool, AveragePool),
    "BATCH_MATMUL": matrices.batch_matmul,
    "CONCATENATION": shapes.concatenation,
    "CONV_2D": filters.convolution,
    "DEPTHWISE_CONV_2D": filters.depthwise_convolution,
    "DEPTH_TO_SPACE": partial(shapes.shuffle_pixels, to_space=True),
    "DEQUANTIZE": elementwise.dequantize,
    "EXPAND_DIMS": shapes.reshape,
    "FULLY_CONNECTED": filters.fully_connected,
    "HARD_SWISH": partial(elementwise.unary, HardSwish(), quantized=INT8_ONLY),
    "LEAKY_RELU": elementwise.leaky_relu,
    "LOGISTIC": elementwise.logistic,
    "MAXIMUM": partial(elementwise.binary, Maximum()),
    "MAX_POOL_2D": partial(reductions.pool, MaxPool),
    "MEAN": partial(reductions.fold, Mean),
    "MINIMUM": partial(elementwise.binary, Minimum()),
    "MUL": elementwise.multiply,
    "PACK": shapes.pack,
    "PAD": shapes.pad,
    "PADV2": shapes.pad,
    "PRELU": elementwise.prelu,
    "QUANTIZE": elementwise.quantize,
    "REDUCE_MAX": reductions.largest,
    "RELU": partial(elementwise.unary, Relu(Clamp(0))),
    "RELU6": elementwise.relu6,
    "RESHAPE": shapes.reshape,
    "RESIZE_BILINEAR": partial(reductions.resize, ResizeBilinear),
    "RESIZE_NEAREST_NEIGHBOR": partial(reductions.resize, ResizeNearest),
    "SHAPE": shapes.shape_of,
    "SLICE": shapes.plain_slice,
    "SOFTMAX": reductions.softmax,
    "SPACE_TO_DEPTH": partial(shapes.shuffle_pixels, to_space=False),
    "SPLIT": partial(shapes.split, data=1, axis=0),
    "SPLIT_V": partial(shapes.split, data=0, axis=2),
    "SQUEEZE": shapes.reshape,
    "STRIDED_SLICE": shapes.strided_slice,
    "SUB": partial(elementwise.add, subtracts=True),
    "SUM": partial(reductions.fold, Sum),
    "TANH": elementwise.tanh,
    "TRANSPOSE": shapes.transpose,
    "TRANSPOSE_CONV": filters.transpose_convolution,
    "UNPACK": shapes.unpack,
}

WITH_SEVERAL_OUTPUTS = frozenset({"SPLIT", "SPLIT_V", "UNPACK"})
