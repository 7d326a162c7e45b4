"""Ensembles of trees: the side of every threshold, the sums, the tables, and damaged trees."""

from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest
from onnx import numpy_helper

import snugnet
from snugnet.importers import import_model
from snugnet.job import Job
from snugnet.options import Options
from snugnet.runners import toolchain
from snugnet.runners.arrays import run_all
from snugnet.runners.own_pools import with_steps
from snugnet.runners.samples import generated_inputs
from snugnet.support import limits
from support import gpu, ml_models
from support.builds import STRICT_C99, check, emulator, kernel_names, run_program
from support.ml_models import MODES, ORDERS, assert_agrees, boosts, ml_model, old_trees, saved
from support.steps import run_in_steps

TINY, HUGE = np.finfo("float32").smallest_subnormal, np.finfo("float32").max
EDGES = np.array([0, TINY, 1e-39, 0.1, 1, 7.5, HUGE, np.inf], "float32")
EDGES = np.concatenate([EDGES, -EDGES])


def near(values):
    with np.errstate(over="ignore"):
        floats = np.asarray(values).astype("float32")
        sides = [np.nextafter(floats, np.float32(end)) for end in (-np.inf, np.inf)]
    return np.concatenate([floats, *sides, np.float32([np.nan, -np.nan])])


def stumps(thresholds, modes):
    """A tree and a target for each threshold, mode and way of a NaN. True gives 1, and false 0."""
    cases = [(value, mode, nan) for value in thresholds for mode in modes for nan in (0, 1)]
    count = len(cases)
    values, kinds, nans = zip(*cases, strict=True)
    return {
        "nodes_treeids": np.repeat(range(count), 3).tolist(),
        "nodes_nodeids": [0, 1, 2] * count,
        "nodes_featureids": [0] * 3 * count,
        "nodes_modes": [name for kind in kinds for name in (kind, "LEAF", "LEAF")],
        "nodes_values_as_tensor": numpy_helper.from_array(np.repeat(np.array(values), 3)),
        "nodes_missing_value_tracks_true": np.repeat(nans, 3).tolist(),
        "nodes_truenodeids": [1, 0, 0] * count,
        "nodes_falsenodeids": [2, 0, 0] * count,
        "target_treeids": np.repeat(range(count), 2).tolist(),
        "target_nodeids": [1, 2] * count,
        "target_ids": np.repeat(range(count), 2).tolist(),
        "target_weights": [1.0, 0.0] * count,
        "n_targets": count,
    }


def in_tables():
    return mock.patch("snugnet.kernels.branches._MOST_SPLITS", 0)


def forest(classes, trees, values, depth=4, purity=0.5, features=5):
    rng = np.random.default_rng(classes)
    leaf = ml_models.shares(rng, classes, trees, purity)
    attributes = old_trees(rng, "class", features, values, leaf, trees, depth, ORDERS[:1])
    attributes["classlabels_int64s"] = list(range(classes))
    return ml_model("TreeEnsembleClassifier", [None, features], **attributes)


def samples_near(values, runs=60, features=5):
    return np.random.default_rng(1).choice(near(values), (runs, 1, features))


@pytest.mark.parametrize(
    ("thresholds", "modes"),
    [
        (np.append(EDGES, np.float32(np.nan)), MODES),
        (np.float32([0.5, 1, 7.5, 15]), ["BRANCH_LEQ", "BRANCH_GT"]),
        (np.float32([-3.5, 0, 2]), ["BRANCH_LT", "BRANCH_GTE"]),
        (np.float32([0, 0.5, 16_000.5]), ["BRANCH_LEQ"]),
        (np.float32([-16_000, -3.5, -0.5, 0, 0.5, 1, 16_767]), ["BRANCH_LEQ", "BRANCH_GT"]),
        (np.float32([-1.25, 0, 0.125, 30.5]), ["BRANCH_LEQ"]),
        (np.float32([-9, -8.5, -2]), ["BRANCH_LEQ"]),
        (np.float32([-2]), ORDERS),
        (EDGES.astype(float), MODES),
    ],
    ids=[
        "floats",
        "small",
        "signed",
        "whole",
        "counts",
        "eighths",
        "negative",
        "adjacent",
        "doubles",
    ],
)
def test_every_mode_takes_the_runtimes_side_of_every_threshold(tmp_path, thresholds, modes):
    """Thresholds of one mode that have few bits are stored in fewer."""
    trees = stumps(thresholds, modes)
    model = ml_model("TreeEnsembleRegressor", [1, 1], thresholds.dtype, **trees)
    assert_agrees(tmp_path, model, near([*thresholds, *EDGES]).reshape(-1, 1, 1), tolerance=0)


