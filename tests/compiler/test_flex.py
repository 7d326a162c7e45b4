"""TensorFlow's own lists, curves and 3-D pools, as the converter leaves them in a .tflite file."""

import math

import numpy as np
import pytest

import snugnet
from support.spectra import flex_options
from support.subgraphs import Nesting
from support.volumes import volume_pooled

SIZES, STRIDES = [2, 3, 2], [2, 1, 3]


def number(m, value):
    return m.plain(np.shape(value), "int32", data=np.array(value, "int32"))


def on_list(m, name, inputs, output=None, prefix="Flex", **attributes):
    """No list counts as unread, since that would make it an output of the model."""
    name = f"TensorList{name}"
    options = flex_options(name, attributes) if prefix else attributes
    result = m.apply(
        f"CUSTOM:{prefix}{name}", inputs, output or m.plain((), "variant"), custom_options=options
    )
    m.unread = [tensor for tensor in m.unread if tensor.dtype != "variant"]
    return result


def recurrence(steps=6, *, keeps_all=True, **attributes):
    """As Keras writes a recurrent layer. The list leaves its items' batch open."""
    m = Nesting("float32")
    x = m.input((1, steps, 4))
    length, x = steps if keeps_all else 1, m.reshape(x, (steps, 1, 4))
    items = on_list(m, "Reserve", [number(m, [-1, 4]), number(m, length)])

    def goes_on(s, step, *_):
        return [s.apply("LESS", [step, number(s, steps)], s.plain((), "bool"))]

    def trip(s, step, items, hidden, x):
        item = s.apply("GATHER", [x, step], s.like(hidden), "GatherOptions")
        hidden = s.apply("TANH", [s.add(item, hidden)], s.like(hidden))
        position = step if keeps_all else number(s, 0)
        items = on_list(s, "SetItem", [items, position, hidden], **attributes)
        return [s.apply("ADD", [step, number(s, 1)], s.like(step), "AddOptions"), items, hidden, x]

    zeros = m.tensor((1, 4), data=np.zeros((1, 4)))
    items = m.while_([number(m, 0), items, zeros, x], goes_on, trip)[1]
    m.unread = [on_list(m, "Stack", [items, number(m, [-1, 4])], m.tensor((length, 1, 4)))]
    return m


def hidden_states(x):
    states = [np.zeros(4)]
    for item in x.reshape(-1, 4):
        states.append(np.tanh(item + states[-1]))
    return np.array(states[1:])[:, None]


@pytest.mark.parametrize("keeps_all", [True, False])
def test_a_loop_fills_a_list(keeps_all):
    m = recurrence(keeps_all=keeps_all)
    build, [[x]] = snugnet.compile(m.content(), target="generic"), m.samples(1)
    expected = hidden_states(x)[0 if keeps_all else -1 :]
    np.testing.assert_allclose(build.run(x)[0], expected, atol=1e-6)
    assert build.check()["agrees"]


def test_such_a_loop_streams_and_stores_no_zeros():
    report = snugnet.compile(recurrence(400).content(), target="cortex-m4").report
    assert report["ram_bytes"] < 1.2 * 400 * 16
    assert report["constant_bytes"] < 400 * 16


def every_list_operator(prefix):
    m = Nesting("float32")
    x, at, shape = m.input((3, 2)), m.plain_input((), "int32"), number(m, [2])

    def apply(name, *operands, gives=None):
        return on_list(m, name, operands, gives, prefix)

    given = apply("FromTensor", x, shape)
    item = apply("GetItem", given, at, shape, gives=m.tensor((2,)))
    items = apply("Reserve", number(m, -1), number(m, 4))
    items = apply("SetItem", apply("SetItem", items, number(m, 3), item), at, item)
    apply("Gather", items, number(m, [3, 0]), shape, gives=m.tensor((2, 2)))
    apply("Length", items, gives=m.plain((), "int32"))
    apply("ConcatV2", items, shape, m.plain((0,), "int64"), gives=m.tensor((8,)))
    apply("Stack", apply("Reserve", shape, number(m, 1)), shape, gives=m.tensor((1, 2)))
    items = apply("Reserve", number(m, -1), number(m, 4))
    items = apply("ScatterIntoExistingList", items, x, number(m, [3, 0, 1]))
    apply("Stack", items, shape, gives=m.tensor((4, 2)))
    return m


@pytest.mark.parametrize("prefix", ["Flex", ""])
def test_every_list_operator(prefix):
    build = snugnet.compile(every_list_operator(prefix).content(), target="generic")
    inputs = np.float32([[1, 2], [3, 4], [5, 6]]), np.int32(1)
    assert [output.tolist() for output in build.run(*inputs)] == [
        [[3, 4], [0, 0]],
        4,
        [0, 0, 3, 4, 0, 0, 3, 4],
        [[0, 0]],
        [[3, 4], [5, 6], [0, 0], [1, 2]],
    ]
    assert build.check(*inputs)["agrees"]


