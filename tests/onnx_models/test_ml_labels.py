"""Labels of text, ZipMap, and checking the models that have them."""

import subprocess

import numpy as np
import pytest
from onnx import TensorProto, helper, numpy_helper

import snugnet
from support.builds import WARNINGS, check
from support.ml_models import ML, ml_model, named_forest, runtime_results, saved

LABELS = ["walk", 'a "b" \\ */ ??/', "静止\n%s", ""]
SAMPLES = np.random.default_rng(1).normal(0, 1, (30, 1, 4)).astype("float32")

_PRINTER = """
#include <stdio.h>
#include "net.h"
static const char *const labels[NET_OUTPUT_0_LABEL_COUNT] = NET_OUTPUT_0_LABELS;
int main(void)
{
    for (int i = 0; i < NET_OUTPUT_0_LABEL_COUNT; i++) printf("%s|", labels[i]);
    return 0;
}
"""


def forest():
    return named_forest(np.random.default_rng(0), LABELS)


def test_a_label_is_an_index_and_a_map_is_its_tensor(tmp_path):
    build = snugnet.compile(saved(tmp_path, forest()))
    (indices, scores), (texts, maps) = build.run(SAMPLES), runtime_results(forest(), SAMPLES)
    assert build.report["outputs"][0]["labels"] == LABELS
    assert np.take(LABELS, indices).tolist() == texts.tolist()
    expected = [[each[label] for label in LABELS] for each in maps.ravel()]
    np.testing.assert_allclose(scores[:, 0], expected, atol=1e-6)


def test_the_header_has_the_labels_whatever_they_hold(tmp_path):
    snugnet.compile(saved(tmp_path, forest()), name="net").save(tmp_path)
    (tmp_path / "main.c").write_text(_PRINTER)
    check(["cc", "-std=c99", "-pedantic", *WARNINGS, "main.c", "-o", "main"], tmp_path)
    printed = subprocess.run([tmp_path / "main"], capture_output=True, check=True).stdout
    assert printed.decode().split("|")[:-1] == LABELS


def with_picked_label(last="Identity"):
    """As skl2onnx ends a perceptron, here with doubles, which its ZipMap does not allow."""
    after = [
        helper.make_node("Cast", ["y"], ["wide"], to=TensorProto.DOUBLE),
        helper.make_node("ArgMax", ["wide"], ["best"], axis=1),
        helper.make_node("ArrayFeatureExtractor", ["classes", "best"], ["picked"], domain=ML),
        helper.make_node(last, ["picked"], ["label"]),
        helper.make_node("ZipMap", ["wide"], ["map"], domain=ML, classlabels_strings=LABELS),
    ]
    scaling = {"offset": [0.5], "scale": [2.0]}
    model = ml_model("Scaler", [None, 4], "float64", after, ["label", "map"], **scaling)
    model.graph.initializer.append(helper.make_tensor("classes", TensorProto.STRING, [4], LABELS))
    return model


@pytest.mark.sweep
@pytest.mark.parametrize("make", [forest, with_picked_label])
def test_checking_takes_labels_by_name(tmp_path, make):
    build = snugnet.compile(saved(tmp_path, make()))
    names = np.take(LABELS, build.run(SAMPLES)[0].ravel())
    names[0] = next(label for label in LABELS if label != names[0])
    report = build.check(SAMPLES, labels=names.astype(object))
    assert report["agrees"]
    assert report["right"] == report["reference_right"] == 29
    with pytest.raises(snugnet.InputError, match="Did you mean 'walk'"):
        build.check(SAMPLES, labels=["wakl"] * 30)


@pytest.mark.sweep
def test_a_quantized_copy_keeps_the_labels(tmp_path):
    model = with_picked_label()
    weights = np.random.default_rng(0).normal(size=(4, 4)).astype("float32")
    model.graph.initializer.append(numpy_helper.from_array(weights, "weights"))
    model.graph.node[0].output[0] = "scaled"
    model.graph.node.insert(1, helper.make_node("MatMul", ["scaled", "weights"], ["y"]))
    snugnet.quantize(saved(tmp_path, model), SAMPLES, output=tmp_path / "int8.onnx")
    assert snugnet.compile(tmp_path / "int8.onnx").report["outputs"][0]["labels"] == LABELS


def test_computing_with_text_is_refused(tmp_path):
    assert snugnet.compile(saved(tmp_path, with_picked_label())).report["outputs"][0]["labels"]
    with pytest.raises(snugnet.UnsupportedError, match="StringNormalizer computes with the text"):
        snugnet.compile(saved(tmp_path, with_picked_label("StringNormalizer")))