@pytest.mark.parametrize("threshold", [1.2, 1e-50, -1e300])
def test_a_threshold_that_needs_a_double_is_refused(tmp_path, threshold):
    trees = stumps(np.array([0.5, threshold]), ORDERS[:1])
    model = ml_model("TreeEnsembleRegressor", [1, 1], "float64", **trees)
    with pytest.raises(snugnet.UnsupportedError, match=r"Regressor.*threshold .* needs a double"):
        snugnet.compile(saved(tmp_path, model))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_new_form_with_sets(tmp_path, dtype):
    rng = np.random.default_rng(0)
    values = [1, 2, 3, 4, 5, -7, 1000]
    trees = ml_models.new_trees(rng, 5, values, 3, trees=8, modes=[*range(7), 6, 6], dtype=dtype)
    assert_agrees(
        tmp_path, ml_model("TreeEnsemble", [1, 5], dtype, **trees), np.rint(samples_near(values))
    )


def test_a_member_of_a_set_is_matched_exactly(tmp_path):
    """onnxruntime would cut off the feature's fraction."""
    trees = ml_models.new_trees(np.random.default_rng(0), 1, [3], 1, 1, 1, [ml_models.MEMBER])
    trees["nodes_missing_value_tracks_true"] = [0]
    build = snugnet.compile(saved(tmp_path, ml_model("TreeEnsemble", [1, 1], **trees)))
    member, other = numpy_helper.to_array(trees["leaf_weights"])
    assert build.run(near([3]).reshape(-1, 1, 1))[0].ravel().tolist() == [member, *[other] * 4]


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize(
    ("classes", "values"), [(2, EDGES), (3, np.arange(-300, 300) + 0.5), (12, [-1.5, 0, 3])]
)
def test_forests_as_branches_and_as_tables(tmp_path, classes, values, is_packed):
    model, samples = forest(classes, 33, values, depth=3), samples_near(values)
    with in_tables() if is_packed else nullcontext():
        compilation, _ = assert_agrees(tmp_path, model, samples)
    assert kernel_names(compilation)[0] == ("portable" if is_packed else "branches")


def boosted(targets, values):
    rng = np.random.default_rng(0)
    trees = old_trees(rng, "target", 5, values, boosts(rng, 2), 12, 4, ORDERS[:1])
    return ml_model("TreeEnsembleRegressor", [1, 5], n_targets=targets, **trees)


BYTES, COUNTS = np.arange(1, 32) / 2, np.arange(-9000, 9000, 77) + 0.5
FLOATS = np.append(np.random.default_rng(0).normal(size=4000).astype("float32"), EDGES)


@pytest.mark.sweep
@pytest.mark.parametrize(
    ("target", "values", "features", "make"),
    [
        ("cortex-m4", BYTES, 70, lambda: forest(10, 33, BYTES, 5, features=70)),
        ("cortex-m4", BYTES[:2], 40, lambda: forest(2, 33, BYTES[:2], 6, features=40)),
        ("cortex-m3", COUNTS, 5, lambda: forest(3, 33, COUNTS, 5)),
        ("cortex-m55", COUNTS, 40, lambda: forest(10, 3, COUNTS, 6, features=40)),
        ("cortex-m4", COUNTS, 5, lambda: boosted(3, COUNTS)),
        ("cortex-m4", FLOATS, 40, lambda: forest(3, 33, FLOATS, 5, features=40)),
        ("cortex-m3", EDGES, 5, lambda: boosted(2, EDGES)),
    ],
    ids=["bytes", "against zero", "halfwords", "few trees", "boosted", "words", "edges"],
)
def test_the_assembly_gives_the_tables_results(tmp_path, target, values, features, make):
    model, samples = make(), samples_near([*values, *EDGES], 100, features)
    compilation, outputs = assert_agrees(tmp_path, model, samples, target)
    assert "After tree 1" in compilation.code.files["net.c"]
    runner = emulator(with_steps(compilation.code))
    np.testing.assert_equal(run_in_steps(runner, [samples[0]])[0], [each[0] for each in outputs])
    flash = emulator(compilation.code).cost.flash_bytes
    assert flash <= compilation.flash_bytes < 1.2 * flash + 2000
    with in_tables():
        np.testing.assert_equal(outputs, assert_agrees(tmp_path, model, samples)[1])


@pytest.mark.sweep
def test_code_for_execute_only_memory_holds_no_literals(tmp_path):
    samples = samples_near(FLOATS, 10)
    compilation, outputs = assert_agrees(tmp_path, forest(3, 33, FLOATS, 3), samples, "cortex-m4")
    code, flags = compilation.code, ["-mpure-code", "-DNET_EXECUTE_ONLY"]
    with toolchain.source_folder(code) as folder:
        compiler = [*toolchain.cross_gcc(code.target).command, "-O2", "-S", "-o-", "net.c"]
        assert ".ltorg" in check(compiler, folder)
        assert ".ltorg" not in check([*compiler, *flags], folder)
    runner = emulator(code, flags=flags)
    np.testing.assert_equal(run_all(code.program, [samples], lambda: runner), outputs)


