"""TFLite_Detection_PostProcess, against TensorFlow Lite Micro and LiteRT."""

import numpy as np
import pytest

import snugnet
from snugnet.checking.frameworks.by_operator import OperatorWalk
from snugnet.checking.frameworks.request import LITERT, MICRO, ByOperator
from support import needs
from support.builds import compile_model, run_on_target
from support.models import Model
from support.reference import assert_same, litert_outputs, micro_outputs

BOXES = 60
OPTIONS = {
    "max_detections": 8,
    "max_classes_per_detection": 1,
    "num_classes": 3,
    "nms_score_threshold": 0.5,
    "nms_iou_threshold": 0.3,
    "y_scale": 10.0,
    "x_scale": 9.0,
    "h_scale": 5.0,
    "w_scale": 4.0,
}
VARIANTS = [
    {},
    {"num_classes": 4, "nms_iou_threshold": 1.0},
    {"max_detections": 70},
    {"nms_score_threshold": 99.0},
    {"use_regular_nms": True},
    {"use_regular_nms": True, "detections_per_class": 2},
    {"use_regular_nms": True, "max_detections": 40, "num_classes": 4},
]


def detector(dtype, variants, *, dequantizes=False, has_shapes=True):
    """Returns the model and its samples. The scores take few values, so that many are equal."""
    m = Model(dtype)
    zero_point = 128 * (dtype == "uint8")
    inputs = [m.input((1, BOXES, 6), 0.02, zero_point), m.input((1, BOXES, 4), 1 / 128, zero_point)]
    inputs = [m.dequantize(x) for x in inputs] if dequantizes else inputs
    anchors = m.rng.integers(40, 120, (BOXES, 4))
    if dtype == "uint8":
        inputs.append(m.tensor(anchors.shape, 1 / 200, 0, data=anchors))
    else:
        inputs.append(m.tensor(anchors.shape, dtype="float32", data=anchors / 200))

    m.unread = []
    for variant in variants:
        options = OPTIONS | variant
        places = options["max_detections"] * options["max_classes_per_detection"]
        shapes = [(1, places, 4), (1, places), (1, places), (1,)] if has_shapes else [()] * 4
        outputs = [m.tensor(shape, dtype="float32") for shape in shapes]
        name = "CUSTOM:TFLite_Detection_PostProcess"
        m.writer.operator(name, inputs, outputs, custom_options=options)
        m.unread += outputs

    encodings, scores = m.samples(6)
    return m, [encodings, np.round(scores * 2) / 2 if dtype == "float32" else scores // 32 * 32]


def assert_detects_like(reference, m, samples, target, places_per_box=1):
    """The references leave unused places as they find them."""
    expected = reference(m.content(), samples)
    for first in range(0, len(expected), 4):
        *parts, counts = expected[first : first + 4]
        for run, count in enumerate(counts.ravel().astype(int)):
            for part in parts:
                part[run, 0, count * places_per_box :] = 0
    assert_same(run_on_target(compile_model(m.content(), target).code, samples), expected)


def test_float(target):
    assert_detects_like(micro_outputs, *detector("float32", VARIANTS), target)


def test_int8_behind_dequantize():
    assert_detects_like(micro_outputs, *detector("int8", VARIANTS, dequantizes=True), "generic")


def test_uint8_with_the_empty_shapes_that_converters_write():
    assert_detects_like(litert_outputs, *detector("uint8", VARIANTS, has_shapes=False), "generic")


def test_several_classes_for_each_box():
    """Micro writes these past the ends of its outputs. LiteRT leaves the order of ties open."""
    m, (encodings, scores) = detector("float32", [{"max_classes_per_detection": 2}])
    samples = [encodings, m.values(scores.shape, "float32")]
    assert_detects_like(litert_outputs, m, samples, "generic", places_per_box=2)


@pytest.mark.parametrize(("framework", "per_box"), [(MICRO, 1), (LITERT, 1), (LITERT, 2)])
def test_checking_and_quantizing_see_zeros_in_unused_places(tmp_path, framework, per_box):
    """The first run fills every place, and the second only those of one box."""
    needs.package("tflite_micro" if framework == MICRO else "ai_edge_litert")
    m, (encodings, scores) = detector("float32", [{"max_classes_per_detection": per_box}])
    encodings, scores = encodings[:2], m.rng.uniform(0.6, 1, scores[:2].shape).astype("float32")
    scores[1, 0, 1:] = 0

    walk = OperatorWalk(m.content(), ByOperator((framework,)), tmp_path / "running")
    runs = [walk.run(list(inputs)) for inputs in zip(encodings, scores, strict=True)]
    found = run_on_target(compile_model(m.content(), "generic").code, [encodings, scores])
    assert found[3].ravel().tolist() == [8, 1]
    assert_same(found, [np.stack(output) for output in zip(*runs, strict=True)])


def test_numbers_that_are_not_finite_stay_within_the_outputs():
    m, samples = detector("float32", VARIANTS)
    for values in samples:
        odd = m.rng.random(values.shape) < 0.3
        values[odd] = m.rng.choice([np.nan, np.inf, -np.inf, 3e38], odd.sum())
    outputs = run_on_target(compile_model(m.content(), "generic").code, samples)
    for classes, counts in zip(outputs[1::4], outputs[3::4], strict=True):
        assert counts.max() <= classes.shape[-1] and set(classes.flat) <= {0, 1, 2, 3}


@pytest.mark.parametrize(
    ("variant", "message"),
    [
        ({"num_classes": 9}, "scores for 4 classes, not 9"),
        ({"nms_iou_threshold": 0.0}, "overlap threshold"),
        ({"h_scale": 0.0}, "not positive"),
        ({"y_scale": "ten"}, "options"),
    ],
)
def test_faulty_options(variant, message):
    with pytest.raises(snugnet.InputError, match=message):
        compile_model(detector("float32", [variant])[0].content(), "generic")
