"""Every method against NumPy, literals, Python's operators, and bad arguments."""

import operator

import numpy as np
import pytest

from snugnet import InputError, Sketch
from snugnet.sketch import Context, Description
from snugnet.sketch.methods import OPERATORS
from support import needs
from support.mixed_sketches import SEEDS_FOR_ALL_METHODS, MixedSketch
from support.ownership import run_watched
from support.sketch_calls import MAKERS

SEEDS = range(SEEDS_FOR_ALL_METHODS)


def test_every_method_is_in_the_manual_and_in_the_random_sketches():
    manual = "".join(page.read_text() for page in (needs.ROOT / "docs").glob("*.md"))
    assert [
        name for name in OPERATORS if f"`{name}`" not in manual and f"{name}(" not in manual
    ] == []

    elsewhere = ("camera", "detections")
    own = {
        name for name, function in OPERATORS.items() if not function.__module__.endswith(elsewhere)
    }
    assert {method for seed in SEEDS for method, *_ in MixedSketch(seed, "generic").calls} == own


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.sweep) for n in SEEDS[1:])]
)
def test_mixed_sketches(seed):
    MixedSketch(seed, "generic").check()


@pytest.mark.sweep
@pytest.mark.parametrize(("target", "seed"), [("opencl", 12), ("host", 13)])
def test_mixed_sketches_on_other_targets(target, seed):
    if target == "opencl":
        needs.package("pyopencl")
    MixedSketch(seed, target).check()


@pytest.mark.sweep
@pytest.mark.parametrize("seed", [14, 15])
def test_no_layer_of_a_mixed_sketch_reads_what_is_not_its_own(seed):
    needs.program("arm-none-eabi-gcc")
    sketch = MixedSketch(seed, "cortex-m4")
    build, _ = sketch.check(name="net", optimize="ram")
    samples = [array[None] for array in sketch.bindings.values()]
    pairs = zip(run_watched(build._compilation, samples), build.run(*samples), strict=True)
    assert all(np.array_equal(*pair) for pair in pairs)


def test_pythons_operators_are_numpys():
    binary = "add sub mul floordiv mod pow and_ or_ xor lshift rshift lt le gt ge"
    array, sketch = np.int32([[1, 2, 3], [7, 5, 4]]), Sketch("generic")
    x = sketch.tensor(array.shape, "int32")

    def results(t):
        for function in (getattr(operator, name) for name in binary.split()):
            yield from (function(t, 3), function(array[1], t))
        yield abs(-~t)[::-1, None, 1:]

    expected = list(results(array))
    for result in results(x):
        sketch.output(result)
    reals = sketch.cast(x, "float32")
    sketch.output(np.eye(2) @ (2 / reals) @ np.ones((3, 1)) / 4)
    expected.append(np.float32((2 / array).sum(1, keepdims=True) / 4))

    for actual, wanted in zip(sketch.build().run(array), expected, strict=True):
        assert actual.dtype == wanted.dtype
        np.testing.assert_allclose(actual, wanted, rtol=1e-6)
    with pytest.raises(InputError, match="no value until"):
        bool(x > 0)
    with pytest.raises(TypeError, match="not iterable"):
        list(x)


def test_a_chosen_scale_holds_every_result_and_a_number_is_exact():
    sketch, stored = Sketch("generic"), np.arange(-128, 128).astype("int8")
    x, reals = sketch.tensor((256,), "int8", scale=1 / 32, zero_point=-20), (stored + 20.0) / 32
    results = [x + 100, x * -0.3, x / 7, x * x, sketch.where(x >= 0.5, x, -50), sketch.sum(x)]
    wanted = [reals + 100, reals * -0.3, reals / 7, reals**2, np.where(reals >= 0.5, reals, -50)]
    for result in results:
        sketch.output(sketch.dequantize(result))
    outputs = sketch.build().run(stored)
    for result, actual, expected in zip(results, outputs, [*wanted, reals.sum()], strict=True):
        assert np.abs(actual - expected).max() <= result.scale
    assert sketch.maximum(x, 0.5).scale == sketch.concatenate([x, x]).scale == x.scale