@pytest.mark.parametrize("count", [3, 6, pytest.param(260, marks=pytest.mark.sweep)])
def test_ranks_keep_the_side_of_every_threshold(tmp_path, count):
    """All stumps add to one target, so a wrong side changes a count."""
    thresholds = FLOATS[-count:]
    trees = stumps(np.resize(thresholds, max(count, 40)), ["BRANCH_LT"])
    trees |= {"target_ids": [0] * len(trees["target_ids"]), "n_targets": 1}
    model, samples = ml_model("TreeEnsembleRegressor", [1, 1], **trees), near([*thresholds, *EDGES])
    compilation, _ = assert_agrees(tmp_path, model, samples.reshape(-1, 1, 1), "cortex-m4", 0, 0)
    assert "search_step" in compilation.code.files["net.c"]


@pytest.mark.parametrize("trees", [10, 20, 100])
def test_a_tie_of_votes_gives_the_runtimes_class(tmp_path, trees):
    model = forest(2, trees, [-1, 0, 1], depth=1, purity=1)
    _, (_, scores) = assert_agrees(tmp_path, model, samples_near([-1, 0, 1], runs=300))
    assert (np.abs(scores - 0.5) < 1e-6).any()


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
def test_leaves_of_very_different_sizes_keep_their_precision(tmp_path, aggregate):
    rng = np.random.default_rng(0)

    def leaf(_):
        return {int(rng.integers(2)): 10 ** rng.uniform(-9, 9)}

    trees = old_trees(rng, "target", 5, [-1, 0, 1], leaf)
    model = ml_model(
        "TreeEnsembleRegressor", [1, 5], n_targets=3, aggregate_function=aggregate, **trees
    )
    assert_agrees(tmp_path, model, samples_near([-1, 0, 1]), tolerance=0, relative=1e-6)


def test_a_target_that_no_tree_scores_keeps_its_base(tmp_path):
    """As in ONNX's reference. onnxruntime gives zero."""
    trees = chain(1) | {"n_targets": 2, "base_values": [10.0, 20.0]}
    build = snugnet.compile(saved(tmp_path, ml_model("TreeEnsembleRegressor", [1, 1], **trees)))
    assert build.run(np.float32([[5]]))[0].tolist() == [[12, 20]]


@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC", "SOFTMAX"])
@pytest.mark.parametrize("bases", [None, [0.1], [0.1, 0.3]])
def test_two_classes_with_one_score(tmp_path, transform, bases):
    rng = np.random.default_rng(0)
    leaf = boosts(rng, 1) if bases else ml_models.shares(rng, 2, 3)
    model = ml_model(
        *("TreeEnsembleClassifier", [1, 5]),
        **old_trees(rng, "class", 5, [-1, 0, 1], leaf),
        classlabels_int64s=[7, -2],
        base_values=bases,
        post_transform=transform,
    )
    assert_agrees(tmp_path, model, samples_near([-1, 0, 1]))


@pytest.mark.sweep
@pytest.mark.parametrize("is_packed", [False, True])
def test_a_core_without_an_fpu_spends_a_few_instructions_on_a_split(tmp_path, is_packed):
    model, samples = forest(3, 40, np.linspace(-1, 1, 99), depth=5), samples_near([-0.4, 0.3], 8)
    with in_tables() if is_packed else nullcontext():
        compilation, _ = assert_agrees(tmp_path, model, samples, target="cortex-m0plus")
    runner = emulator(compilation.code)
    runner.run([samples[0]])
    assert runner.cost.instructions < 40 * 5 * (26 if is_packed else 11)
    assert runner.cost.flash_bytes <= compilation.flash_bytes


