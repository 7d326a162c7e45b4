"""Models that each hold many cases of one operator, side by side, so that one build tests all."""

import numpy as np

from support.models import Model


def convolutions(dtype="int8"):
    m = Model(dtype, seed=1)
    image, deep = m.input((1, 8, 8, 3)), m.input((2, 5, 7, 8))
    m.conv(image, 5, 3, stride=2)  # The padding is uneven.
    m.conv(image, 16, (2, 5), stride=(3, 1), activation="relu")
    m.conv(image, 1, 3, dilation=(2, 3), activation="relu6", bias=None)
    m.conv(image, 7, 1, per_channel=False)
    m.conv(image, 3, 8, padding="valid")
    m.conv(image, 4, 11, activation="relu1")  # The window is larger than the input.
    m.conv(deep, 18, 1, activation="relu", zero_point=-128)
    m.conv(deep, 9, 1, stride=2)
    m.conv(deep, 33, 3, activation="relu", zero_point=-128)
    m.conv(deep, 6, (1, 2), dilation=2, stride=(1, 2), padding="valid")
    m.conv(deep, 4, (3, 1))
    m.conv(m.input((1, 13, 1, 5)), 10, (4, 3), stride=(2, 1))
    m.conv(m.input((1, 12, 2, 6)), 8, 2, padding="valid")
    m.conv(m.input((1, 3, 4, 70)), 6, 3, activation="relu")
    m.conv(m.input((1, 1, 1, 1)), 2, 3)
    return m


def depthwise_convolutions(dtype="int8"):
    m = Model(dtype, seed=2)
    x = m.input((2, 6, 8, 12))
    m.depthwise(x, 3, activation="relu", zero_point=-128)
    m.depthwise(x, 3, stride=2, activation="relu6")
    m.depthwise(x, 5, bias=None)
    m.depthwise(x, (2, 3), dilation=(3, 2), stride=(1, 3), per_channel=False)
    m.depthwise(x, 1, activation="relu1")
    m.depthwise(x, (4, 1), padding="valid")
    m.depthwise(x, (1, 2), dilation=9)  # Some pixels read only padding.
    m.depthwise(m.input((1, 3, 15, 37)), 3)
    m.depthwise(m.input((1, 1, 1, 16)), 3)
    return m


def grouped_convolutions(dtype="int8"):
    m = Model(dtype, seed=3)
    m.depthwise(m.input((1, 7, 6, 1)), (4, 3), multiplier=8, stride=2, activation="relu")
    m.depthwise(m.input((2, 5, 5, 3)), 3, multiplier=2, dilation=2)
    m.depthwise(m.input((1, 4, 4, 3)), 2)
    m.conv(m.input((1, 4, 5, 6)), 9, 3, groups=3)
    return m


def dense_layers(dtype="int8"):
    m = Model(dtype, seed=4)
    m.dense(m.input((1, 1)), 1)
    m.dense(m.input((1, 37)), 11, per_channel=False, activation="relu")
    m.dense(m.input((5, 64)), 20, bias=None)
    m.dense(m.input((1, 3, 2, 7)), 6, depth=42, activation="relu6")
    m.dense(m.input((2, 2, 10)), 3, keep_dims=True)
    m.dense(m.input((1, 1280)), 2, per_channel=False)
    m.dense(m.input((1, 1100)), 5)
    m.dense(m.input((1, 130)), 131)
    return m


def pools(dtype="int8"):
    m = Model(dtype, seed=5)
    x, odd = m.input((2, 7, 8, 19)), m.input((1, 5, 5, 3))
    for kind in ("max", "average"):
        m.pool(kind, x, 2)
        m.pool(kind, x, 3, stride=2, padding="same", activation="relu")
        m.pool(kind, x, (7, 8))
        m.pool(kind, odd, (2, 4), stride=1, padding="same", activation="relu1")
        m.pool(kind, odd, 9, stride=(1, 3), padding="same")
    return m


def additions(dtype="int8"):
    m = Model(dtype, seed=6)
    x = m.input((2, 3, 5, 21))
    m.add(x, m.input(x.shape), activation="relu")
    m.add(x, x)
    m.add(x, m.constant((21,)), activation="relu6")
    m.add(m.constant(x.shape), x)
    m.add(x, m.input((2, 1, 1, 21), scale=0.0003))
    m.add(m.input((2, 3, 5, 1)), x)
    m.add(m.input((1, 3, 1, 4)), m.input((2, 1, 5, 1)))
    m.add(m.input((7,)), m.input((1,)), scale=0.01, zero_point=127)
    m.add(m.input((4, 9), zero_point=-128), m.input((4, 9), zero_point=127))
    return m