def test_a_list_that_grows_is_refused():
    m = recurrence(resize_if_index_out_of_bounds=True)
    with pytest.raises(snugnet.UnsupportedError, match="give the TensorArray a constant size"):
        snugnet.compile(m.content())


@pytest.mark.parametrize(
    ("shape", "length", "position", "words"),
    [
        ([2], None, 0, "give the TensorArray a constant size"),
        ([-1], 3, 0, "is read before its items have a shape"),
        ([2], 3, 3, "lies outside a list of 3"),
        ([2], 2**30, 0, "GiB|MiB|elements"),
    ],
)
def test_a_list_that_cannot_be_placed_is_refused(shape, length, position, words):
    m = Nesting("float32")
    count = m.plain_input((), "int32") if length is None else number(m, length)
    items = on_list(m, "Reserve", [number(m, shape), count])
    on_list(m, "GetItem", [items, number(m, position), number(m, shape)], m.tensor((2,)))
    with pytest.raises(snugnet.UnsupportedError, match=words):
        snugnet.compile(m.content())


def test_the_readers_of_a_refused_list_add_no_reasons():
    m = Nesting("float32")
    items = on_list(m, "Reserve", [number(m, [2]), m.plain_input((), "int32")])
    on_list(m, "Stack", [items, number(m, [2])], m.tensor((3, 2)))
    with pytest.raises(snugnet.UnsupportedError, match="constant size") as refusal:
        snugnet.compile(m.content())
    assert "TensorListStack" not in str(refusal.value)


def test_the_functions_that_are_left_to_tensorflow():
    m, values = Nesting("float32"), np.float32([-0.9, -0.2, 0, 0.5])
    x, large = m.input((4,)), m.input((4,))
    names = ("Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Cosh", "Erf", "Sinh", "Tan")
    for name in (*names, "Softsign"):
        m.apply(f"CUSTOM:Flex{name}", [large if name == "Acosh" else x], m.tensor((4,)))

    build = snugnet.compile(m.content(), target="generic")
    *results, softsign = build.run(values, values + 2)
    for name, result in zip(names, results, strict=True):
        expected = map(getattr(math, name.lower()), values + 2 * (name == "Acosh"))
        np.testing.assert_allclose(result, list(expected), atol=1e-6)
    np.testing.assert_allclose(softsign, [-9 / 19, -1 / 6, 0, 1 / 3], atol=1e-6)
    assert build.check(values, values + 2)["agrees"]


def test_broadcasting_with_the_shape_of_a_scalar():
    """As Keras's SELU converts when the batch is free."""
    m = Nesting("float32")
    x = m.input((2, 3))
    shapes = [number(m, [2, 3]), m.plain((0,), "int32")]
    shape = m.apply("BROADCAST_ARGS", shapes, m.plain((2,), "int32"))
    m.apply("BROADCAST_TO", [x, shape], m.like(x))
    assert snugnet.compile(m.content()).report["outputs"][0]["shape"] == [2, 3]


def test_a_slice_at_a_computed_index():
    m = Nesting("float32")
    x, at = m.input((3, 2)), m.plain_input((1,), "int32")
    inputs = [x, at, m.apply("ADD", [at, number(m, [1])], m.like(at), "AddOptions"), number(m, [1])]
    m.apply("STRIDED_SLICE", inputs, m.tensor((2,)), "StridedSliceOptions", shrinkAxisMask=1)
    build, values = snugnet.compile(m.content(), target="generic"), np.arange(6.0).reshape(3, 2)
    for index in (0, 2, -2):
        assert build.run(values, np.int32([index]))[0].tolist() == values[index].tolist()


def pooled(name, padding, prefix):
    m = Nesting("float32")
    x = m.input((2, 5, 4, 7, 3))
    shape = volume_pooled(name, np.zeros(x.shape), SIZES, STRIDES, padding).shape
    attributes = {"ksize": [1, *SIZES, 1], "strides": [1, *STRIDES, 1], "padding": padding}
    options = flex_options(name, attributes) if prefix else attributes
    m.apply(f"CUSTOM:{prefix}{name}", [x], m.tensor(shape), custom_options=options)
    return m


@pytest.mark.parametrize("name", ["MaxPool3D", "AvgPool3D"])
@pytest.mark.parametrize(("padding", "prefix"), [("SAME", "Flex"), ("VALID", "")])
def test_a_pool_of_three_axes(name, padding, prefix):
    m = pooled(name, padding, prefix)
    build, [[x]] = snugnet.compile(m.content(), target="generic"), m.samples(1)
    expected = volume_pooled(name, x, SIZES, STRIDES, padding)
    np.testing.assert_allclose(build.run(x)[0], expected, atol=1e-6)
    assert build.check()["agrees"]
