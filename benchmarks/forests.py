"""Flash and instructions of a random forest on an emulated core, beside emlearn's C for it.

It needs scikit-learn, skl2onnx and emlearn. Both sides are built, linked and counted alike.
"""

import argparse
from copy import deepcopy
from dataclasses import replace
from functools import partial

import emlearn
import numpy as np
from skl2onnx import to_onnx
from sklearn import datasets
from sklearn.base import is_classifier
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.model_selection import train_test_split

import snugnet
from snugnet.runners import runner_class


def bundled(name):
    return partial(getattr(datasets, f"load_{name}"), return_X_y=True)


def clusters(features, classes):
    shape = {"n_informative": features * 2 // 3, "n_classes": classes}
    return partial(datasets.make_classification, 2000, features, **shape, random_state=0)


CLASSIFIER = RandomForestClassifier(100, max_depth=8, random_state=0)
REGRESSOR = RandomForestRegressor(100, max_depth=8, random_state=0)
FORESTS = {
    "wine": (bundled("wine"), CLASSIFIER),
    "cancer": (bundled("breast_cancer"), CLASSIFIER),
    "three": (clusters(12, 3), CLASSIFIER),
    "six": (clusters(24, 6), CLASSIFIER),
    "digits": (bundled("digits"), CLASSIFIER),
    "diabetes": (bundled("diabetes"), REGRESSOR),
    "small-cancer": (bundled("breast_cancer"), RandomForestClassifier(10, max_depth=5)),
    "small-diabetes": (bundled("diabetes"), RandomForestRegressor(10, max_depth=5)),
}
FORMS = {
    "default": {"method": "inline", "dtype": "int16_t"},
    "float": {"method": "inline", "dtype": "float"},
    "loadable": {"method": "loadable", "dtype": "int16_t"},
}
RUNS = 100

_AROUND_EMLEARN = """
static {type} features[{count} * sizeof(float) / sizeof({type})];
static {result} result;
void *net_input_0(void) {{ return features; }}
void *net_output_0(void) {{ return &result; }}
void net_reset(void) {{}}
int net_run(void) {{ result = forest_predict(features, {count}); return 0; }}
"""


def trained(name):
    """The forest, and samples that it has not seen."""
    load, forest = FORESTS[name]
    features, answers = load()
    train, test, known, _ = train_test_split(
        features.astype("float32"), answers, test_size=RUNS, random_state=0
    )
    return deepcopy(forest).set_params(random_state=0).fit(train, known), test


def in_int16(forest, samples):
    """The same trees on scaled features, unless those are whole. The scaling is not counted."""
    is_whole = np.array_equal(samples, np.rint(samples))
    scales = np.ones(samples.shape[1]) if is_whole else 16_000 / np.abs(samples).max(axis=0)
    forest = deepcopy(forest)
    for tree in (each.tree_ for each in forest.estimators_):
        tree.threshold[:] = np.floor(tree.threshold * scales[tree.feature]) + 1  # It asks "less?"
    rounded = np.rint(samples * scales).astype("int16")
    return forest, np.pad(rounded, [(0, 0), (0, samples.shape[1])]).view("float32")


def measure(code, samples, predictions, flags=()):
    emulator, counts, same = runner_class(code.target)(code, flags=flags), [], 0
    for sample, prediction in zip(samples, predictions, strict=True):
        same += np.isclose(emulator.run([sample[None]])[0].item(), prediction, rtol=1e-5)
        counts.append(emulator.last_instructions)
    return f"{emulator.cost.flash_bytes:,} | {np.mean(counts):,.0f} | {same}"


def with_emlearn(code, forest, samples, form):
    """emlearn's C behind the functions of snugnet's, and the bytes of each sample for it."""
    count, result = samples.shape[1], "int64_t" if is_classifier(forest) else "float"
    if form["dtype"] != "float":
        forest, samples = in_int16(forest, samples)
    text = emlearn.convert(forest, **form).save(name="forest")
    text += _AROUND_EMLEARN.format(type=form["dtype"], count=count, result=result)
    accessors = [f for f in code.program.accessors if f.name in ("input_0", "output_0", "reset")]
    program = replace(code.program, outputs=code.program.outputs[:1], accessors=accessors)
    return replace(code, program=program, files={"net.c": text}), samples


def compare(name, cores, forms):
    forest, test = trained(name)
    model, predictions = to_onnx(forest, test[:1]).SerializeToString(), forest.predict(test)
    splits = sum(tree.tree_.node_count // 2 for tree in forest.estimators_)

    for core in cores:
        print(f"\n{name}, {splits:,} splits, {core} | Flash | Instructions | As predicted")
        build = snugnet.compile(model, target=core, name="net")
        code = build._compilation.code
        print(f"snugnet | {measure(code, test, predictions)}", flush=True)
        for form in forms:
            theirs = with_emlearn(code, forest, test, FORMS[form])
            figures = measure(*theirs, predictions, [f"-I{emlearn.includedir}"])
            print(f"emlearn, {form} | {figures}", flush=True)
        if "loadable" in forms:
            limit = build.report["flash_bytes"] * 9 // 10
            packed = snugnet.compile(model, target=core, name="net", flash=limit)._compilation.code
            print(f"snugnet --flash | {measure(packed, test, predictions)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("forests", nargs="*", default=list(FORESTS), help=", ".join(FORESTS))
    parser.add_argument("--cores", type=str.split, default=["cortex-m4"])
    parser.add_argument("--forms", type=str.split, default=["default", "float"], help=str([*FORMS]))
    arguments = parser.parse_args()
    for name in arguments.forests:
        compare(name, arguments.cores, arguments.forms)


if __name__ == "__main__":
    main()