def elementwise(dtype="int8"):
    m = Model(dtype, seed=11)
    x = m.input((2, 3, 4, 9))
    m.multiply(x, m.input(x.shape))
    m.multiply(x, m.input((2, 1, 1, 9)), activation="relu")
    m.multiply(x, x)
    m.add(x, m.input((4, 9)), name="Sub")
    m.add(m.constant((1,)), x, name="Sub", activation="relu")
    m.apply("PRELU", [x, m.constant((1, 1, 9), scale=0.004)], m.tensor(x.shape))
    m.unchanged("MINIMUM", [x, m.constant((), scale=x.scale, zero_point=x.zero_point)], x.shape)
    m.unchanged("MAXIMUM", [x, m.input((4, 1), x.scale, x.zero_point)], x.shape)
    m.relu(x, "RELU6")
    m.relu(x, scale=0.0171, zero_point=-128)
    m.relu(m.relu(m.conv(x, 4), "RELU6"))
    return m


def rearrangements(dtype="int8"):
    m = Model(dtype, seed=12)
    x, everything = m.input((2, 5, 4, 3)), slice(None)
    m.pad(x, [(0, 0), (2, 1), (0, 3), (1, 0)])
    m.pad(x, [(1, 0), (0, 1), (0, 0), (0, 0)], value=7)
    m.conv(m.pad(x, [(0, 0), (4, 1), (3, 2), (0, 0)]), 4, 2, stride=2, padding="valid")
    m.conv(m.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], value=99), 2, 3, padding="valid")
    m.conv(m.pad(x, [(0, 0), (0, 0), (1, 0), (0, 0)]), 2, 1, stride=(1, 3))
    m.pool(
        "max", m.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)], -128 if dtype == "int8" else -np.inf), 3
    )
    for order in [(0, 2, 3, 1), (0, 3, 1, 2), (0, 1, 3, 2), (3, 2, 1, 0)]:
        m.transpose(x, order)
    m.transpose(m.transpose(x, (0, 3, 1, 2)), (0, 2, 3, 1))
    m.take(x, [1, slice(1, 4), everything, everything])
    m.take(x, [everything, slice(1, None, 2), slice(None, -1), 2])
    m.take(x, [slice(1, 2), slice(None, None, -1), everything, slice(2, 0, -1)])
    m.unchanged("SLICE", [x, m.integers([0, 2, 1, 0]), m.integers([-1, 2, 3, -1])], (2, 2, 3, 3))

    m.split(x, [2, 2], 2)
    m.split(x, [1, 3, 1], 1)
    m.split(x, None, 3)
    deep = m.unchanged(
        "SPACE_TO_DEPTH", [m.input((2, 6, 4, 3))], (2, 3, 2, 12), "SpaceToDepthOptions", blockSize=2
    )
    m.unchanged(
        "DEPTH_TO_SPACE", [m.pool("max", deep, 2)], (2, 2, 2, 3), "DepthToSpaceOptions", blockSize=2
    )

    pooled = m.pool("max", x, 1)
    for axis in (0, 1, 2, -1):
        m.concatenate([pooled, x, pooled], axis)
    m.unchanged("PACK", [x, pooled], (2, 2, 5, 4, 3), "PackOptions", valuesCount=2, axis=1)
    return m


def reductions(dtype="int8"):
    m = Model(dtype, seed=13)
    x = m.input((2, 23, 5, 6))
    for axes in ([1, 2], [1], [2], [-1], [0], [1, 2, 3], [0, 3]):
        m.mean(x, axes, keep_dims=len(axes) == 1)
    for axes in ([1, 2], [3]):
        m.mean(x, axes, name="SUM")
        m.mean(x, axes, name="REDUCE_MAX")
    for name, axis in (("ArgMax", 3), ("ArgMin", 1)):
        y = m.writer.tensor(name, np.delete(x.shape, axis).tolist(), "int32")
        m.apply(
            f"ARG_{name[3:].upper()}", [x, m.integers([axis])], y, f"{name}Options", outputType=2
        )
    m.mean(m.input((1, 1, 50, 4)), [1, 2])
    m.mean(m.input((1, 40, 3)), [1], keep_dims=False)
    wide = m.input((1, 3, 2, 37))  # Whole vectors of channels, and some left over.
    for name, axes in (("MEAN", [1, 2]), ("SUM", [2]), ("REDUCE_MAX", [1])):
        m.mean(wide, axes, name=name)
    return m


def transposed_convolutions(dtype="int8"):
    m = Model(dtype, seed=16)
    x = m.input((2, 4, 3, 5))
    m.transposed_conv(x, 4, 2, 2)
    m.transposed_conv(x, 3, 3, 2, activation="relu")
    m.transposed_conv(x, 2, (5, 4), (3, 2), "valid", bias=None)
    m.transposed_conv(x, 6, (1, 3), (2, 1), per_channel=False)
    m.transposed_conv(x, 1, 4, (2, 3))
    return m


