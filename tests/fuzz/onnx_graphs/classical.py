"""The operators of `ai.onnx.ml`."""

import numpy as np

from fuzz.onnx_graphs.operands import pick, pick_float, within
from fuzz.onnx_graphs.tensor import FLOAT
from support import ml_models
from support.ml_models import ML, reals

_TRANSFORMS = ("NONE", "NONE", "SOFTMAX", "LOGISTIC")
_INT64 = np.dtype("int64")


def _samples(g):
    return within(g, pick_float(g, range(2, 3)), -2, 2)


def _exact(g, types=(FLOAT,), ranks=range(2, 3)):
    """An operand that rounding cannot take across a threshold."""
    return pick(g, types, ranks, lambda x: not x.accuracy.error and x.magnitude < 1000)


def _values(x):
    return np.ravel(x.runs).astype(float)


def _labels(g, count):
    return g.one_of(list(range(count)), g.random.sample(range(-9, 300), count))


def _classified(g, name, x, **attributes):
    """In a near tie, rounding would decide the label."""
    label, scores = g.node(name, x, outputs=2, **attributes)
    for run in scores.runs:
        ordered = np.sort(run, axis=1)
        g.require(np.all(ordered[:, -1] - ordered[:, -2] > 1e-4))
    scores.accuracy = scores.accuracy._replace(error=scores.accuracy.error + 1e-5)
    return [label, scores]


def _has_no(g, *names):
    g.require(not any(node.proto.op_type in names for node in g.nodes))


def old_ensemble(g, name):
    _has_no(g, "TreeEnsemble")
    x, rng, trees, count = _exact(g), g.numbers, g.one_of(1, 4, 7, 33), g.between(2, 6)
    form = {
        "trees": trees,
        "depth": g.between(1, 4),
        "modes": g.one_of(*[ml_models.ORDERS] * 2, ml_models.MODES),
    }
    values, features = _values(x), x.shape[1]
    if g.chance(0.3):  # So many splits on each threshold give ranks.
        values, features = values[:9], min(features, 2)
        trees, form = 33, {"trees": 33, "depth": 4, "modes": ml_models.ORDERS}
    elif g.chance(0.5):  # Such thresholds give short keys.
        steps = g.one_of(2, 64, 1024)
        values, form["modes"] = np.rint(values * steps) / steps, ml_models.ORDERS[:1]
    if name.endswith("Regressor"):
        count -= 1
        leaf = g.one_of(ml_models.boosts(rng, count), lambda _: dict(enumerate(reals(rng, count))))
        return g.node(
            *(name, x),
            **ml_models.old_trees(rng, "target", features, values, leaf, **form),
            n_targets=count,
            aggregate_function=g.one_of("SUM", "SUM", "AVERAGE", "MIN", "MAX"),
            # onnxruntime leaves out the base of a target that no tree scores.
            base_values=g.maybe(reals(rng, count)) if trees >= count else None,
            post_transform=g.one_of(*_TRANSFORMS),
            inner_error=1e-5,
        )

    scored, extra = count - (count == 2), {}
    if g.chance(0.5):
        extra = {"base_values": reals(rng, scored), "post_transform": g.one_of(*_TRANSFORMS)}
    leaf = ml_models.boosts(rng, scored) if extra else ml_models.shares(rng, count, trees)
    attributes = ml_models.old_trees(rng, "class", features, values, leaf, **form)
    labels = _labels(g, count)
    return _classified(g, name, x, classlabels_int64s=labels, **attributes, **extra)


def new_ensemble(g, name):
    _has_no(g, "TreeEnsembleClassifier", "TreeEnsembleRegressor")
    has_sets = g.chance(0.5)  # For those, onnxruntime cuts off a feature's fraction.
    x = g.node("Round", _exact(g)) if has_sets else _exact(g)
    form = {"trees": g.between(1, 5), "modes": range(ml_models.MEMBER + has_sets)}
    trees = ml_models.new_trees(g.numbers, x.shape[1], _values(x), g.between(1, 3), **form)
    return g.node(name, x, aggregate_function=g.between(0, 3), **trees)


