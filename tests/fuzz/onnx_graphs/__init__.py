"""Random valid ONNX graphs, with onnxruntime's results and how far from them is still right.

A step adds one operator, and whatever its operands need. Each node is run as it is added, so the
next knows its input's shape and range. A step that turns out unfit is taken back.
"""

from fuzz.onnx_graphs import (
    classical,
    composites,
    control,
    elementwise,
    indexing,
    matrices,
    moves,
    normalization,
    quantized,
    recurrent,
    reductions,
    resizing,
    sequences,
    spectra,
    windows,
)
from fuzz.onnx_graphs.graph import Graph
from fuzz.onnx_graphs.growth import grow
from fuzz.onnx_graphs.model import OnnxSpecimen
from fuzz.onnx_graphs.operands import new_source
from fuzz.onnx_graphs.reference import exists
from fuzz.onnx_graphs.tensor import FLOAT

_FAMILIES = (
    *(composites, control, elementwise, indexing, matrices, moves, normalization),
    *(quantized, recurrent, reductions, resizing, sequences, spectra, windows),
    classical,
)
STEPS = {name: step for family in _FAMILIES for name, step in family.STEPS.items()}

_OF_IMAGES = [
    *["Conv"] * 8,
    *["Add", "AveragePool", "Concat", "MaxPool", "Mul", "Relu"] * 2,
    *("BatchNormalization", "Clip", "ConvTranspose", "DepthToSpace", "Flatten", "Gemm", "MatMul"),
    *("GlobalAveragePool", "HardSwish", "LeakyRelu", "Pad", "PRelu", "ReduceMean", "Reshape"),
    *("Resize", "Sigmoid", "Slice", "Softmax", "Split", "Sub", "Transpose"),
]
_OF_QOPERATORS = [*quantized.STEPS, *["QLinearConv"] * 3]
_RICH = [
    *windows.STEPS,
    *resizing.STEPS,
    *matrices.STEPS,
    *recurrent.STEPS,
    *control.STEPS,
    *moves.STEPS,
]
_STYLES = ("any", "any", "any", "integers", "images", "qdq", "qdq", "qoperators")
_MOST_ATTEMPTS = 200
_OPSETS = (7, 9, 10, 11, 12, 13, 13, 14, 16, 17, 18, 19, 20, 21, 21, 22, 23, 24, 26, 28, 29, 29)


def generate(seed, styles=_STYLES):
    """The seeds take turns among the operators, so that a rare one is not left to chance."""
    g, featured = Graph(seed), list(STEPS)[seed % len(STEPS)]
    for _ in range(_MOST_ATTEMPTS):
        _start(g, featured, styles)
        before = g.between(0, 3)
        grow(g, before)
        if grow(g, 1, featured):
            grow(g, g.between(2, 7 - before))
            if specimen := OnnxSpecimen.of(g):
                return specimen
    raise AssertionError(f"{featured} fits no graph of the seed {seed}")


def _start(g, featured, styles):
    """Empty the graph, choose its style, and give it a first input."""
    g.take_back((0, 0, 0))
    style = g.one_of(*styles)
    g.opset = g.one_of(*(opset for opset in _OPSETS if exists(featured, opset)))
    is_quantized = style in ("qdq", "qoperators") and g.opset > 10
    g.is_qdq, g.prefers_integers = is_quantized and style == "qdq", style == "integers"
    g.has_16_bits = g.is_qdq and g.opset >= 21 and g.chance(0.4)

    is_image = style == "images" or (is_quantized and g.chance(0.7))
    if is_quantized and style == "qoperators":
        favourites, share = _OF_QOPERATORS, 0.8
    else:
        favourites, share = (_OF_IMAGES, 0.85) if is_image else (_RICH, 0.35)
    g.steps = STEPS
    g.choose_operator = lambda: g.one_of(*(favourites if g.chance(share) else STEPS))
    g.most_inputs = g.one_of(1, 1, 3, 6) if is_image else g.one_of(1, 4, 6, 8)
    g.offer(new_source(g, _image_shape(g), [FLOAT]) if is_image else new_source(g))


def _image_shape(g):
    batch, height = (1, g.between(12, 40)) if g.chance(0.5) else (g.between(1, 2), g.between(3, 9))
    width = [] if g.chance(0.15) else [g.between(2, 10)]
    return (batch, g.one_of(1, 2, 3, 4, 8), height, *width)