def matrix_products(dtype="int8"):
    m = Model(dtype, seed=17)
    m.matmul(m.input((3, 7)), m.constant((7, 5)))
    m.matmul(m.input((2, 4, 6)), m.input((2, 5, 6)), adjoint=(False, True))
    m.matmul(m.input((2, 1, 6, 3)), m.constant((4, 2, 6)), adjoint=(True, True))
    m.matmul(m.input((1, 3, 2, 9)), m.input((1, 3, 9, 4)))
    return m


def resizings(dtype="int8"):
    m = Model(dtype, seed=14)
    x = m.input((2, 5, 7, 9))
    for kind in ("nearest", "bilinear"):
        m.resize(kind, x, (10, 14), centres=True)
        m.resize(kind, x, (13, 3), corners=True)
        m.resize(kind, x, (2, 11))
        m.resize(kind, x, (1, 1), corners=True)
        m.resize(kind, x, (3, 16), centres=True)
    return m


def wide_filters():
    m = Model(seed=15)
    m.conv(m.input((1, 2, 150, 3)), 4, (1, 41), dilation=(1, 2))
    m.conv(m.input((1, 1, 300, 2)), 4, (1, 51))
    return m


def rounding_ties():
    """Factors that are powers of two put many sums exactly between two outputs."""
    m = Model(seed=7)
    x = m.input((1, 6, 6, 8), scale=0.5, zero_point=0)
    small = m.rng.integers(-2, 3, (8, 1, 1, 8))
    factors = 0.5 ** np.arange(1, 9)
    for options in ({"zero_point": 0}, {"zero_point": -128}, {"activation": "relu"}):
        options = {"scale": 0.25, "bias": np.arange(8) - 4, **options}
        m.conv(x, 8, 1, weights=small, factors=factors / 2, **options)
        m.conv(x, 8, 1, weights=small, factors=factors * 0.75, **options)
        m.depthwise(x, 1, weights=1, factors=factors / 2, **options)
        m.dense(x, 8, weights=small[:, 0, 0], factors=0.125, **options)
    m.add(x, m.input(x.shape, scale=0.25, zero_point=3), scale=1.0, zero_point=0)
    return m


def extreme_values():
    """No two layers have the same weights, or they might share a product that does not round."""
    m = Model(seed=8)
    for zero_point, channels in ((-128, 32), (127, 40)):
        x = m.input((1, 4, 5, channels), zero_point=zero_point)
        for weights in (-128, 127, m.rng.choice([-128, 127], (6, 3, 3, channels))):
            m.conv(x, 6, 3, weights=weights, factors=1e-5, zero_point=-1 - zero_point)
        m.depthwise(x, 3, weights=-128, factors=4e-4, zero_point=zero_point)
        m.depthwise(x, 3, weights=127, factors=4e-4, activation="relu", zero_point=0)
    return m


def extreme_scales():
    """Dead channels, shifts far apart, and factors above one."""
    m = Model(seed=9)
    x = m.input((1, 3, 4, 8), zero_point=0)
    factors = [1e-3, 2e-12, 0.0, 3e-8, 1e-7, 0.3, 2e-3, 1e-9]
    bias = [5, 2**30, 77, -(2**30) + 10**7, 5 * 10**6, 0, -(2**29), 5 * 10**8]
    large = [0.5, 0.9, 1.0, 1.5, 2.0, 5.0, 0.51, 0.2]
    for options in ({}, {"activation": "relu", "zero_point": -128}):
        m.conv(x, 8, 3, factors=factors, bias=bias, **options)
        m.depthwise(x, 3, factors=factors, bias=bias, **options)
        m.conv(x, 8, 1, factors=large, weights=np.eye(8)[:, None, None], bias=1, **options)
        m.depthwise(x, 1, factors=large, weights=-1, bias=0, **options)
    m.conv(x, 2, 1, factors=3e-8, bias=[2**31 - 1000, -(2**31) + 1000])  # These sums wrap.
    return m


def vector_sampler(dtype="int8"):
    """Each vector kernel at each vector width."""
    m = Model(dtype, seed=10)
    x = m.input((1, 4, 5, 3))
    for channels, activation in ((5, "relu6"), (9, None), (35, "relu1")):
        x = m.conv(x, channels, (1, 2), activation=activation)
        x = m.add(x, m.depthwise(x, 2))
        m.pool("max", x)
    m.pool("average", x)
    y = m.dense(m.conv(x, 16, 1), 20, depth=320)
    if dtype == "int8":
        m.dequantize(y)
    return m


IN_BOTH_TYPES = [
    convolutions,
    depthwise_convolutions,
    grouped_convolutions,
    dense_layers,
    pools,
    additions,
    elementwise,
    rearrangements,
    reductions,
    transposed_convolutions,
    resizings,
    matrix_products,
]
INTEGER_EDGES = [rounding_ties, extreme_values, extreme_scales, wide_filters]
