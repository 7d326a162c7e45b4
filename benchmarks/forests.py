"""Flash and instructions of a random forest on an emulated core, beside emlearn's C for it.

It needs scikit-learn, skl2onnx and emlearn. Both sides are built, linked and counted alike.
"""

import argparse
from dataclasses import replace

import emlearn
import numpy as np
from skl2onnx import to_onnx
from sklearn import datasets
from sklearn.ensemble import RandomForestClassifier
from sklearn.model_selection import train_test_split

import snugnet
from snugnet.runners import runner_class

DATA = {
    "cancer": lambda: datasets.load_breast_cancer(return_X_y=True),
    "digits": lambda: datasets.load_digits(return_X_y=True),
    "synthetic": lambda: datasets.make_classification(
        2000, 12, n_informative=8, n_classes=3, random_state=0
    ),
}
FORMS = {
    "inline, float": {"method": "inline", "dtype": "float"},
    "inline, int16": {"method": "inline", "dtype": "int16_t"},
    "loadable": {"method": "loadable", "dtype": "int16_t"},
    "loadable, 8-bit shares": {"method": "loadable", "dtype": "int16_t", "leaf_bits": 8},
}
RUNS = 100

_AROUND_EMLEARN = """
static {type} features[{count} * sizeof(float) / sizeof({type})];
static int64_t label;
void *net_input_0(void) {{ return features; }}
void *net_output_0(void) {{ return &label; }}
void net_reset(void) {{}}
int net_run(void) {{ label = forest_predict(features, {count}); return 0; }}
"""


def as_int16(features):
    """Two of emlearn's forms take nothing else. Whole numbers stay as they are."""
    is_whole = np.array_equal(features, np.rint(features))
    return features if is_whole else np.rint(features * (16_000 / np.abs(features).max(axis=0)))


def measure(code, samples, labels, flags=()):
    emulator, counts, same = runner_class(code.target)(code, flags=flags), [], 0
    for sample, label in zip(samples, labels, strict=True):
        same += int(emulator.run([sample[None]])[0].item() == label)
        counts.append(emulator.last_instructions)
    return f"{emulator.cost.flash_bytes:,} | {np.mean(counts):,.0f} | {same}"


def with_emlearn(code, forest, samples, form):
    """emlearn's C behind the functions of snugnet's, and the bytes of each sample for it."""
    count = samples.shape[1]
    text = emlearn.convert(forest, **form).save(name="forest")
    text += _AROUND_EMLEARN.format(type=form["dtype"], count=count)
    accessors = [f for f in code.program.accessors if f.name in ("input_0", "output_0", "reset")]
    program = replace(code.program, outputs=code.program.outputs[:1], accessors=accessors)
    if form["dtype"] != "float":
        samples = np.pad(samples.astype("int16"), [(0, 0), (0, count)]).view("float32")
    return replace(code, program=program, files={"net.c": text}), samples


def compare(name, cores):
    features, classes = DATA[name]()
    train, test, known, _ = train_test_split(
        as_int16(features).astype("float32"), classes, test_size=RUNS, random_state=0
    )
    forest = RandomForestClassifier(100, max_depth=8, random_state=0).fit(train, known)
    model, labels = to_onnx(forest, train[:1]).SerializeToString(), forest.predict(test)
    splits = sum(tree.tree_.node_count // 2 for tree in forest.estimators_)

    for core in cores:
        print(f"\n{name}, {splits:,} splits, {core} | Flash | Instructions | Labels as predicted")
        build = snugnet.compile(model, target=core, name="net")
        code = build._compilation.code
        print(f"snugnet | {measure(code, test, labels)}", flush=True)
        packed = snugnet.compile(
            model, target=core, name="net", flash=build.report["flash_bytes"] * 9 // 10
        )
        print(f"snugnet --flash | {measure(packed._compilation.code, test, labels)}", flush=True)
        for title, form in FORMS.items():
            figures = measure(
                *with_emlearn(code, forest, test, form), labels, [f"-I{emlearn.includedir}"]
            )
            print(f"emlearn, {title} | {figures}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="*", default=list(DATA), help=", ".join(DATA))
    parser.add_argument("--cores", type=str.split, default=["cortex-m4", "cortex-m0plus"])
    arguments = parser.parse_args()
    for name in arguments.data:
        compare(name, arguments.cores)


if __name__ == "__main__":
    main()
