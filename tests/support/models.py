"""Small .tflite models with seeded random weights, scaled so that few outputs saturate."""

import math

import numpy as np

from tflite_writer import TfliteWriter

ACTIVATIONS = {None: 0, "relu": 1, "relu1": 2, "relu6": 3, "tanh": 4}
PADDINGS = {"same": 0, "valid": 1}


def pair(value):
    return (value, value) if isinstance(value, int) else tuple(value)


def limits(dtype):
    return (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


class Model:
    """Each method adds an operator and returns its output. Unread results become model outputs."""

    def __init__(self, dtype="int8", seed=0):
        """A type such as "float32/float16" names the weights' too."""
        dtype, _, weight_type = dtype.partition("/")
        self.dtype = dtype
        self.weight_type = weight_type or ("float32" if dtype == "float32" else "int8")
        self.fineness = 1 / 256 if dtype == "int16" else 1
        self.rng = np.random.default_rng(seed)
        self.writer = TfliteWriter()
        self.inputs = []
        self.unread = []
        self.bounds = {}

    def tensor(self, shape, scale=None, zero_point=None, *, dtype=None, name=None, data=None):
        dtype = dtype or self.dtype
        name = name or f"t{len(self.writer.graph.tensors)}"
        if dtype in ("float32", "bool") or (dtype in ("int32", "int64") and scale is None):
            return self.writer.tensor(name, shape, dtype, data=data)
        scale = self.rng.uniform(0.02, 0.06) * self.fineness if scale is None else scale
        if self.dtype == "int16" or (self.dtype == "uint8" and zero_point == -128):
            zero_point = 0
        if zero_point is None:
            zero_point = self.rng.integers(-40, 40) + 128 * (dtype == "uint8")
        return self.writer.tensor(name, shape, dtype, scale, zero_point, data=data)

    def input(self, shape, scale=None, zero_point=None, *, within=None, **options):
        """`within` gives the least and the greatest stored value of its samples."""
        self.inputs.append(self.tensor(shape, scale, zero_point, **options))
        self.bounds[self.inputs[-1]] = within
        return self.inputs[-1]

    def constant(self, shape, **options):
        return self.tensor(shape, data=self.values(shape, self.dtype), **options)

    def integers(self, values):
        return self.writer.tensor("integers", np.shape(values), "int32", data=values)

    def values(self, shape, dtype, within=None):
        if dtype == "float32":
            drawn = self.rng.uniform(*within, shape) if within else self.rng.standard_normal(shape)
            return np.asarray(drawn, dtype)
        return self.rng.integers(*(within or limits(dtype)), shape, dtype, endpoint=True)

    def apply(self, name, inputs, output, options=None, **values):
        self.writer.operator(name, inputs, [output], options, **values)
        self.unread = [tensor for tensor in self.unread if tensor not in inputs] + [output]
        return output

    def content(self, outputs=None):
        return self.writer.finish(self.inputs, outputs or self.unread)

    def save(self, path, outputs=None):
        path.write_bytes(self.content(outputs))
        return path

    def samples(self, count):
        """Random inputs with a leading axis of runs. The first two are the extremes."""
        arrays = []
        for tensor in self.inputs:
            within = self.bounds.get(tensor)
            arrays.append(self.values((count, *tensor.shape), tensor.dtype, within))
            if tensor.dtype != "float32" and count > 2:
                arrays[-1][0], arrays[-1][1] = within or limits(tensor.dtype)
        return arrays

    # Operators

    def conv(self, x, channels, kernel=3, *, groups=1, **options):
        shape = (channels, *pair(kernel), x.shape[3] // groups)
        return self._windowed("CONV_2D", "Conv2DOptions", x, shape, 0, {}, **options)

    def depthwise(self, x, kernel=3, *, multiplier=1, **options):
        shape, extra = (1, *pair(kernel), x.shape[3] * multiplier), {"depthMultiplier": multiplier}
        return self._windowed(
            "DEPTHWISE_CONV_2D", "DepthwiseConv2DOptions", x, shape, 3, extra, **options
        )

    def dense(self, x, channels, *, depth=None, keep_dims=False, activation=None, **options):
        depth = depth or x.shape[-1]
        leading = x.shape[:-1] if keep_dims else (math.prod(x.shape) // depth,)
        inputs, y = self._filter(x, (channels, depth), 0, (*leading, channels), **options)
        return self.apply(
            "FULLY_CONNECTED",
            inputs,
            y,
            "FullyConnectedOptions",
            fusedActivationFunction=ACTIVATIONS[activation],
            keepNumDims=keep_dims,
        )

    def pool(self, kind, x, kernel=2, *, stride=None, padding="valid", activation=None):
        kernel, stride = pair(kernel), pair(stride or kernel)
        shape = (x.shape[0], *_slide(x, kernel, stride, (1, 1), padding), x.shape[3])
        return self.apply(
            f"{kind.upper()}_POOL_2D",
            [x],
            self.tensor(shape, x.scale, x.zero_point),
            "Pool2DOptions",
            padding=PADDINGS[padding],
            strideH=stride[0],
            strideW=stride[1],
            filterHeight=kernel[0],
            filterWidth=kernel[1],
            fusedActivationFunction=ACTIVATIONS[activation],
        )

    def add(self, a, b, *, name="Add", activation=None, scale=None, zero_point=None):
        scale = scale or (a.scale and 0.9 * (a.scale + b.scale))
        y = self.tensor(np.broadcast_shapes(a.shape, b.shape), scale, zero_point)
        code = ACTIVATIONS[activation]
        return self.apply(name.upper(), [a, b], y, f"{name}Options", fusedActivationFunction=code)

    def reshape(self, x, shape):
        y = self.tensor(shape, x.scale, x.zero_point, dtype=x.dtype)
        return self.apply("RESHAPE", [x, self.integers(shape)], y)

    def softmax(self, x, beta=1.0, *, dtype=None):
        steps = 2**15 if self.dtype == "int16" else 2**16 if dtype == "int16" else 256
        y = self.tensor(
            x.shape, 1 / steps, 0 if self.dtype == "uint8" else -steps // 2, dtype=dtype
        )
        return self.apply("SOFTMAX", [x], y, "SoftmaxOptions", beta=beta)

    def quantize(self, x, dtype="int8", scale=None, zero_point=None):
        return self.apply("QUANTIZE", [x], self.tensor(x.shape, scale, zero_point, dtype=dtype))

    def dequantize(self, x):
        return self.apply("DEQUANTIZE", [x], self.tensor(x.shape, dtype="float32"))

    def multiply(self, a, b, *, activation=None):
        y = self.tensor(
            np.broadcast_shapes(a.shape, b.shape),
            a.scale and 90 / self.fineness * a.scale * b.scale,
        )
        code = ACTIVATIONS[activation]
        return self.apply("MUL", [a, b], y, "MulOptions", fusedActivationFunction=code)

    def unchanged(self, name, inputs, shape, options=None, **values):
        """An operator whose output is coded like its first input."""
        x = inputs[0]
        y = self.tensor(shape, x.scale, x.zero_point, dtype=x.dtype)
        return self.apply(name, inputs, y, options, **values)

    def relu(self, x, name="RELU", **coding):
        if coding:
            return self.apply(name, [x], self.tensor(x.shape, **coding))
        return self.unchanged(name, [x], x.shape)

    def pad(self, x, amounts, value=None):
        shape = [extent + sum(pair) for extent, pair in zip(x.shape, amounts, strict=True)]
        if value is None:
            return self.unchanged("PAD", [x, self.integers(amounts)], shape)
        fill = self.tensor((1,), x.scale, x.zero_point, dtype=x.dtype, data=[value])
        return self.unchanged("PADV2", [x, self.integers(amounts), fill], shape)

    def transpose(self, x, order):
        return self.unchanged("TRANSPOSE", [x, self.integers(order)], [x.shape[a] for a in order])

    def concatenate(self, parts, axis):
        shape = np.concatenate([np.empty(part.shape) for part in parts], axis).shape
        return self.unchanged("CONCATENATION", parts, shape, "ConcatenationOptions", axis=axis)

    def take(self, x, index):
        """`index` is what NumPy takes: a slice or a number for each axis."""
        bounds, masks = [], {"beginMask": 0, "endMask": 0, "shrinkAxisMask": 0}
        for axis, item in enumerate(index):
            if isinstance(item, int):
                masks["shrinkAxisMask"] |= 1 << axis
                item = slice(item, item + 1)
            masks["beginMask"] |= (item.start is None) << axis
            masks["endMask"] |= (item.stop is None) << axis
            bounds.append((item.start or 0, item.stop or 0, item.step or 1))
        inputs = [x, *(self.integers(column) for column in zip(*bounds, strict=True))]
        shape = np.empty(x.shape)[tuple(index)].shape
        return self.unchanged("STRIDED_SLICE", inputs, shape, "StridedSliceOptions", **masks)

    def matmul(self, a, b, *, adjoint=(False, False)):
        arrays = (np.zeros(t.shape) for t in (a, b))
        left, right = (
            x.swapaxes(-1, -2) if flag else x for x, flag in zip(arrays, adjoint, strict=True)
        )
        y = self.tensor((left @ right).shape, a.scale and 300 / self.fineness * a.scale * b.scale)
        return self.apply(
            "BATCH_MATMUL", [a, b], y, "BatchMatMulOptions", adjX=adjoint[0], adjY=adjoint[1]
        )

    def curve(self, name, x, **values):
        coding = {"LOGISTIC": (1 / 256, -128), "TANH": (1 / 128, 0)}
        if self.dtype == "int16":
            coding = dict.fromkeys(coding, (2**-15, 0))
        y = self.tensor(
            x.shape, *coding.get(name, [x.scale and x.scale * self.rng.uniform(0.4, 1.2)])
        )
        return self.apply(name, [x], y, "LeakyReluOptions" if values else None, **values)

    def split(self, x, sizes, axis):
        """Equal sizes make a SPLIT, others a SPLIT_V, and none an UNPACK."""
        ends = np.cumsum(sizes or [1] * x.shape[axis])[:-1]
        arrays = [a if sizes else a.squeeze(axis) for a in np.split(np.empty(x.shape), ends, axis)]
        parts = [self.tensor(array.shape, x.scale, x.zero_point) for array in arrays]
        write, count = self.writer.operator, len(parts)
        if not sizes:
            write("UNPACK", [x], parts, "UnpackOptions", num=count, axis=axis)
        elif len(set(sizes)) == 1:
            write("SPLIT", [self.integers(axis), x], parts, "SplitOptions", numSplits=count)
        else:
            inputs = [x, self.integers(sizes), self.integers(axis)]
            write("SPLIT_V", inputs, parts, "SplitVOptions", numSplits=count)
        self.unread = [tensor for tensor in self.unread if tensor != x] + parts
        return parts

    def transposed_conv(
        self, x, channels, kernel, stride, padding="same", activation=None, **options
    ):
        kernel, stride = pair(kernel), pair(stride)
        extents = [
            extent * step + (max(size - step, 0) if padding == "valid" else 0)
            for extent, size, step in zip(x.shape[1:3], kernel, stride, strict=True)
        ]
        shape = (x.shape[0], *extents, channels)
        (_, weights, *bias), y = self._filter(
            x, (channels, *kernel, x.shape[3]), 0, shape, **options
        )
        return self.apply(
            "TRANSPOSE_CONV",
            [self.integers(shape), weights, x, *bias],
            y,
            "TransposeConvOptions",
            padding=PADDINGS[padding],
            strideH=stride[0],
            strideW=stride[1],
            fusedActivationFunction=ACTIVATIONS[activation],
        )

    def mean(self, x, axes, *, keep_dims=True, name="MEAN"):
        shape = np.empty(x.shape).max(axis=tuple(axes), keepdims=keep_dims).shape
        y = self.tensor(shape, x.scale and x.scale * self.rng.uniform(0.3, 1.2))
        if name != "MEAN":
            y = self.tensor(
                shape, x.scale and x.scale * (7.3 if name == "SUM" else 1), x.zero_point
            )
        return self.apply(name, [x, self.integers(axes)], y, "ReducerOptions", keepDims=keep_dims)

    def resize(self, kind, x, size, *, corners=False, centres=False):
        name = {"nearest": "NearestNeighbor", "bilinear": "Bilinear"}[kind]
        return self.unchanged(
            "RESIZE_BILINEAR" if kind == "bilinear" else "RESIZE_NEAREST_NEIGHBOR",
            [x, self.integers(size)],
            (x.shape[0], *size, x.shape[3]),
            f"Resize{name}Options",
            alignCorners=corners,
            halfPixelCenters=centres,
        )

    def _windowed(
        self,
        name,
        table,
        x,
        shape,
        axis,
        extra,
        *,
        stride=1,
        dilation=1,
        padding="same",
        activation=None,
        **options,
    ):
        stride, dilation = pair(stride), pair(dilation)
        output_shape = (x.shape[0], *_slide(x, shape[1:3], stride, dilation, padding), shape[axis])
        inputs, y = self._filter(x, shape, axis, output_shape, **options)
        return self.apply(
            name,
            inputs,
            y,
            table,
            padding=PADDINGS[padding],
            strideH=stride[0],
            strideW=stride[1],
            dilationHFactor=dilation[0],
            dilationWFactor=dilation[1],
            fusedActivationFunction=ACTIVATIONS[activation],
            **extra,
        )

    def _filter(
        self,
        x,
        shape,
        axis,
        output_shape,
        *,
        weights=None,
        bias="random",
        factors=None,
        per_channel=True,
        bias_type=None,
        scale=None,
        zero_point=None,
    ):
        """`factors` are what scales each channel's sum to the output."""
        channels, depth = shape[axis], math.prod(shape) // shape[axis]
        y = self.tensor(output_shape, scale, zero_point)
        if weights is None and self.dtype == "float32":
            weights = self.values(shape, "float32") / math.sqrt(depth)
        elif weights is None:
            weights = self.rng.integers(-127, 128, shape)
        weights = np.broadcast_to(weights, shape)

        scales = bias_scales = None
        if self.dtype != "float32":
            if factors is None:
                spread = self.rng.uniform(
                    0.4, 1.6, channels if per_channel and self.dtype != "uint8" else 1
                )
                factors = spread * 0.008 / math.sqrt(depth)
            scales = np.asarray(factors) * y.scale / x.scale
            bias_scales, bias_type = (
                scales * x.scale,
                bias_type or ("int64" if self.dtype == "int16" else "int32"),
            )
        if bias is None and self.dtype == "uint8":
            bias = 0  # LiteRT's convolution needs one.
        if isinstance(bias, str):
            bias = self.rng.standard_normal(channels) * (1 if scales is None else 2000)

        tensor, inputs = self.writer.tensor, [x, self._weights(weights, scales, axis)]
        if bias is not None:
            bias = np.broadcast_to(bias, channels)
            inputs.append(
                tensor("bias", [channels], bias_type or "float32", bias_scales, data=bias)
            )
        return inputs, y

    def _weights(self, values, scales, axis):
        tensor, shape = self.writer.tensor, values.shape
        if self.weight_type == "float16":
            expanded = tensor("expanded", shape, "float32")
            self.writer.operator(
                "DEQUANTIZE", [tensor("weights", shape, "float16", data=values)], [expanded]
            )
            return expanded
        if self.dtype == "uint8":
            return tensor("weights", shape, "uint8", scales, 119, data=values + 128)
        if self.dtype == "float32" and self.weight_type == "int8":
            scales = np.abs(values).max() / 127
            values = np.round(values / scales)
        return tensor("weights", shape, self.weight_type, scales, data=values, channel_axis=axis)


def _slide(x, kernel, stride, dilation, padding):
    for extent, size, step, gap in zip(x.shape[1:3], kernel, stride, dilation, strict=True):
        span = 1 if padding == "same" else (size - 1) * gap + 1
        yield (extent - span) // step + 1


def small_network(dtype="int8"):
    """One of most operators, with a branch."""
    m = Model(dtype)
    x = m.conv(m.input((1, 9, 8, 3), name="image"), 8, stride=2, activation="relu")
    x = m.add(x, m.conv(m.depthwise(x, activation="relu6"), 8, 1))
    x = m.pool("average", m.pool("max", x, 2, stride=1), 2)
    m.softmax(m.dense(m.reshape(x, (1, math.prod(x.shape))), 5))
    return m