def test_an_array_of_unlike_magnitudes_loses_nothing_beside_a_quantized_tensor():
    sketch, stored = Sketch("generic"), np.arange(-128, 128).astype("int8").repeat(2).reshape(-1, 2)
    x, terms = sketch.tensor(stored.shape, "int8", scale=0.1), np.array([0.3, 1000])
    reals = stored * np.float32(0.1)
    cases = {
        x / terms: reals / terms,
        sketch.minimum(x, terms): np.minimum(reals, terms),
        sketch.add(x, terms, scale=0.1): reals + terms,
        sketch.mul(terms, x, scale=0.05): reals * terms,
        sketch.leaky_relu(x, terms, scale=0.1): np.where(reals < 0, reals * terms, reals),
        x > terms: reals > np.float32(terms),
        x >= 0.3: stored >= 3,
        sketch.less(0.25, x): stored >= 3,
        sketch.equal(x, 0.3): stored == 3,
    }
    for result in cases:
        sketch.output(result)
    for (result, wanted), actual in zip(cases.items(), sketch.build().run(stored), strict=True):
        if result.scale:
            wanted = np.clip(wanted / result.scale + result.zero_point, -128, 127)
        assert np.abs(actual.astype(float) - wanted).max() < 1, result


def test_a_chosen_scale_holds_a_sine_whose_period_divides_the_input():
    sketch = Sketch("generic")
    assert sketch.sin(sketch.tensor((1,), "int16", scale=2 * np.pi / 257)).scale > 0.999 / 32767


@pytest.mark.parametrize(("dtype", "depth"), [("int16", 600), ("uint8", 70_000)])
def test_long_sums_do_not_wrap(dtype, depth):
    sketch, greatest = Sketch("generic"), np.iinfo(dtype).max
    x = sketch.tensor((1, depth), dtype, scale=1 / greatest)
    weights = sketch.constant(np.full((1, depth), 127), "int8", scale=1 / 127)
    sketch.output(sketch.dense(x, weights, sketch.constant([0], "int32"), scale=depth / 100))
    sketch.output(sketch.sum(sketch.cast(x, "uint16") | 65535))
    product, total = sketch.build().run(np.full(x.shape, greatest, dtype))
    assert (product.item(), total.item()) == (100, 65535 * depth)


def test_terms_after_a_convolution_and_a_window_before_a_transform_take_no_layer():
    sketch = Sketch("cortex-m4")
    y = sketch.conv2d(sketch.tensor((1, 6, 6, 2)), np.ones((4, 3, 3, 2)))
    sketch.output(sketch.relu((y - np.arange(4)) * 0.5 + 1, 6))
    sketch.output(sketch.frames(sketch.tensor((1, 256)), 64, 32) * np.hanning(64))
    assert len(sketch.build().report["layers"]) == 2


def test_a_sketch_prints_its_calls():
    sketch = Sketch("generic")
    x = sketch.tensor((1, 4, 4, 2), "int8", scale=0.5, name="x\n")
    sketch.output(sketch.top_k(sketch.dense(x[..., ::-1], np.ones((3, 2)), scale=2), 1)[1])
    assert str(sketch).splitlines() == [
        r"      x\n = tensor(): int8[1,4,4,2] (scale 0.5, zero point 0)",
        r"   0  slice_2 = slice(x\n, [..., ::-1]): int8[1,4,4,2] (scale 0.5, zero point 0)",
        "   1  dense_3 = dense(slice_2, float64[3,2], scale=2): "
        "int8[1,4,4,3] (scale 2, zero point 0)",
        "   2  top_k_4, top_k_5 = top_k(dense_3, 1): int8[1,4,4,1] (scale 2, zero point 0), "
        "int32[1,4,4,1]",
        "   3  output_6 = output(top_k_5): int32[1,4,4,1]",
    ]


BYTES, PLAIN = Description((1, 4, 4, 2), "int8", scale=0.1), Description((1, 4, 4, 2), "int8")
BY_CHANNEL = Description((3, 1, 1, 2), "int8", scale=[1, 2, 3])


