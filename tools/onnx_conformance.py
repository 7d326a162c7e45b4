"""Run the onnx package's node tests through its backend test runner, and count the results.

python tools/onnx_conformance.py [PATTERN] [--target T]
"""

import argparse
import re
import tempfile
import unittest
import warnings
from collections import Counter, defaultdict
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper
from onnx.backend.base import Backend, BackendRep
from onnx.backend.test import BackendTest
from onnx.backend.test.loader import load_model_tests
from onnx.reference import ReferenceEvaluator

import snugnet
from snugnet.importers.onnx.types import OTHER_FLOATS

_TYPE_NAMES = ("FLOAT", "INT8", "UINT8", "INT16", "INT32", "INT64", "BOOL")
TYPES = {getattr(TensorProto, name) for name in _TYPE_NAMES}

_SECOND = """
    AffineGrid CenterCropPad Compress CumProd CumSum Expand OneHot Reshape Split Squeeze Tile TopK
    Unpack Unsqueeze Upsample
"""
_ALL = "BlackmanWindow ConstantOfShape HammingWindow HannWindow MelWeightMatrix Range"
SHAPE_INPUTS = {
    **dict.fromkeys(_SECOND.split(), (1,)),
    **dict.fromkeys(_ALL.split(), (0, 1, 2, 3, 4)),
    "DFT": (1, 2),
    "Dropout": (1, 2),
    "Loop": (0, 1),
    "MaxUnpool": (2,),
    "Pad": (1, 3),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
    "STFT": (1, 3),
}
"""The inputs that fix a shape, an axis or a mode, which are given as constants."""


@dataclass
class Prepared(BackendRep):
    """It compiles when it has the inputs, since some of them become constants."""

    model: onnx.ModelProto
    constants: set[str]
    target: str

    def run(self, inputs, **options):
        model, fed, shapes = onnx.ModelProto(), [], {}
        model.CopyFrom(self.model)
        for info, value in zip(self.model.graph.input, inputs, strict=False):
            if info.name in self.constants:
                model.graph.initializer.append(numpy_helper.from_array(np.array(value), info.name))
                continue
            fed.append(value)
            if isinstance(value, np.ndarray) and value.ndim and value.size:
                shapes[info.name] = value.shape

        with tempfile.TemporaryDirectory() as folder:
            onnx.save(model, path := Path(folder, "case.onnx"))
            try:
                build = snugnet.compile(path, target=self.target, shape=shapes, optimize="speed")
            except snugnet.UnsupportedError as error:
                raise unittest.SkipTest(str(error).removeprefix(f"{path}: ")) from None
        outputs = build.run(*fed)
        if len(outputs) > len(model.graph.output):
            # NonMaxSuppression gives all the places that it has, and how many are in use.
            selected, (count,) = outputs
            return [selected[:count]]
        return list(map(_as_declared, outputs, model.graph.output))


def _as_declared(array, info):
    """An output of any kind of float is float32 in the build. Such cases are counted apart."""
    if array.dtype != np.float32 or not info.type.tensor_type.elem_type:
        return array
    return array.astype(onnx.helper.tensor_dtype_to_np_dtype(info.type.tensor_type.elem_type))


_NOISY = ("test_dft_inverse", "test_dft_inverse_opset19")
"""They expect 1.9e-7 where the true value is 0, which their own tolerance does not cover."""


def _in_doubles(model, inputs):
    """The inputs, with the outputs that ONNX's evaluator gives when it hardly rounds."""
    wide = [value.astype("f8") if value.dtype == "f4" else value for value in inputs]
    feeds = {info.name: value for info, value in zip(model.graph.input, wide, strict=True)}
    return inputs, [output.astype("f4") for output in ReferenceEvaluator(model).run(None, feeds)]


DIFFERENCES = {
    "test_log1p_near_negative_one_float64": "its doubles lie nearer to -1 than a float32 can tell",
}
"""The cases that compile, but fail for a reason that the manual gives."""


@cache
def cases():
    with warnings.catch_warnings(action="ignore"):
        found = load_model_tests(kind="node")
    for case in found:
        if case.name in _NOISY:
            case.data_sets = [_in_doubles(case.model, inputs) for inputs, _ in case.data_sets]
    return {
        case.name: case.model or onnx.load(Path(case.model_dir, "model.onnx")) for case in found
    }


def subject(name):
    """The node that a case is about. Its `_expanded` twins hold that node's function body."""
    nodes = cases().get(re.sub("_expanded.*", "", name), cases()[name]).graph.node
    return next((node for node in reversed(nodes) if node.op_type != "Constant"), nodes[0])


def is_in_scope(name):
    graph = cases()[name].graph
    return all(info.type.tensor_type.elem_type in TYPES for info in (*graph.input, *graph.output))


class Snugnet(Backend):
    target, case = "generic", ""

    @classmethod
    def prepare(cls, model, device="CPU", **options):
        node = subject(cls.case)
        positions = (
            (1,) if node.op_type.startswith("Reduce") else SHAPE_INPUTS.get(node.op_type, ())
        )
        constants = {name for position, name in enumerate(node.input) if position in positions}
        return Prepared(model, constants, cls.target)

    @classmethod
    def supports_device(cls, device):
        return device == "CPU"


@cache
def _runner():
    cases()
    return BackendTest(Snugnet).test_cases["OnnxBackendNodeModelTest"]


def run_case(name, target="generic"):
    """One of "passed", "passed in float32", "refused", "different" and "wrong", and the message."""
    Snugnet.case, Snugnet.target, result = name, target, unittest.TestResult()
    _runner()(f"{name}_cpu").run(result)
    if name in DIFFERENCES and result.failures:
        return "different", DIFFERENCES[name]
    for verdict, found in (("wrong", result.errors + result.failures), ("refused", result.skipped)):
        if found:
            return verdict, found[0][1]
    outputs = {info.type.tensor_type.elem_type for info in cases()[name].graph.output}
    return "passed in float32" if outputs.intersection(OTHER_FLOATS) else "passed", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("pattern", nargs="?", default="", help="of the names of the cases to run")
    parser.add_argument("--target", default="generic")
    arguments = parser.parse_args()

    names = [name for name in cases() if re.search(arguments.pattern, name)]
    totals, by_operator = Counter(), defaultdict(set)
    with ProcessPoolExecutor() as pool:
        results = pool.map(partial(run_case, target=arguments.target), names, chunksize=8)
        for name, (verdict, message) in zip(names, results, strict=True):
            totals[verdict] += 1
            if is_in_scope(name) and "_expanded" not in name:
                by_operator[subject(name).op_type].add(verdict)
            if verdict in ("wrong", "different") or (verdict == "refused" and is_in_scope(name)):
                print(f"{verdict}: {name}: {message}", flush=True)

    whole = [operator for operator, verdicts in by_operator.items() if verdicts == {"passed"}]
    print(f"{len(names)} cases:", ", ".join(f"{n} {verdict}" for verdict, n in totals.items()))
    print(f"{len(whole)} of {len(by_operator)} operators pass every case in the supported types.")
    print("The others:", ", ".join(sorted(by_operator.keys() - set(whole))))
    return int("wrong" in totals)


if __name__ == "__main__":
    raise SystemExit(main())
