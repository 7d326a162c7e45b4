"""NonMaxSuppression, and what exported detectors do with its result."""

from unittest import mock

import numpy as np
import pytest
from onnx import helper, numpy_helper

import snugnet
from support import needs
from support.onnx_graphs import OnnxGraph, runtime_outputs

BOXES, CLASSES = 24, 3


def detector(items=1, *, most=5, least=0.3, centred=0):
    g = OnnxGraph()
    boxes = g.input((items, BOXES, 4), name="boxes")
    scores = g.input((items, CLASSES, BOXES), name="scores")
    limits = [[most], np.float32([0.2]), *([] if least is None else [np.float32([least])])]
    return g, g.add("NonMaxSuppression", boxes, scores, *limits, center_point_box=centred)


def samples(items=1):
    """With flipped corners, boxes of no area, and equal scores."""
    rng = np.random.default_rng(0)
    boxes = rng.uniform(0, 1, (4, items, BOXES, 4)).astype("f4")
    boxes[:, :, 3, 2] = boxes[:, :, 3, 0]
    scores = rng.integers(0, 16, (4, items, CLASSES, BOXES)).astype("f4") / 16
    return boxes, scores * np.float32([1, 0.5, 0.35, 0.1]).reshape(-1, 1, 1, 1)


def assert_matches(path, inputs, target="generic"):
    """The places in use hold what onnxruntime gives, and the others zero. Returns the counts."""
    build, counts = snugnet.compile(path, target=target), []
    for run in zip(*inputs, strict=True):
        ours, theirs = build.run(*run), runtime_outputs(path, [each[None] for each in run])
        for actual, (expected,) in zip(ours, theirs, strict=False):
            room = [(0, a - b) for a, b in zip(actual.shape, expected.shape, strict=True)]
            padded = np.pad(expected, room) if room else expected
            np.testing.assert_allclose(actual, padded, rtol=1e-6, strict=True)
        counts.append(([int(count) for (count,) in ours[len(theirs) :]], theirs[0].shape[1:]))
    return counts


@pytest.mark.parametrize(
    ("target", "items", "options"),
    [
        ("generic", 2, {}),
        pytest.param("cortex-m4", 1, {"centred": 1, "most": 2}, marks=pytest.mark.sweep),
        pytest.param("generic", 1, {"most": 2**63 - 1, "least": None}, marks=pytest.mark.sweep),
    ],
)
def test_the_selection_and_its_count_are_onnxruntimes(tmp_path, target, items, options):
    g, _ = detector(items, **options)
    counts = assert_matches(g.save(tmp_path / "m.onnx"), samples(items), target)
    assert all(ours == [shape[0]] for ours, shape in counts)
    assert max(ours for ours, _ in counts) > [CLASSES]


def end_to_end(g, selected):
    """As PyTorch exports `boxes[item, box]`, beside the scores, the classes and their number."""
    item, label, box = (g.add("Gather", selected, np.int64(n), axis=1) for n in range(3))
    flat = g.add("Add", g.add("Mul", item, np.int64(BOXES)), box)
    picked = g.add("Gather", g.add("Flatten", "boxes", axis=2), flat)
    shape = g.add("Concat", g.add("Shape", flat), [4], axis=0)
    boxes = g.add("Reshape", g.add("Reshape", picked, [-1, 4]), shape)
    scores = g.add("Unsqueeze", g.add("GatherND", "scores", selected), [1])
    labels = g.add("Cast", g.add("Unsqueeze", label, [-1]), to=1)
    rows = g.add("Concat", g.add("Add", boxes, np.float32(1)), scores, labels, axis=1)
    return g.add("Transpose", g.add("Unsqueeze", rows, [0]), perm=[0, 2, 1]), flat


def test_gathers_of_the_selected_boxes_follow_the_count(tmp_path):
    g, selected = detector()
    rows, flat = end_to_end(g, selected)
    # As torchvision's `nms(...)[:4]`.
    keep = g.add("Slice", g.add("Squeeze", g.add("Gather", selected, [2], axis=1), [1]), [0], [4])
    best = g.add("ReduceMax", g.add("Gather", "scores", keep, axis=2), axes=[1], keepdims=0)
    path = g.save(tmp_path / "m.onnx", flat, rows, best)

    counts = assert_matches(path, samples())
    assert all(ours == [shape[0], min(shape[0], 4)] for ours, shape in counts)
    assert {ours[1] for ours, _ in counts} >= {0, 4}


def filtered(g, mask, *tensors):
    """As PyTorch exports `tensor[mask]`."""
    return [g.add("GatherND", x, g.add("Transpose", g.add("NonZero", mask))) for x in tensors]