@pytest.mark.sweep
def test_a_limit_on_flash_packs_the_trees(tmp_path):
    path = saved(tmp_path, forest(3, 40, np.linspace(-1, 1, 99), depth=5))
    fastest = Job(path, "cortex-m4", "net", Options()).compile()
    assert emulator(fastest.code).cost.flash_bytes <= fastest.flash_bytes
    packed = Job(path, "cortex-m4", "net", Options(flash=fastest.flash_bytes * 2 // 3)).compile()
    assert (kernel_names(fastest)[0], kernel_names(packed)[0]) == ("branches", "portable")


@pytest.mark.sweep
@pytest.mark.parametrize("target", ["generic", "opencl", "cuda"])
def test_tables_with_a_batch_under_the_sanitizers_and_on_gpus(tmp_path, target):
    model, samples = forest(12, 33, EDGES, depth=3), samples_near(EDGES, 12).reshape(4, 3, 5)
    with in_tables():
        code = (
            Job(saved(tmp_path, model), target, "net", Options(shapes=(("x", (3, 5)),)))
            .compile()
            .code
        )
    if target == "generic":
        actual = run_program(code, [samples], STRICT_C99)
    else:
        actual = (gpu.run_cuda_program if target == "cuda" else gpu.run_opencl_program)(
            code, [samples]
        )
    for ours, theirs in zip(actual, ml_models.runtime_results(model, samples), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_generated_inputs_reach_the_leaves(tmp_path):
    path = saved(tmp_path, forest(3, 3, np.linspace(990, 1030, 41)))
    (samples,) = generated_inputs(import_model(path).require_graph(), 40)
    _, scores = snugnet.compile(path).run(samples)
    assert len(np.unique(scores, axis=0)) > 8


def chain(depth):
    """One tree, in which each split has a leaf and the next split."""
    nodes = range(2 * depth + 1)
    leaves = [*nodes[1::2], nodes[-1]]
    return {
        "nodes_treeids": [0] * len(nodes),
        "nodes_nodeids": list(nodes),
        "nodes_featureids": [0] * len(nodes),
        "nodes_modes": [*["BRANCH_LEQ", "LEAF"] * depth, "LEAF"],
        "nodes_values": [float(node) for node in nodes],
        "nodes_truenodeids": [node + 1 for node in nodes],
        "nodes_falsenodeids": [node + 2 for node in nodes],
        "target_treeids": [0] * len(leaves),
        "target_nodeids": leaves,
        "target_ids": [0] * len(leaves),
        "target_weights": [float(node) for node in leaves],
        "n_targets": 1,
    }


@pytest.mark.sweep
def test_a_deep_tree_of_more_values_than_a_file_may_have_fields(tmp_path):
    build = snugnet.compile(
        saved(tmp_path, ml_model("TreeEnsembleRegressor", [1, 1], **chain(45_000)))
    )
    (result,) = build.run(np.float32([[[-1]], [[80_001]], [[1e9]]]))
    assert result.ravel().tolist() == [1, 80_003, 90_000]


@pytest.mark.parametrize(
    ("name", "position", "value", "message"),
    [
        ("nodes_falsenodeids", 4, 2, "tree 0 has a cycle through node 2"),
        ("nodes_truenodeids", 0, 0, "tree 0 has a cycle through node 0"),
        ("nodes_truenodeids", 2, 99, "tree 0 refers to node 99, which it does not have"),
        ("nodes_featureids", 2, 1, "node 2 of tree 0 reads feature 1, but the input has 1"),
        ("nodes_featureids", 2, -1, "reads feature -1"),
        ("nodes_nodeids", 3, 1, "tree 0 has node 1 twice"),
        ("nodes_modes", 0, "BRANCH", "a node cannot have the mode 'BRANCH'"),
        ("nodes_values", slice(1), [], "7 nodes_treeids, but 6 nodes_values"),
        ("target_nodeids", 0, -1, "tree 0 refers to node -1"),
        ("target_ids", 0, 1, "a leaf refers to target 1, but there are 1"),
    ],
)
def test_a_damaged_tree_is_refused_by_name(tmp_path, name, position, value, message):
    trees = chain(3)
    trees[name][position] = value
    with pytest.raises(snugnet.InputError, match=f"TreeEnsembleRegressor.*{message}"):
        snugnet.compile(saved(tmp_path, ml_model("TreeEnsembleRegressor", [1, 1], **trees)))


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("tree_roots", 50, "tree 0 refers to node 50"),
        ("nodes_truenodeids", 0, "tree 0 has a cycle through node 0"),
        ("nodes_falsenodeids", -1, "node 0 refers to node -1"),
    ],
)
def test_a_damaged_tree_of_the_new_form_is_refused_by_name(tmp_path, name, value, message):
    trees = ml_models.new_trees(np.random.default_rng(0), 1, [0], 1)
    trees[name][0] = value
    with pytest.raises(snugnet.InputError, match=f"TreeEnsemble.*{message}"):
        snugnet.compile(saved(tmp_path, ml_model("TreeEnsemble", [1, 1], **trees)))


def test_trees_that_share_their_nodes_count_each_time(tmp_path):
    trees = ml_models.new_trees(np.random.default_rng(0), 1, [0], 1, trees=1, depth=7, modes=[0])
    trees["tree_roots"] *= 8
    limit = mock.patch.object(limits, "TREE_NODES", limits.Limit(1000, "nodes"))
    with limit, pytest.raises(snugnet.UnsupportedError, match="unfold to more than 1,000 nodes"):
        snugnet.compile(saved(tmp_path, ml_model("TreeEnsemble", [1, 1], **trees)))
