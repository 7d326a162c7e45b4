"""Ids, memory descriptors, and what a sketch refuses."""

import copy
import math

import numpy as np
import pytest

from snugnet import InputError, Sketch
from snugnet.sketch import Context, Description, Memory

IMAGE, FILTER = Description((1, 6, 6, 4)), Description((8, 3, 3, 4))
MATRIX, BYTES = Description((2, 3)), Description((2, 3), "int8")

REFUSED = [
    ("add", [MATRIX, Description((2, 3), "float16")], {}, "cannot mix float32 and float16"),
    ("sub", [MATRIX, IMAGE], {}, "do not broadcast"),
    ("mul", [Description((2**20, 1)), Description((2**20,))], {}, "more than 268,435,456"),
    ("tanh", [BYTES], {}, "not int8"),
    ("clamp", [MATRIX, 1, 0], {}, "is above high"),
    ("clamp", [MATRIX, math.nan], {}, "low must be a number"),
    ("cast", [MATRIX, "float64"], {}, "no type float64"),
    ("cast", [MATRIX, "int8"], {"overflow": "clip"}, "'saturate' or 'wrap'"),
    ("conv2d", [MATRIX, FILTER], {}, "(batch, height, width, channels), not float32[2,3]"),
    ("conv2d", [IMAGE, Description((8, 3, 3, 5))], {}, "for 5 channels"),
    ("conv2d", [IMAGE, FILTER, Description((4,))], {}, "bias must be shaped (8,)"),
    ("conv2d", [IMAGE, FILTER], {"stride": 0}, "stride must be"),
    ("conv2d", [IMAGE, FILTER], {"stride": 1.5}, "stride must be"),
    ("conv2d", [IMAGE, FILTER], {"padding": "full"}, "padding must be"),
    ("conv2d", [IMAGE, FILTER], {"padding": (1, 1, 1, 1)}, "((top, bottom), (left, right))"),
    ("conv2d", [IMAGE, FILTER], {"dilation": (1, 3)}, "spans 7, but the padded width is 6"),
    ("depthwise_conv2d", [IMAGE, Description((3, 3, 6))], {}, "no multiple of 4"),
    ("depthwise_conv2d", [IMAGE, Description((3, 3, 4))], {"rounding": "up"}, "'floor' or 'ceil'"),
    ("pool2d", [IMAGE, "min", 2], {}, "'max' or 'average'"),
    ("pool2d", [IMAGE, "max", 2], {"padding": ((2, 0), 0)}, "wholly in the padding"),
    ("pool2d", [IMAGE, "max", 2], {"padding": (0, (0, 2))}, "wholly in the padding"),
    ("resize", [IMAGE, 9], {"align_corners": True}, "needs sampling='top_left'"),
    ("resize", [IMAGE, (9, 0)], {}, "size must be"),
    ("reshape", [MATRIX, (4, 2)], {}, "6 elements, but (4, 2) has 8"),
    ("reshape", [MATRIX, (-1, -1)], {}, "is not a shape"),
    ("matmul", [MATRIX, MATRIX], {"transpose_left": 1}, "True or False"),
    ("matmul", [MATRIX, MATRIX], {"transpose_left": True, "transpose_right": True}, "a row has 2"),
    ("matmul", [Description((2, 3, 3)), Description((4, 3, 3))], {}, "batches (2,) and (4,)"),
    ("matmul", [MATRIX, Description((3,))], {}, "no matrix"),
    ("softmax", [Description(())], {}, "no last axis"),
    ("softmax", [MATRIX], {"beta": 1e39}, "finite"),
    ("output", [MATRIX, BYTES], {}, "cannot hold float32[2,3]"),
]


