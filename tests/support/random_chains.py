"""Random chains of ONNX operators, in float and with QDQ pairs."""

import math
import random

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

MOST_ELEMENTS = 3000


def model_of(nodes, constants, feeds, outputs):
    def described(name, array):
        code = helper.np_dtype_to_tensor_dtype(array.dtype)
        return helper.make_tensor_value_info(name, code, array.shape)

    graph = helper.make_graph(
        nodes,
        "chains",
        [described(*pair) for pair in feeds.items()],
        [onnx.ValueInfoProto(name=name) for name in outputs],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 21)], ir_version=10)


def by_onnxruntime(model, feeds):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.log_severity_level = 3  # Errors only.
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, feeds)


class Chain:
    """Each node is run as it is added, so that the next knows its input's shape and range."""

    def __init__(self, seed, is_quantized):
        self.seed, self.is_quantized = seed, is_quantized
        self.random, self.numbers = random.Random(seed), np.random.default_rng(seed)
        self.nodes, self.constants = [], {}
        self.code = self.one_of(np.int8, np.uint8)

        space = [self.one_of(1, 2, 4, 5, 6, 9) for _ in range(self.one_of(1, 2, 2, 2, 2, 3))]
        self.name = f"input_{seed}"
        self.feeds = {self.name: self.noise(self.one_of(1, 1, 2), self.one_of(1, 3, 4), *space)}
        self.values = dict(self.feeds)
        self.name = self.quantized(self.name)
        self.advance(convolve)
        while len(self.nodes) < (16 if is_quantized else 6):
            self.advance(self.one_of(*STEPS))

    def advance(self, step):
        if step in (convolve, spread, pool, normalize) and not 3 <= self.rank <= 5:
            return
        if step is choose and self.is_quantized:
            return  # One step of rounding may change a choice.
        name = step(self)
        if self.values[name].ndim and self.values[name].size <= MOST_ELEMENTS:
            self.name = self.quantized(name) if self.random.random() < 0.8 else name

    @property
    def shape(self):
        return self.values[self.name].shape

    @property
    def rank(self):
        return len(self.shape)

    def one_of(self, *choices):
        return self.random.choice(choices)

    def each(self, count, *choices):
        return self.random.choices(choices, k=count)

    def axis(self):
        return self.random.randrange(-self.rank, self.rank)

    def axes(self):
        chosen = self.random.sample(range(self.rank), self.random.randint(1, self.rank))
        return [axis - self.one_of(0, self.rank) for axis in chosen]

    def noise(self, *shape):
        return np.asarray(self.numbers.uniform(-1, 1, shape), np.float32)

    def constant(self, data):
        name = f"constant_{self.seed}_{len(self.constants)}"
        self.constants[name] = self.values[name] = np.asarray(data)
        return name

    def node(self, operator, *inputs, outputs=1, **attributes):
        """Gives one of its outputs."""
        names = [given if isinstance(given, str) else self.constant(given) for given in inputs]
        results = [f"{operator}_{self.seed}_{len(self.nodes)}_{n}" for n in range(outputs)]
        self.nodes.append(helper.make_node(operator, names, results, **attributes))
        known = {name: self.values[name] for name in names if name}
        arrays = by_onnxruntime(model_of(self.nodes[-1:], known, {}, results), {})
        self.values.update(zip(results, arrays, strict=True))
        return self.one_of(*results)

    def then(self, operator, *inputs, **attributes):
        return self.node(operator, self.name, *inputs, **attributes)

    def quantized(self, name):
        if not self.is_quantized:
            return name
        low, high = self.values[name].min(initial=0), self.values[name].max(initial=0)
        scale = np.float32((high - low) / 255 or 1)
        zero_point = self.code(round(-low / scale) + np.iinfo(self.code).min)
        whole = self.node("QuantizeLinear", name, scale, zero_point)
        return self.node("DequantizeLinear", whole, scale, zero_point)

    def weights(self, *shape, axis):
        if not self.is_quantized:
            return self.constant(self.noise(*shape))
        scales = (self.noise(*self.one_of((), (shape[axis],))) + 2) / 300
        whole = (self.noise(*shape) * 127).astype(np.int8)
        return self.node("DequantizeLinear", whole, scales, axis=axis)