def linear(g, name):
    x, count = _samples(g), g.between(1, 5)
    attributes = {
        "coefficients": reals(g.numbers, count, x.shape[1]),
        "intercepts": reals(g.numbers, count),
        "post_transform": g.one_of(*_TRANSFORMS, "SOFTMAX_ZERO"),
    }
    if name.endswith("Regressor"):
        return g.node(name, x, targets=count, **attributes)
    return _classified(g, name, x, classlabels_ints=_labels(g, max(count, 2)), **attributes)


def machine(g, name):
    x, count = _samples(g), g.between(2, 5) if name.endswith("Classifier") else None
    kernel = g.one_of("LINEAR", "POLY", "RBF", "RBF", "SIGMOID")
    gamma = g.one_of(0.5, 20) / x.shape[1] if kernel == "RBF" else 0.5 / x.shape[1]
    attributes = ml_models.machine(g.numbers, x.shape[1], kernel, count, gamma)
    if count is None:
        return g.node(name, x, inner_error=1e-5, **attributes)
    if g.chance(0.5):
        pairs = len(attributes["rho"])
        attributes |= {f"prob_{n}": reals(g.numbers, pairs, scale=0.3) for n in "ab"}
    return _classified(g, name, x, classlabels_ints=_labels(g, count), **attributes)


def scaler(g, name):
    x = _samples(g)
    count = g.one_of(1, x.shape[1])
    return g.node(name, x, offset=reals(g.numbers, count), scale=reals(g.numbers, count))


def normalizer(g, name):
    return g.node(name, within(g, _samples(g), 0.2, 2), norm=g.one_of("MAX", "L1", "L2"))


def binarizer(g, name):
    x = _exact(g)
    return g.node(name, x, threshold=g.one_of(*_values(x)))


def imputer(g, name):
    x = _exact(g, (FLOAT, _INT64))
    kind, count = "float" if x.is_float else "int64", g.one_of(1, x.shape[1])
    fills = np.array(reals(g.numbers, count, scale=9)).astype(x.dtype)
    missing = g.one_of(*np.ravel(x.runs))
    return g.node(name, x, **{f"imputed_value_{kind}s": fills, f"replaced_value_{kind}": missing})


def encoder(g, name):
    x = _exact(g, (FLOAT, _INT64), range(1, 4))
    keys = g.shuffled(np.unique(x.runs).tolist())[:6]
    if name.endswith("OneHotEncoder"):
        return g.node(name, x, cats_int64s=list(dict.fromkeys(map(int, keys))))
    kind, values = g.one_of(
        ("float", reals(g.numbers, len(keys))), ("int64", _labels(g, len(keys)))
    )
    lists = {"keys_floats" if x.is_float else "keys_int64s": keys, f"values_{kind}s": values}
    return g.node(name, x, **lists, **{f"default_{kind}": g.maybe(values[0] * 2)})


def extractor(g, name):
    x = pick(g, (FLOAT, _INT64), range(1, 4))
    return g.node(name, x, g.numbers.integers(x.shape[-1], size=g.one_of((1,), (3,), (2, 2))))


def vectorizer(g, name):
    x = _samples(g)
    return g.node(name, x, x, inputdimensions=[x.shape[1], max(1, x.shape[1] + g.between(-2, 2))])


_STEPS = {
    **dict.fromkeys(["TreeEnsembleClassifier", "TreeEnsembleRegressor"], old_ensemble),
    **dict.fromkeys(["LinearClassifier", "LinearRegressor"], linear),
    **dict.fromkeys(["SVMClassifier", "SVMRegressor"], machine),
    **dict.fromkeys(["LabelEncoder", "OneHotEncoder"], encoder),
    "ArrayFeatureExtractor": extractor,
    "Binarizer": binarizer,
    "FeatureVectorizer": vectorizer,
    "Imputer": imputer,
    "Normalizer": normalizer,
    "Scaler": scaler,
    "TreeEnsemble": new_ensemble,
}


def _in_main_graph(step):
    """A model's opset for the domain follows from its main graph."""

    def checked(g, name):
        g.require(not g.depth)
        return step(g, name)

    return checked


STEPS = {f"{ML}::{name}": _in_main_graph(step) for name, step in _STEPS.items()}
