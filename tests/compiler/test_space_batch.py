"""Space-to-batch and its inverse, alone and as an exporter's way to write dilation.

LiteRT is the reference, because Micro pads with whatever its arena holds.
"""

import math

from support.builds import compile_model, run_on_target
from support.models import Model
from support.reference import assert_same, litert_outputs


def to_batch(m, x, blocks, padding):
    axes = zip(x.shape[1:-1], blocks, padding, strict=True)
    extents = [(extent + sum(margin)) // block for extent, block, margin in axes]
    shape = (x.shape[0] * math.prod(blocks), *extents, x.shape[-1])
    return m.unchanged("SPACE_TO_BATCH_ND", [x, m.integers(blocks), m.integers(padding)], shape)


def to_space(m, x, blocks, crops):
    axes = zip(x.shape[1:-1], blocks, crops, strict=True)
    extents = [extent * block - sum(margin) for extent, block, margin in axes]
    shape = (x.shape[0] // math.prod(blocks), *extents, x.shape[-1])
    return m.unchanged("BATCH_TO_SPACE_ND", [x, m.integers(blocks), m.integers(crops)], shape)


def assert_matches_litert(m, target):
    content, samples = m.content(), m.samples(4)
    compilation = compile_model(content, target)
    assert_same(run_on_target(compilation.code, samples), litert_outputs(content, samples))
    return compilation


def operator_names(compilation):
    nodes = compilation.schedule.graph.nodes
    return [node.operator.name for node in nodes if node.operator.name != "view"]


def test_alone(dtype):
    m = Model(dtype)
    image, sound = m.input((2, 6, 5, 3), zero_point=9), m.input((2, 7, 3))
    to_batch(m, image, [2, 3], [[0, 2], [1, 3]])
    to_batch(m, image, [3, 1], [[0, 0], [0, 0]])
    to_batch(m, sound, [4], [[3, 2]])
    to_space(m, m.input((12, 3, 2, 3)), [2, 3], [[1, 0], [2, 1]])
    to_space(m, m.input((6, 4, 2)), [3], [[1, 2]])
    assert_matches_litert(m, "generic")


def test_the_pair_around_a_convolution_is_its_dilation(dtype, target):
    m = Model(dtype)
    image, sound = m.input((2, 7, 8, 4), zero_point=9), m.input((1, 13, 4))
    for layer in (
        lambda x: m.conv(x, 6, padding="valid"),
        lambda x: m.depthwise(x, padding="valid"),
    ):
        y = layer(to_batch(m, image, [2, 3], [[2, 3], [3, 4]]))
        m.relu(to_space(m, y, [2, 3], [[0, 1], [0, 1]]))

    causal = to_batch(m, m.pad(sound, [[0, 0], [8, 0], [0, 0]]), [4], [[0, 3]])
    for shape, kernel in [((4, 1, 6, 4), (1, 3)), ((4, 6, 1, 4), (3, 1))]:
        y = m.reshape(m.conv(m.reshape(causal, shape), 5, kernel, padding="valid"), (4, 4, 5))
        m.relu(to_space(m, y, [4], [[0, 3]]))
    assert operator_names(assert_matches_litert(m, target)) == ["convolution"] * 4


def test_pairs_that_are_no_plain_dilation():
    m = Model()
    x, none = (
        to_batch(m, m.input((1, 9, 8, 2), zero_point=9), [2, 2], [[1, 0], [0, 0]]),
        [[0, 0], [0, 0]],
    )
    m.conv(x, 3)
    to_space(m, m.conv(x, 3, stride=2), [2, 2], none)
    to_space(m, m.conv(x, 3), [4, 1], none)
    to_space(m, m.conv(x, 3, padding="valid"), [2, 2], [[2, 1], [0, 1]])
    to_space(m, m.conv(m.depthwise(x, dilation=2), 3, 1), [2, 2], [[1, 0], [0, 0]])
    to_space(m, m.conv(m.reshape(x, (4, 4, 5, 2)), 3), [2, 2], none)
    to_space(m, m.add(m.conv(x, 3), m.constant((3,))), [2, 2], none)
    assert_matches_litert(m, "generic")


def test_a_free_batch_is_stored_as_one_throughout():
    m = Model()
    x = to_batch(m, m.input((1, 8, 6, 2)), [2, 2], [[2, 2], [2, 2]])
    to_space(m, m.conv(x, 3, padding="valid"), [2, 2], [[0, 0], [0, 0]])
    for tensor in m.writer.graph.tensors:
        if not tensor.buffer:
            tensor.shape, tensor.shapeSignature = [1, *tensor.shape[1:]], [-1, *tensor.shape[1:]]
    assert operator_names(assert_matches_litert(m, "generic")) == ["convolution"]
