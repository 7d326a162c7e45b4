"""The attributes of random models of `ai.onnx.ml`, and files of one such operator."""

from collections import defaultdict

import numpy as np
from onnx import helper, numpy_helper

from snugnet.job import Job
from snugnet.options import Options
from support.builds import run_on_target
from support.onnx_graphs import runtime

ML = "ai.onnx.ml"
ORDERS = ["BRANCH_LEQ", "BRANCH_LT", "BRANCH_GTE", "BRANCH_GT"]
MODES = [*ORDERS, "BRANCH_EQ", "BRANCH_NEQ"]
MEMBER = 6


def reals(rng, *shape, scale=1.0):
    return rng.normal(0, scale, shape).ravel().tolist()


def old_trees(rng, prefix, features, values, leaf, trees=3, depth=3, modes=MODES):
    """Thresholds are some of `values`. From a tree's number, `leaf` gives weights by target."""
    lists = defaultdict(list)

    def add(start, **entries):
        for name, entry in entries.items():
            lists[f"{start}_{name}"].append(entry)

    for tree in range(trees):
        levels = [0]
        for node, level in enumerate(levels):
            is_leaf = level == depth or rng.random() < 0.1
            children = (0, 0) if is_leaf else (len(levels), len(levels) + 1)
            levels += [] if is_leaf else [level + 1] * 2
            add("nodes", treeids=tree, nodeids=node, featureids=int(rng.integers(features)))
            add("nodes", modes="LEAF" if is_leaf else str(rng.choice(modes)))
            add("nodes", truenodeids=children[0], falsenodeids=children[1])
            add("nodes", values=float(rng.choice(values)))
            add("nodes", missing_value_tracks_true=int(rng.integers(2)))
            for target, weight in leaf(tree).items() if is_leaf else ():
                add(prefix, treeids=tree, nodeids=node, ids=target, weights=float(weight))
    return dict(lists)


def new_trees(rng, features, values, targets, trees=3, depth=3, modes=range(7), dtype="float32"):
    lists = defaultdict(list)
    splits, kinds, sets, weights = [], [], [], []

    def leaf():
        lists["leaf_targetids"].append(int(rng.integers(targets)))
        weights.append(rng.normal())
        return len(weights) - 1

    for _ in range(trees):
        lists["tree_roots"].append(first := len(kinds))
        levels = [1]
        for level in levels:
            kinds.append(rng.choice(modes))
            splits.append(rng.choice(values))
            if kinds[-1] == MEMBER:
                # onnxruntime takes only whole members.
                sets += [*np.rint(rng.choice(values, rng.integers(1, 5))), np.nan]
            lists["nodes_featureids"].append(int(rng.integers(features)))
            lists["nodes_missing_value_tracks_true"].append(int(rng.integers(2)))
            for side in ("true", "false"):
                is_leaf = level == depth
                lists[f"nodes_{side}leafs"].append(int(is_leaf))
                lists[f"nodes_{side}nodeids"].append(leaf() if is_leaf else first + len(levels))
                levels += [] if is_leaf else [level + 1]

    tensors = {"nodes_splits": splits, "leaf_weights": weights, "membership_values": sets}
    return {
        **lists,
        **{name: numpy_helper.from_array(np.array(x, dtype)) for name, x in tensors.items() if x},
        "nodes_modes": numpy_helper.from_array(np.array(kinds, "uint8")),
        "n_targets": targets,
    }


def shares(rng, classes, trees, purity=0.5):
    """The leaves of a random forest. Of two classes, exporters write only the second's share."""

    def leaf(_):
        counts = rng.integers(1, 30, classes) * (rng.random() > purity)
        counts[rng.integers(classes)] += 1
        return dict(enumerate((counts / counts.sum() / trees)[classes == 2 :]))

    return leaf


def boosts(rng, targets):
    return lambda tree: {tree % targets: rng.normal()}


def machine(rng, features, kernel, classes=None, gamma=0.3):
    """Of a support vector classifier, or without classes of a regressor."""
    sizes = rng.integers(1, 5, classes or 1).tolist()
    return {
        "kernel_type": kernel,
        "kernel_params": [gamma, 0.5, float(rng.integers(1, 4))],
        "support_vectors": reals(rng, sum(sizes), features),
        "coefficients": reals(rng, (classes or 2) - 1, sum(sizes)),
        "rho": reals(rng, classes * (classes - 1) // 2 if classes else 1, scale=0.2),
        **({"vectors_per_class": sizes} if classes else {"n_supports": sizes[0]}),
    }


def ml_model(name, shape, dtype="float32", after=(), outputs=None, **attributes):
    """A classifier gives `label` and `scores`, which the nodes `after` it may read."""
    results = ["label", "scores"] if name.endswith("Classifier") else ["y"]
    nodes = [helper.make_node(name, ["x"], results, domain=ML, **attributes), *after]
    x = helper.make_tensor_value_info("x", helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
    infos = map(helper.make_empty_tensor_value_info, outputs or results)
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid(ML, ml_opset([name]))]
    graph = helper.make_graph(nodes, "graph", [x], infos)
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def ml_opset(names):
    """The new form of ensemble came in when the old ones went."""
    return 5 if "TreeEnsemble" in names else 4


def named_forest(rng, labels, trees=3):
    """As skl2onnx writes a random forest whose classes are text."""
    leaf = shares(rng, len(labels), trees)
    attributes = old_trees(rng, "class", 4, [-1, -0.5, 0, 0.5, 1], leaf, trees, modes=ORDERS[:1])
    after = [
        helper.make_node("Identity", ["label"], ["output_label"]),
        helper.make_node("ZipMap", ["scores"], ["map"], domain=ML, classlabels_strings=labels),
    ]
    return ml_model(
        *("TreeEnsembleClassifier", [None, 4], "float32", after, ["output_label", "map"]),
        classlabels_strings=labels,
        **attributes,
    )


def saved(folder, model):
    (path := folder / "model.onnx").write_bytes(model.SerializeToString())
    return path


def runtime_results(model, samples):
    options = runtime().SessionOptions()
    options.intra_op_num_threads = 1  # Threads would add the trees in another order.
    session = runtime().InferenceSession(model.SerializeToString(), options)
    dtype = helper.tensor_dtype_to_np_dtype(model.graph.input[0].type.tensor_type.elem_type)
    runs = [session.run(None, {"x": sample.astype(dtype)}) for sample in samples]
    return [np.stack(output) for output in zip(*runs, strict=True)]


def assert_agrees(folder, model, samples, target="generic", tolerance=1e-5, relative=1e-5):
    """Compare with onnxruntime. Returns the compilation and its outputs."""
    compilation = Job(saved(folder, model), target, "net", Options()).compile()
    outputs = run_on_target(compilation.code, [samples])
    for actual, expected in zip(outputs, runtime_results(model, samples), strict=True):
        assert (actual.shape, actual.dtype.kind) == (expected.shape, expected.dtype.kind)
        np.testing.assert_allclose(actual, expected, relative, tolerance)
    return compilation, outputs