def convolve(c):
    channels, rank = c.shape[1], c.rank - 2
    groups = c.one_of(1, *(n for n in range(1, channels + 1) if channels % n == 0))
    count, sizes = groups * c.one_of(1, 2, 4), c.each(rank, 1, 2, 3)
    dilations = c.each(rank, 1, 1, 2)
    spans = [(size - 1) * dilation for size, dilation in zip(sizes, dilations, strict=True)]
    return c.then(
        "Conv",
        c.weights(count, channels // groups, *sizes, axis=0),
        c.one_of("", c.noise(count)),
        group=groups,
        strides=c.each(rank, 1, 1, 2),
        dilations=dilations,
        pads=[span // 2 for span in spans] + [span - span // 2 for span in spans],
    )


def spread(c):
    groups, rank = c.one_of(1, 1, c.shape[1]), c.rank - 2
    return c.then(
        "ConvTranspose",
        c.weights(c.shape[1], c.one_of(1, 2), *c.each(rank, 2, 3), axis=1),
        group=groups,
        strides=c.each(rank, 1, 2, 3),
        pads=c.each(rank, 0, 1) + [0] * rank,
    )


def pool(c):
    rank = c.rank - 2
    counting = c.one_of({}, {"count_include_pad": 0}, {"count_include_pad": 1})
    return c.then(
        "AveragePool" if counting else "MaxPool",
        kernel_shape=[c.one_of(2, 3) if extent > 1 else 2 for extent in c.shape[2:]],
        strides=c.each(rank, 1, 2),
        pads=c.one_of([1] * rank + [0] * rank, [0] * rank + [1] * rank, [1] * 2 * rank),
        ceil_mode=c.one_of(0, 1),
        **counting,
    )


def normalize(c):
    scale, bias, mean, variance = (c.noise(c.shape[1]) for _ in range(4))
    match c.one_of("Batch", "Instance", "Layer"):
        case "Batch":
            return c.then("BatchNormalization", scale, bias, mean, variance + 2)
        case "Instance":
            return c.then("InstanceNormalization", scale, bias, epsilon=1.0)
    shape = c.shape[(axis := c.axis()) :]
    return c.then("LayerNormalization", c.noise(*shape), c.noise(*shape), axis=axis, epsilon=1.0)


def transpose(c):
    return c.then("Transpose", perm=c.random.sample(range(c.rank), c.rank))


def reshape(c):
    shape, at = list(c.shape), c.random.randrange(c.rank)
    factor = c.one_of(*(n for n in range(1, shape[at] + 1) if shape[at] % n == 0))
    split = [*shape[:at], factor, -1, *shape[at + 1 :]] if c.rank < 6 else [-1]
    merged = [*shape[:at], -1, *shape[at + 2 :]]
    squeezed = [extent for extent in shape if extent > 1] or [1]
    return c.then("Reshape", c.one_of(split, merged, squeezed, c.random.sample(shape, c.rank)))


def cut(c):
    axes = c.axes()
    steps = c.each(len(axes), 1, 1, 2, -1, -2)
    starts = [c.random.randrange(-c.shape[axis], c.shape[axis]) for axis in axes]
    return c.then("Slice", starts, [step * 10**6 for step in steps], axes, steps)


def pad(c):
    axes, mode = c.axes()[:2], c.one_of("constant", "constant", "edge", "reflect", "wrap")
    amounts = [c.random.randrange(min(c.shape[axis], 3)) for axis in axes * 2]
    return c.then("Pad", amounts, c.one_of("", c.noise()), axes, mode=mode)


def gather(c):
    extent = c.shape[axis := c.axis()]
    if c.one_of(False, True):
        indices = c.numbers.integers(-extent, extent, c.shape)
        return c.then("GatherElements", indices, axis=axis)
    indices = c.numbers.integers(-extent, extent, c.one_of((), (1,), (3,), (2, 2)))
    return c.then("Gather", indices, axis=axis)


def repeat(c):
    if c.one_of(False, True):
        return c.then("Tile", c.each(c.rank, 1, 1, 2))
    return c.then("Expand", [c.one_of(1, 3) if extent == 1 else 1 for extent in c.shape])


def resize(c):
    if c.rank != 4:
        return c.then("Resize", "", np.float32(c.each(c.rank, 1, 1, 2)))
    return c.then(
        "Resize",
        "",
        np.float32([1, 1, *c.each(2, 1, 2, 2, 3)]),
        mode=c.one_of("nearest", "linear", "linear", "cubic"),
        coordinate_transformation_mode=c.one_of("half_pixel", "asymmetric"),
    )


def join(c):
    axis = c.axis()
    if c.shape[axis] % 2 == 0 and c.one_of(False, True):
        return c.then("Split", axis=axis, num_outputs=2, outputs=2)
    parts = [c.name, c.quantized(c.one_of(curve, lambda c: c.constant(c.noise(*c.shape)))(c))]
    return c.node("Concat", *c.random.sample(parts, 2), axis=axis)


def curve(c):
    name = c.one_of("Relu", "Clip", "Tanh", "LeakyRelu", "HardSwish", "Abs", "Neg", "Elu")
    low = c.noise() - np.float32(0.5)
    return c.then(name, *([low, low + np.float32(2)] if name == "Clip" else []))


def combine(c):
    match c.one_of("constant", "constant", "reduced", "reordered"):
        case "constant":
            shape = [c.one_of(1, extent) if extent > 1 else c.one_of(1, 1, 2) for extent in c.shape]
            other = c.constant(c.noise(*shape[c.random.randint(0, c.rank) :]))
        case "reduced":
            other = c.then("ReduceMax", c.axes())
        case _:
            other = c.node("Reshape", transpose(c), list(c.shape))
    pair = c.random.sample([c.name, c.quantized(other)], 2)
    return c.node(c.one_of("Add", "Add", "Sub", "Mul", "Mul", "Max", "Min"), *pair)


def reduce(c):
    name = c.one_of("Mean", "Mean", "Sum", "Max", "Min", "L1", "L2", "LogSumExp")
    return c.then(f"Reduce{name}", c.axes()[:2], keepdims=c.one_of(0, 1))


def along(c):
    name = c.one_of("Softmax", "LogSoftmax", "CumSum")
    if name == "CumSum":
        return c.then(name, c.axis(), reverse=c.one_of(0, 1), exclusive=c.one_of(0, 1))
    return c.then(name, axis=c.axis())


def multiply(c):
    count = c.one_of(1, 3, 8)
    match c.one_of("right", "right", "left", "itself") if c.rank > 1 else "right":
        case "right":
            product = c.then("MatMul", c.weights(c.shape[-1], count, axis=1))
            bias = c.quantized(c.constant(c.noise(count)))
            return c.one_of(product, c.node("Add", bias, product))
        case "left":
            return c.node("MatMul", c.weights(count, c.shape[-2], axis=0), c.name)
    order = [*range(c.rank - 2), c.rank - 1, c.rank - 2]
    return c.then("MatMul", c.then("Transpose", perm=order))


def choose(c):
    """Among values that are far apart, so that rounding decides nothing."""
    axis = c.axis()
    ranks = c.numbers.permutation(math.prod(c.shape)).reshape(c.shape).astype(np.float32)
    keys = c.node("Add", c.node("Tanh", c.name), ranks * 3)
    match c.one_of("ArgMax", "TopK", "Where", "Scatter"):
        case "ArgMax":
            return c.then("GatherElements", c.node("ArgMax", keys, axis=axis), axis=axis)
        case "TopK":
            best = c.node("TopK", keys, [min(c.shape[axis], 2)], axis=axis, outputs=2)
            return c.node("Cast", best, to=TensorProto.FLOAT)
        case "Where":
            is_low = c.node("Less", keys, np.float32(ranks.size // 2 * 3 + 1.5))
            return c.node("Where", is_low, c.name, c.noise(c.shape[-1]))
    indices = c.numbers.integers(0, c.shape[axis], c.shape)
    return c.then("ScatterElements", indices, curve(c), axis=axis, reduction="add")


STEPS = [
    *(convolve, spread, pool, normalize, multiply, reduce, along, curve, choose),
    *(transpose, reshape, combine) * 2,
    *(cut, pad, gather, repeat, resize, join),
]