@pytest.mark.parametrize(
    ("method", "arguments", "attributes", "reason"),
    [
        ("conv2d", [BYTES, BY_CHANNEL], {"scale": 1}, None),
        ("conv2d", [BYTES, BY_CHANNEL], {}, "Give it a `scale`"),
        ("conv2d", [BYTES, BY_CHANNEL], {"scale": 1e-30}, "far too small"),
        ("conv2d", [BYTES, BY_CHANNEL, np.full(3, 1e12)], {"scale": 1}, "overflows int32"),
        ("conv2d", [BYTES, Description((3, 1, 1, 2), "int8")], {"scale": 1}, "have no scale"),
        ("conv2d", [BYTES, Description((3, 1, 1, 2))], {"scale": 1}, "mix int8 and float32"),
        (
            "conv2d",
            [BYTES, Description((2, 1, 1, 2), "int8", scale=[1, 2, 3])],
            {"scale": 1},
            "3 scales for 2",
        ),
        (
            "conv2d",
            [BYTES, Description((2, 1, 1, 2), "int8", scale=1, zero_point=1)],
            {"scale": 1},
            "symmetric",
        ),
        ("add", [BY_CHANNEL, 1], {}, "only the weights of a layer"),
        ("add", [BYTES, PLAIN], {}, "only one of its inputs has a scale"),
        ("add", [PLAIN, 1.5], {}, "holds 1.5, which int8 cannot"),
        ("add", [PLAIN, 1], {"scale": 1}, "its input has no scale"),
        ("clamp", [BYTES, 20, 30], {}, "holds -12.8 to 12.7, and not 20"),
        ("clamp", [BYTES, -30, -20], {}, "and not -20"),
        ("clamp", [BYTES, -30, 30], {}, None),
        ("pad", [BYTES, 1], {"value": 13}, "and not 13"),
        ("pad", [BYTES, 1], {"value": 12.8}, None),
        ("pad", [BYTES, 1], {"value": -np.inf}, None),
        ("add", [BYTES, np.inf], {}, "cannot hold inf"),
        ("add", [BYTES, 1], {"zero_point": 1}, "a zero point needs a scale"),
        ("add", [BYTES, 1], {"scale": 0}, "positive float32"),
        ("add", [BYTES, 1], {"scales": 1}, "no argument 'scales'"),
        ("quantize", [BYTES, "int16"], {"scale": 1, "zero_point": 1}, "must be 0"),
        ("div", [BYTES, BYTES], {}, "Give it a `scale`"),
        ("bitwise_and", [BYTES, 1], {}, "integers with no scale"),
        ("gather", [BYTES, [4]], {"axis": 1}, "from -4 to 3"),
        ("slice", [BYTES, np.s_[:, 3:2]], {}, "takes none of 4"),
        ("sum", [BYTES, (1, -3)], {}, "names an axis twice"),
        ("pad", [BYTES, (1, 1, 1, 1)], {}, "do not fit 4 axes"),
    ],
)
def test_descriptions_tell_what_is_refused(method, arguments, attributes, reason):
    status = Context("generic").supports(method, *arguments, **attributes)
    assert reason in status.reason if reason else status


JUNK = [
    None,
    "x",
    -1,
    0,
    2**70,
    0.5,
    np.nan,
    True,
    (),
    [[1], [2, 3]],
    (0, -9),
    np.array(3),
    {},
    b"1",
]


@pytest.mark.sweep
def test_any_bad_argument_gives_a_reason():
    """Anything but a refusal would pass through `validate`."""
    refused = 0
    for name in MAKERS:
        random = MixedSketch(0, "generic", [name])
        sketch, (method, arguments, attributes, _) = random.sketch, random.calls[-1]
        odd = [
            sketch.tensor(()),
            sketch.tensor((2,), "bool"),
            sketch.constant(np.int8([[1]]), scale=1),
        ]
        before = str(sketch)
        for junk in (*JUNK, *odd):
            for at in range(len(arguments)):
                changed = (*arguments[:at], junk, *arguments[at + 1 :])
                refused += not sketch.validate(method, *changed, **attributes)
            for key in attributes:
                refused += not sketch.validate(method, *arguments, **attributes | {key: junk})
        assert str(sketch) == before
    assert refused > 20 * len(MAKERS)