@pytest.mark.parametrize(("operator", "described", "attributes", "reason"), REFUSED)
def test_a_refusal_has_a_reason_and_changes_nothing(operator, described, attributes, reason):
    sketch = Sketch(Context("opencl"))
    arguments = [
        sketch.tensor(a.shape, a.dtype) if isinstance(a, Description) else a for a in described
    ]
    before = sketch.memory

    assert reason in sketch.context.supports(operator, *described, **attributes).reason
    status = sketch.validate(operator, *arguments, **attributes)
    assert not status and reason in status.reason
    with pytest.raises(InputError) as raised:
        getattr(sketch, operator)(*arguments, **attributes)
    assert str(raised.value) == f"{operator}: {status.reason}"

    assert sketch.memory == before
    assert sketch.tensor((1,)).id == len(before) + 1


def test_one_counter_numbers_every_kind_and_checks_take_no_id():
    sketch = Sketch("generic")
    x, w = sketch.tensor(IMAGE.shape), sketch.constant(np.ones(FILTER.shape, "float32"))
    assert sketch.validate("conv2d", x, w) and sketch.context.supports("conv2d", IMAGE, FILTER)
    t = sketch.conv2d(x, w, stride=2)
    assert sketch.validate("output", t)
    sketch.output(t), sketch.auxiliary(t)

    assert t.shape == (1, 2, 2, 8)
    assert sketch.memory == {
        1: Memory("user", 576),
        2: Memory("constant", 1152),
        -3: Memory("virtual"),
        4: Memory("user", 128),
        5: Memory("auxiliary", 128),
    }


def test_only_validation_knows_whose_a_tensor_is():
    sketch, foreign = Sketch("opencl"), Sketch("opencl").tensor((3,))
    assert sketch.tensor((3,)).id == foreign.id
    assert sketch.context.supports("tanh", foreign)
    assert "belongs to another sketch" in sketch.validate("tanh", foreign).reason
    assert "`constant`" in sketch.validate("tanh", np.ones(3)).reason
    assert "no operator 'build'" in sketch.validate("build").reason
    assert "'right'" in sketch.validate("add", foreign).reason


def test_a_destination_is_a_user_tensor_that_is_not_in_use():
    sketch = Sketch("generic")
    x, y, unused = (sketch.tensor((3,)) for _ in range(3))
    t = sketch.tanh(x)
    assert sketch.output(t, y) is y
    assert "already uses tensor 1" in sketch.validate("output", t, x).reason
    assert "already uses tensor 2" in sketch.validate("output", t, y).reason
    assert "already uses tensor 3" in sketch.validate("output", unused, unused).reason
    assert "is virtual" in sketch.validate("output", x, t).reason


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: Sketch("opengl"), "Did you mean 'opencl'"),
        (lambda s: s.tensor((2, 0)), "is not a shape"),
        (lambda s: s.tensor((1,) * 7), "more than 6 axes"),
        (lambda s: s.tensor((2,), "half a float"), "no type"),
        (lambda s: s.tensor((2,), name=3), "must be text"),
        (lambda s: s.constant([[1], [2, 3]], "float32"), "not an array"),
        (lambda s: s.constant(np.ones(3)), "no type float64"),
        (lambda s: s.constant(None, "float32"), "not an array"),
        (lambda s: s.constant(np.array([1j]), "float32"), "not an array of real"),
        (lambda s: s.constant(np.array([1, 300]), "int8"), "holds 300, which int8 cannot"),
        (lambda s: s.constant(1.5, "int32"), "holds 1.5"),
        (lambda s: s.constant([math.inf, 7e4], "float16"), "holds 70000.0"),
        (lambda s: s.build(3), "must be text"),
        (lambda s: s.build(fuse="no"), "True or False"),
        (lambda s: s.auxiliary(1), "no tensor"),
        (lambda s: s.build(), "no output"),
        (lambda s: s.build("my net"), "cannot name the C code"),
    ],
)
def test_bad_input(call, message):
    sketch = Sketch("opencl")
    with pytest.raises(InputError, match=message):
        call(sketch)
    assert not sketch.memory


def test_a_sketch_cannot_be_copied():
    for duplicate in (copy.copy, copy.deepcopy):
        with pytest.raises(TypeError, match="cannot be copied"):
            duplicate(Sketch("generic"))