def masked_detector():
    """The boxes and scores that pass a mask, and which of those `nms` keeps."""
    g = OnnxGraph()
    boxes = g.add("Squeeze", g.input((1, BOXES, 4), name="boxes"), [0])
    scores = g.input((1, CLASSES, BOXES), name="scores")
    scores = g.add("ReduceMax", scores, axes=[0, 1], keepdims=0)
    boxes, scores = filtered(g, g.add("Greater", scores, np.float32(0.32)), boxes, scores)

    batches = g.add("Unsqueeze", boxes, [0]), g.add("Unsqueeze", scores, [0, 1])
    selected = g.add("NonMaxSuppression", *batches, [2**63 - 1], np.float32([0.2]))
    return g, boxes, scores, g.add("Gather", selected, np.int64(2), axis=1)


@pytest.mark.parametrize(
    "target",
    ["generic", *(pytest.param(t, marks=pytest.mark.sweep) for t in ("cortex-m4", "opencl"))],
)
def test_a_mask_before_the_selection_and_padding_after_it(tmp_path, target):
    if target == "opencl":
        needs.package("pyopencl")
    g, boxes, scores, keep = masked_detector()
    first = g.add("Slice", keep, [0], [9])
    shape = g.add("Concat", g.add("Shape", first), [4], axis=0)
    shape = g.add("Where", g.add("Equal", shape, [-1]), [1], shape)
    column = g.add("Unsqueeze", g.add("Gather", scores, first), [1])
    rows = g.add("Add", g.add("Gather", boxes, first), g.add("Expand", column, shape))

    missing = g.add("Sub", [9], g.add("Min", g.add("Shape", keep), [9]))
    padded = g.add("Pad", rows, g.add("Concat", [0, 0], missing, [0], axis=0), np.float32(-1))
    before = g.add("Gather", boxes, g.add("Sub", keep, np.int64(1)))

    counts = assert_matches(g.save(tmp_path / "m.onnx", before, padded, missing), samples(), target)
    assert all(ours == [shape[0]] for ours, shape in counts)
    assert min(counts)[0] == [0] and max(counts)[0] > [9]


def test_a_mask_and_a_sort_after_the_selection(tmp_path):
    g, selected = detector()
    scores = g.add("GatherND", "scores", selected)
    (kept,) = filtered(g, g.add("Less", scores, np.float32(0.9)), g.add("Neg", scores))
    most = g.add("Min", g.add("Shape", kept), [11])
    g.nodes.append(helper.make_node("TopK", [kept, most], ["sorted", "order"]))
    points = g.add("NonZero", g.add("Transpose", selected))

    counts = assert_matches(g.save(tmp_path / "m.onnx", "sorted", "order", points), samples())
    assert all(ours[0] == shape[0] for ours, shape in counts)


def test_boxes_are_assigned_to_the_first_rows_of_an_array(tmp_path):
    """As PyTorch exports `out[:len(keep)] = boxes[keep]`."""
    g, boxes, _, keep = masked_detector()
    keep, out = g.add("Slice", keep, [0], [9]), np.arange(48, dtype="f4").reshape(12, 4)
    count = g.add("Shape", keep)
    shape = g.add("Shape", g.add("Slice", out, [0], count, [0]))
    rows = g.add("Expand", g.add("Gather", boxes, keep), shape)
    places = g.add("Unsqueeze", g.add("Slice", np.arange(12), [0], count), [-1])
    fewer = g.add("Slice", rows, [0], g.add("Min", count, [2]))
    path = g.save(tmp_path / "m.onnx", places, g.add("ScatterND", out, places, rows), fewer)

    counts = assert_matches(path, samples())
    assert all(ours == [shape[0], min(shape[0], 2)] for ours, shape in counts)
    assert min(counts)[0][0] == 0 and max(counts)[0][0] == 9


def test_more_boxes_than_an_array_has_rows_are_refused(tmp_path):
    g, selected = detector()
    rows = g.add("Slice", np.zeros((12, 3), "f4"), [0], g.add("Shape", selected, end=1))
    g.add("Expand", selected, g.add("Shape", rows))
    with pytest.raises(snugnet.UnsupportedError, match=r"may get 15 selected boxes.*keep\[:10\]"):
        snugnet.compile(g.save(tmp_path / "m.onnx"))


@pytest.mark.parametrize(
    ("empty_arm", "fewest"), [("then", 1), pytest.param("else", 12, marks=pytest.mark.sweep)]
)
def test_a_branch_between_no_boxes_and_some_decides_the_count(tmp_path, empty_arm, fewest):
    """As torchvision's `batched_nms`, which also takes the greatest coordinate in use."""
    g, boxes, scores, _ = masked_detector()
    del g.nodes[-4:]
    test = "Less" if empty_arm == "then" else "GreaterOrEqual"
    condition = g.add(test, g.add("ReduceProd", g.add("Shape", scores)), [fewest])

    outside = len(g.nodes)
    nothing = g.add("Constant", value=numpy_helper.from_array(np.zeros(0, "f4")))
    batches = g.add("Unsqueeze", boxes, [0]), g.add("Unsqueeze", scores, [0, 1])
    selected = g.add("NonMaxSuppression", *batches, [BOXES], np.float32([0.2]))
    some = g.add("Gather", scores, g.add("Gather", selected, np.int64(2), axis=1))
    for fold in ("ReduceMax", "ReduceMin", "ReduceSum"):
        some = g.add("Add", some, g.add(fold, g.add("Sub", np.float32(3), some), keepdims=0))

    def arm(nodes, result):
        return helper.make_graph(nodes, result, [], [helper.make_empty_tensor_value_info(result)])

    arms = [arm([g.nodes[outside]], nothing), arm(g.nodes[outside + 1 :], some)]
    then, otherwise = arms if empty_arm == "then" else arms[::-1]
    del g.nodes[outside:]
    g.add("If", condition, then_branch=then, else_branch=otherwise)

    counts = assert_matches(g.save(tmp_path / "m.onnx"), samples())
    assert all(ours == [shape[0]] for ours, shape in counts)
    assert min(counts)[0] == [0] < max(counts)[0]


