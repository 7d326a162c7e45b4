"""The operators as methods of `Sketch`, each of which records the nodes that it adds."""

import inspect
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, Concatenate, ParamSpec, overload

from snugnet.graph.tensor import Tensor
from snugnet.sketch import listing
from snugnet.sketch.builder import Results, SketchBuilder
from snugnet.sketch.operators import (
    arithmetic,
    camera,
    conversions,
    curves,
    custom,
    detections,
    filters,
    indexing,
    logic,
    models,
    moves,
    normalizations,
    recurrent,
    reductions,
    spectra,
    windows,
)
from snugnet.sketch.record import Recording
from snugnet.sketch.tensors import SketchTensor
from snugnet.support.defaults import none_is_default
from snugnet.support.errors import InputError

_P = ParamSpec("_P")

OPERATORS: dict[str, Callable[..., Results]] = {}
"""The function behind each method, for `supports` and `validate`."""


@overload
def _method(
    operator: Callable[Concatenate[SketchBuilder, _P], Tensor], name: str = ""
) -> Callable[Concatenate["Operators", _P], SketchTensor]: ...


@overload
def _method(
    operator: Callable[Concatenate[SketchBuilder, _P], Sequence[Tensor]], name: str = ""
) -> Callable[Concatenate["Operators", _P], tuple[SketchTensor, ...]]: ...


@overload
def _method(
    operator: Callable[Concatenate[SketchBuilder, _P], Results], name: str = ""
) -> Callable[Concatenate["Operators", _P], Any]: ...


