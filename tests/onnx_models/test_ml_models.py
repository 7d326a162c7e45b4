"""Linear models, support vector machines and the operators on features, against onnxruntime."""

from unittest import mock

import numpy as np
import pytest
from onnx.reference import ReferenceEvaluator

import snugnet
from snugnet.importers.onnx.operators import ml_linear
from snugnet.job import Job
from snugnet.options import Options
from support.builds import run_program
from support.ml_models import assert_agrees, machine, ml_model, reals, saved

SAMPLES = np.random.default_rng(1).normal(0, 1, (40, 1, 4)).astype("float32")
LABELS = [5, -3, 9, 0, 2, 1]


@pytest.mark.parametrize(
    ("scores", "transform"),
    [(1, "NONE"), (1, "LOGISTIC"), (2, "LOGISTIC"), (3, "SOFTMAX"), (3, "SOFTMAX_ZERO")],
)
def test_linear_classifiers(tmp_path, scores, transform):
    rng = np.random.default_rng(0)
    coefficients = np.reshape(reals(rng, scores, 4), (scores, 4))
    coefficients[2:] = 0
    model = ml_model(
        *("LinearClassifier", [None, 4]),
        coefficients=coefficients.ravel(),
        intercepts=[0.5, -0.2, 0.0][:scores],
        classlabels_ints=LABELS[: max(scores, 2)],
        post_transform=transform,
    )
    assert_agrees(tmp_path, model, SAMPLES)


def test_probit(tmp_path):
    model = ml_model("LinearRegressor", [1, 1], coefficients=[1.0], post_transform="PROBIT")
    assert_agrees(tmp_path, model, np.float32([0.001, 0.2, 0.5, 0.7, 0.999]).reshape(-1, 1, 1))


@pytest.mark.parametrize(
    ("kernel", "classes", "has_chances"),
    [
        ("RBF", 2, False),
        ("POLY", 2, True),
        ("SIGMOID", 3, False),
        ("LINEAR", 4, True),
        ("RBF", 6, False),
    ],
)
def test_support_vector_classifiers(tmp_path, kernel, classes, has_chances):
    rng = np.random.default_rng(0)
    attributes = machine(rng, 4, kernel, classes)
    if has_chances:
        attributes |= {f"prob_{n}": reals(rng, len(attributes["rho"])) for n in "ab"}
    model = ml_model("SVMClassifier", [1, 4], classlabels_ints=LABELS[:classes], **attributes)
    assert_agrees(tmp_path, model, SAMPLES)


def test_a_support_vector_classifier_without_vectors(tmp_path):
    weights = {"coefficients": reals(np.random.default_rng(0), 2, 4), "rho": [0.1]}
    model = ml_model(
        "SVMClassifier", [1, 4], classlabels_ints=[3, 4], kernel_params=[0.0] * 3, **weights
    )
    assert_agrees(tmp_path, model, SAMPLES)


@pytest.mark.parametrize(("spread", "one_class"), [(1, 1), (1, 0), (300, 0)])
def test_a_radial_kernel_keeps_its_precision_far_from_zero(tmp_path, spread, one_class):
    attributes = machine(np.random.default_rng(0), 4, "RBF")
    vectors = np.reshape(attributes["support_vectors"], (-1, 1, 4)) * spread + 1000
    attributes |= {
        "support_vectors": vectors.ravel(),
        "coefficients": [1.0] * len(vectors),
        "rho": [-0.5],
    }
    model = ml_model("SVMRegressor", [1, 4], one_class=one_class, **attributes)
    samples = (np.resize(vectors, SAMPLES.shape) + SAMPLES).astype("float32")
    _, (results,) = assert_agrees(tmp_path, model, samples)
    assert len(np.unique(results)) > 1


def cancelling_machine(size, kernel="RBF", origin=0):
    """As after training with a large C, close vectors have large coefficients of opposite signs."""
    rng = np.random.default_rng(0)
    vectors = np.tile(rng.normal(0, 1, (100, 4)), (2, 1)) + rng.normal(0, 1 / size, (200, 4))
    attributes = machine(rng, 4, kernel, 2) | {
        "kernel_params": [0.05, 0.5, 3],
        "vectors_per_class": [100, 100],
        "support_vectors": (vectors + origin).ravel(),
        "coefficients": np.repeat([size, -size], 100),
    }
    return ml_model("SVMClassifier", [1, 4], classlabels_ints=[0, 1], **attributes)


def in_doubles(model, samples):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(model).run(None, {"x": samples[:, 0].astype(float)})[-1][:, None]