def squeezed_if(g, x, condition):
    """As PyTorch's older exporter squeezes an axis whose extent it does not know."""
    branches = {
        f"{name}_branch": helper.make_graph(
            [helper.make_node("Gather", [x, g.add("Identity", np.int64(0))], [name], axis=1)],
            name,
            [],
            [helper.make_empty_tensor_value_info(name)],
        )
        for name in ("then", "else")
    }
    return g.add("If", condition, **branches)


def test_only_a_branch_that_constants_decide_may_read_the_selection(tmp_path):
    g, selected = detector()
    column = g.add("Slice", selected, [2], [3], [1])
    is_single = g.add("Equal", g.add("Gather", g.add("Shape", column), [1]), [1])
    squeezed_if(g, column, is_single)
    counts = assert_matches(g.save(tmp_path / "m.onnx"), samples())
    assert all(ours == [shape[0]] for ours, shape in counts)

    squeezed_if(g, column, g.add("Equal", g.add("Gather", g.add("Shape", column), [0]), [1]))
    with pytest.raises(snugnet.UnsupportedError, match=r"\(If\): .* how many boxes"):
        snugnet.compile(g.save(tmp_path / "m.onnx"))


@pytest.mark.sweep
def test_a_model_that_gives_its_count_gets_no_second(tmp_path):
    g, selected = detector()
    number = g.add("Gather", g.add("Shape", selected), np.int64(0))
    path = g.save(tmp_path / "m.onnx", selected, number, g.add("Mul", number, np.int64(2)))
    assert all(added == [] for added, _ in assert_matches(path, samples()))


@pytest.mark.sweep
def test_onnxruntime_checks_a_counted_output_that_is_listed_twice(tmp_path):
    g, selected = detector()
    verdict = snugnet.compile(g.save(tmp_path / "m.onnx", selected, selected)).check(*samples())
    assert verdict["agrees"] and verdict["reference"] == "onnxruntime"


@pytest.mark.sweep
def test_check_compares_counted_outputs_end_to_end_and_by_layer(tmp_path):
    g, selected = detector()
    g.nodes[0].input[1] = "probabilities"
    g.nodes.insert(0, helper.make_node("Sigmoid", ["scores"], ["probabilities"]))
    build = snugnet.compile(g.save(tmp_path / "m.onnx", selected, end_to_end(g, selected)[0]))

    assert [output["name"] for output in build.report["outputs"]][2:] == [f"{selected}_count"]
    boxes, scores = samples()
    assert build.check(boxes, scores * 4 - 2)["agrees"]

    # Outputs that no input moves make `check` look at the layers.
    with mock.patch("snugnet.checking.evidence.Evidence.is_varied", False):
        verdict = build.check(boxes, scores * 4 - 2)
    assert verdict["agrees"] and verdict["compared_layers"] >= 4, verdict


@pytest.mark.parametrize(
    "follow",
    [
        lambda g, x: g.add("ReduceSum", x, [0]),
        lambda g, x: g.add("CumSum", x, np.int64(0)),
        lambda g, x: g.add("Concat", x, x, axis=0),
        lambda g, x: g.add("Gather", x, np.int64(-1)),
        lambda g, x: g.add("Reshape", x, [-1]),
        lambda g, x: g.add("Reshape", x, [15, 3]),
        lambda g, x: g.add("Slice", x, [1], [4]),
        lambda g, x: g.add("Slice", x, [0], [-1]),
        lambda g, x: g.add("Add", x, np.ones((15, 1), "i8")),
        lambda g, x: g.add("Squeeze", x),
        lambda g, x: g.add("Expand", x, [15, 3]),
        lambda g, x: g.add("Pad", x, [0, 0, 1, 0]),
        lambda g, x: g.add("ScatterND", x, [[0]], [[1, 2, 3]]),
    ],
)
def test_work_along_the_selected_boxes_is_refused_by_name(tmp_path, follow):
    g, selected = detector()
    follow(g, selected)
    with pytest.raises(snugnet.UnsupportedError, match=r"operator 1 \(\w+\): .* how many boxes"):
        snugnet.compile(g.save(tmp_path / "m.onnx"))