def _method(operator: Callable[..., Results], name: str = "") -> Callable[..., Any]:
    """The method has the function's name, unless another is given."""
    name, operator = name or operator.__name__, none_is_default(operator)
    OPERATORS[name] = operator

    @wraps(operator)
    def method(self: "Operators", /, *arguments: Any, **attributes: Any) -> Any:
        g = SketchBuilder(name, self._record)
        try:
            results = g.apply(operator, *arguments, **attributes)
        except InputError as error:
            raise type(error)(f"{name}: {error}") from error.__cause__

        values = [results] if isinstance(results, Tensor) else results or []
        is_taken = any(each.origin.index == g.origin.index for each in g.spliced)
        line = listing.line(
            None if is_taken else g.origin.index, name, values, arguments, attributes
        )
        tensors = _record(self._record, g, values, line)
        return tensors[0] if isinstance(results, Tensor) else tensors or None

    _, *parameters = (signature := inspect.signature(operator)).parameters.values()
    own = inspect.Parameter("self", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    gives = SketchTensor if signature.return_annotation is Tensor else signature.empty
    vars(method)["__signature__"] = inspect.Signature([own, *parameters], return_annotation=gives)
    method.__name__, method.__qualname__ = name, f"Sketch.{name}"
    return method


def _record(
    record: Recording, g: SketchBuilder, results: Sequence[Tensor], line: str
) -> tuple[SketchTensor, ...]:
    record.nodes += g.nodes
    record.used.update(g.read)
    record.state.update((state.current, state) for state in g.state)
    record.listing += [line, *map(listing.model_line, g.spliced)]
    record.operators = 1 + max([g.origin.index, *(each.origin.index for each in g.spliced)])
    return tuple(record.add("virtual", result) for result in results)


class Operators:
    _record: Recording

    model = _method(models.model)
    update = _method(models.update)
    custom = _method(custom.custom)

    cast = _method(conversions.cast)
    quantize = _method(conversions.quantize)
    dequantize = _method(conversions.dequantize)
    with_scale = _method(conversions.with_scale)

    add = _method(arithmetic.add)
    sub = _method(arithmetic.sub)
    mul = _method(arithmetic.mul)
    div = _method(arithmetic.div)
    floor_div = _method(arithmetic.floor_div)
    mod = _method(arithmetic.mod)
    pow = _method(arithmetic.power, "pow")
    atan2 = _method(arithmetic.atan2)
    minimum = _method(arithmetic.minimum)
    maximum = _method(arithmetic.maximum)

    neg = _method(curves.neg, "neg")
    abs = _method(curves.absolute, "abs")
    sign = _method(curves.sign, "sign")
    floor = _method(curves.floor, "floor")
    ceil = _method(curves.ceil, "ceil")
    round = _method(curves.nearest, "round")
    sqrt = _method(curves.sqrt, "sqrt")
    rsqrt = _method(curves.rsqrt, "rsqrt")
    exp = _method(curves.exp, "exp")
    log = _method(curves.log, "log")
    sin = _method(curves.sin, "sin")
    cos = _method(curves.cos, "cos")
    erf = _method(curves.erf, "erf")

    clamp = _method(curves.clamp)
    relu = _method(curves.relu)
    leaky_relu = _method(curves.leaky_relu)
    elu = _method(curves.elu)
    gelu = _method(curves.gelu)
    silu = _method(curves.silu, "silu")
    softplus = _method(curves.softplus, "softplus")
    sigmoid = _method(curves.sigmoid, "sigmoid")
    tanh = _method(curves.tanh, "tanh")
    hard_sigmoid = _method(curves.hard_sigmoid, "hard_sigmoid")
    hard_swish = _method(curves.hard_swish, "hard_swish")

    equal = _method(logic.comparison("=="), "equal")
    not_equal = _method(logic.comparison("!="), "not_equal")
    less = _method(logic.comparison("<"), "less")
    less_equal = _method(logic.comparison("<="), "less_equal")
    greater = _method(logic.comparison(">"), "greater")
    greater_equal = _method(logic.comparison(">="), "greater_equal")
    where = _method(logic.where)
    bitwise_and = _method(logic.bitwise("&"), "bitwise_and")
    bitwise_or = _method(logic.bitwise("|"), "bitwise_or")
    bitwise_xor = _method(logic.bitwise("^"), "bitwise_xor")
    invert = _method(logic.invert)
    left_shift = _method(logic.left_shift, "left_shift")
    right_shift = _method(logic.right_shift, "right_shift")

    conv1d = _method(filters.conv1d)
    conv2d = _method(filters.conv2d)
    conv3d = _method(filters.conv3d)
    depthwise_conv2d = _method(filters.depthwise_conv2d)
    transposed_conv2d = _method(filters.transposed_conv2d)
    dense = _method(filters.dense)
    matmul = _method(filters.matmul)
    pool2d = _method(windows.pool2d)
    resize = _method(windows.resize)

    pixels = _method(camera.pixels)
    crop = _method(camera.crop)
    normalize = _method(camera.normalize)
    yolo_boxes = _method(detections.yolo_boxes)
    fomo_centroids = _method(detections.fomo_centroids)

    rnn = _method(recurrent.rnn)
    gru = _method(recurrent.gru)
    lstm = _method(recurrent.lstm)

    sum = _method(reductions.total, "sum")
    mean = _method(reductions.mean)
    prod = _method(reductions.prod)
    max = _method(reductions.largest, "max")
    min = _method(reductions.smallest, "min")
    all = _method(reductions.every, "all")
    any = _method(reductions.some, "any")
    logsumexp = _method(reductions.logsumexp)
    argmax = _method(reductions.argmax)
    argmin = _method(reductions.argmin)
    top_k = _method(reductions.top_k)
    cumsum = _method(reductions.cumsum)

    softmax = _method(normalizations.softmax)
    layer_norm = _method(normalizations.layer_norm)
    rms_norm = _method(normalizations.rms_norm)
    l2_normalize = _method(normalizations.l2_normalize)

    reshape = _method(moves.reshape)
    transpose = _method(moves.transpose)
    concatenate = _method(moves.concatenate)
    stack = _method(moves.stack)
    split = _method(moves.split)
    slice = _method(moves.sliced, "slice")
    pad = _method(moves.pad)
    flip = _method(moves.flip)
    tile = _method(moves.tile)
    broadcast_to = _method(moves.broadcast_to)
    depth_to_space = _method(moves.depth_to_space)
    space_to_depth = _method(moves.space_to_depth)

    gather = _method(indexing.gather)
    embedding = _method(indexing.embedding)
    gather_elements = _method(indexing.gather_elements)
    gather_nd = _method(indexing.gather_nd)
    scatter_nd = _method(indexing.scatter_nd)
    slice_at = _method(indexing.slice_at)
    replace_slice = _method(indexing.replace_slice)

    frames = _method(spectra.frames)
    rfft = _method(spectra.rfft)
    irfft = _method(spectra.irfft)
    fft = _method(spectra.fft)
    ifft = _method(spectra.ifft)
    magnitude = _method(spectra.magnitude)
    complex_mul = _method(spectra.complex_mul)