@pytest.mark.parametrize(
    ("kernel", "origin"), [("RBF", 0), ("RBF", [1e4, 0, -1e5, 0]), ("POLY", 0), ("SIGMOID", 0)]
)
def test_terms_that_cancel_keep_their_precision_under_any_flags(tmp_path, kernel, origin):
    """Float32 is a thousand times as far off."""
    model, samples = cancelling_machine(3000.0, kernel, origin), np.float32(SAMPLES + origin)
    code = Job(saved(tmp_path, model), "generic", "net", Options()).compile().code
    _, scores = run_program(code, [samples], ["-Ofast"])
    np.testing.assert_allclose(scores, in_doubles(model, samples), 2e-7, 3e-6)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("kernel", "parameters", "spread"),
    [
        ("RBF", [0.3, 0, 0], 1),
        ("RBF", [1e-21, 0, 0], 1e10),
        ("RBF", [0.3, 0, 0], 1e6),
        ("RBF", [1e7, 0, 0], 0),
        ("SIGMOID", [-0.3, 0.5, 0], 1),
        ("SIGMOID", [1e-3, 50, 0], 1e3),
        ("POLY", [0.3, 0, 2], 1e-6),
        ("POLY", [0.3, -1, 9], 1),
        ("POLY", [0, 2, 3], 1),
        ("POLY", [0.3, 1, 0], 1),
    ],
)
def test_a_machine_takes_samples_of_any_size(tmp_path, kernel, parameters, spread):
    attributes = machine(np.random.default_rng(3), 4, kernel)
    vectors = np.reshape(attributes["support_vectors"], (-1, 1, 4)) * spread
    attributes |= {
        "support_vectors": vectors.ravel(),
        "kernel_params": np.array(parameters, float),
        "rho": [0.0],
    }
    model = ml_model("SVMRegressor", [1, 4], **attributes)
    sizes = spread * np.geomspace(1e-3, 1e3 if kernel == "POLY" else 1e25, 40)
    samples = np.float32([*SAMPLES * sizes[:, None, None], *vectors, [[0] * 4], [[np.nan] * 4]])

    code = Job(saved(tmp_path, model), "generic", "net", Options()).compile().code
    (scores,) = run_program(code, [samples], ["-fsanitize=undefined", "-fno-sanitize-recover"])
    least = 0 if kernel == "POLY" else 1e-7
    np.testing.assert_allclose(scores, in_doubles(model, samples), 1e-6, least)


@pytest.mark.sweep
def test_checking_turns_to_doubles_where_terms_cancel_and_finds_a_wrong_one(tmp_path):
    path = saved(tmp_path, cancelling_machine(1000.0))
    report = snugnet.compile(path).check(SAMPLES)
    assert report["agrees"]
    assert "agrees with ONNX's own evaluator in doubles" in report["notes"][0]

    def with_a_wrong_one(similarity, coefficients, *others, decisions=ml_linear.Decisions):
        coefficients[0, 7] *= 1.000001
        return decisions(similarity, coefficients, *others)

    with mock.patch.object(ml_linear, "Decisions", with_a_wrong_one):
        assert not snugnet.compile(path).check(SAMPLES)["agrees"]


FEATURES = {
    "Scaler": {"offset": [1.0, 2.0, 3.0, 4.0], "scale": [0.5, 2.0, -1.0, 3.0]},
    "Normalizer": {"norm": "L2"},
    "Binarizer": {"threshold": 1.0},
    "Imputer": {"imputed_value_floats": [1.0, 2.0, 3.0, 4.0], "replaced_value_float": np.nan},
    "LabelEncoder": {"keys_floats": [1.0, -2.0, np.nan], "values_int64s": [10, 20, 30]},
    "OneHotEncoder": {"cats_int64s": [2, -1, 0]},
    "FeatureVectorizer": {"inputdimensions": [6]},
}


@pytest.mark.parametrize("name", FEATURES)
def test_operators_on_features(tmp_path, name):
    samples = np.rint(SAMPLES * 3) / 2
    samples[0] = 0
    if name in ("Imputer", "LabelEncoder"):
        samples[1:5, 0] = np.where(np.eye(4), np.nan, 1)
    assert_agrees(tmp_path, ml_model(name, [1, 4], **FEATURES[name]), samples)


@pytest.mark.parametrize(
    ("name", "expected"), [("Imputer", [1, 2, -2, 7]), ("LabelEncoder", [10, 30, 20, -1])]
)
def test_a_missing_value_is_found_under_fast_math(tmp_path, name, expected):
    path = saved(tmp_path, ml_model(name, [1, 4], **FEATURES[name]))
    code = Job(path, "generic", "net", Options()).compile().code
    (result,) = run_program(code, [np.float32([[[1, np.nan, -2, 7]]])], ["-O2", "-ffast-math"])
    assert result.ravel().tolist() == expected


@pytest.mark.parametrize(
    ("name", "attributes", "message"),
    [
        ("LinearRegressor", {"coefficients": [1.0] * 5}, "it has 5 coefficients, and not 1 x 4"),
        ("LinearRegressor", {"coefficients": [1.0] * 4, "post_transform": "X"}, "post_transform"),
        ("Scaler", {"offset": [1.0, 2.0]}, "it has 2 of offset"),
        ("OneHotEncoder", {"cats_strings": ["a"]}, "it encodes text"),
        ("DictVectorizer", {"int64_vocabulary": [1]}, "DictVectorizer"),
    ],
)
def test_what_does_not_fit_is_refused_by_name(tmp_path, name, attributes, message):
    with pytest.raises(snugnet.UnsupportedError, match=message):
        snugnet.compile(saved(tmp_path, ml_model(name, [1, 4], **attributes)))
