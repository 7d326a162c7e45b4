"""Binding arrays, and reading what a run has left."""

import re
import sys

import numpy as np
import pytest

from snugnet import Build, InputError, Sketch
from support import needs
from support.builds import check
from support.random_sketches import RandomSketch
from support.sketch_reference import FUNCTIONS

A, B = np.arange(6, dtype="float32").reshape(2, 3), np.full((2, 3), 10, "float32")


def difference(target):
    """The ids are a=1, b=2, y=3, t=-4, kept=5."""
    sketch = Sketch(target)
    a, b, y = (sketch.tensor((2, 3), name=name) for name in "aby")
    t = sketch.sub(a, b)
    sketch.auxiliary(t)
    sketch.output(sketch.mul(t, t), y)
    return sketch, a, b, y


def test_configured_once_and_bound_afresh(cpu_or_gpu, tmp_path):
    sketch, a, b, y = difference(cpu_or_gpu)
    build = sketch.build()
    sketch.output(sketch.tensor((1,)))  # The build does not follow.
    assert isinstance(build, Build)
    with pytest.raises(InputError, match="Run the build first"):
        build.read(5)

    np.testing.assert_array_equal(build.run_bound({b: B, a: A})[y.id], (A - B) ** 2)
    np.testing.assert_array_equal(build.read(5), A - B)

    mine = np.zeros((2, 3), "float32")
    assert build.run_bound([(2, A), (y, mine), (1, B * 2)])[y.id] is mine
    np.testing.assert_array_equal(mine, (B * 2 - A) ** 2)

    build.reset()
    (squares,) = build.run([A, B], [B, A])
    np.testing.assert_array_equal(squares, [(A - B) ** 2] * 2)
    np.testing.assert_array_equal(build.read(5), B - A)

    assert build.memory[5].kind == "auxiliary" and build.memory[5].bytes == 24
    assert tmp_path / "sketch.h" in build.save(tmp_path)
    with pytest.raises(InputError, match=r"tensor -4 .* is not kept"):
        build.read(-4)


def test_tensors_that_would_share_their_memory(cpu_or_gpu):
    sketch, weights = Sketch(cpu_or_gpu), B.copy()
    x, unused, constant = sketch.tensor((2, 3)), sketch.tensor((1,)), sketch.constant(weights)
    weights[:] = 0
    cases = {x: A, constant: B, sketch.add(x, constant): A + B, sketch.reshape(x, (6,)): A.ravel()}
    outputs = [(sketch.output(t), cases[t]) for t in [*cases, *cases]]
    outputs.append((sketch.output(sketch.mul(outputs[2][0], x)), (A + B) * A))
    kept = [(sketch.auxiliary(t), cases[t]) for t in cases]

    build = sketch.build()
    results = build.run_bound({x: A, unused: [0]})
    for tensor, expected in outputs:
        np.testing.assert_array_equal(results[tensor.id], expected)
    for tensor, expected in kept:
        np.testing.assert_array_equal(build.read(tensor), expected)


@pytest.mark.parametrize(
    ("bindings", "message"),
    [
        ({1: A}, "no array is bound to tensor 2 ('b', float32[2,3])."),
        ([(1, A), (2, B), (1, A)], "tensor 1 ('a', float32[2,3]) is bound twice."),
        ({1: A, 2: B.T}, "tensor 2 ('b', float32[2,3]) is bound to float32[3,2]."),
        ({1: A, 2: B[None]}, "is bound to float32[1,2,3]."),
        ({1: A, 2: None}, "tensor 2 ('b', float32[2,3]) is bound to None."),
        ({1: A, 2: [[1], [2, 3]]}, "ragged"),
        ({1: A, 2: B, 3: A.astype("float16")}, "('y', float32[2,3]) is bound to float16[2,3]."),
        ({1: A, 2: B, 3: np.broadcast_to(A, (2, 3))}, "an array that can be written"),
        ({1: A, 2: B, 0: A}, "no tensor with the id 0."),
        ({1: A, 2: B, -4: A}, "is virtual. Bind only user tensors."),
        ({Sketch("opencl").tensor((2, 3), name="other"): A}, "has no tensor 1 ('other'"),
        ([A, B, 1], "give a dict, or pairs"),
    ],
)
def test_a_wrong_binding_is_named(bindings, message):
    with pytest.raises(InputError, match=re.escape(message)):
        difference("opencl")[0].build().run_bound(bindings)


def test_two_outputs_cannot_be_bound_to_the_same_bytes():
    sketch, a, b, y = difference("opencl")
    z, mine = sketch.output(a), np.zeros((3, 3), "float32")
    with pytest.raises(InputError, match=r"tensor 3 .* and tensor 7 .* overwrite each other"):
        sketch.build().run_bound({a: A, b: B, y: mine[:2], z: mine[1:]})


@pytest.mark.parametrize(("target", "seed"), [("generic", 0), ("generic", 1), ("host", 2)])
def test_random_sketches_on_a_cpu(target, seed):
    RandomSketch(seed, target, operators=16).check()


@pytest.mark.parametrize("fuse", [True, False])
def test_a_random_sketch_on_opencl(opencl, fuse):
    RandomSketch(3, opencl).check(fuse=fuse)


@pytest.mark.sweep
def test_random_sketches_are_clean_under_oclgrind(opencl, tmp_path):
    log = tmp_path / "oclgrind.log"
    checks = ["--data-races", "--uniform-writes", "--uninitialized", "--log", log]
    sweep = [sys.executable, "-m", "support.random_sketches", opencl, "4", "9"]
    printed = check([needs.program("oclgrind"), *checks, *sweep], needs.ROOT / "tests")
    assert printed.count("equals NumPy") == 5
    assert log.read_text() == ""


MANUAL = (needs.ROOT / "docs" / "sketches.md").read_text()
SNIPPETS = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)


def test_the_manual(opencl, capsys, monkeypatch):
    monkeypatch.chdir(needs.ROOT)
    exec("\n".join(SNIPPETS), names := {})
    assert "('conv2d', 'mul')" in capsys.readouterr().out
    assert str(names["small"]) in MANUAL
    assert names["reader"].build().run(np.zeros((1, 32, 32, 1), "uint8"))[0].shape == (1,)


@pytest.mark.parametrize("target", ["opencl", "cortex-m4"])
def test_the_manuals_transformer_block_equals_numpy(target):
    needs.package("pyopencl") if target == "opencl" else needs.program("arm-none-eabi-gcc")
    (snippet,) = (text for text in SNIPPETS if "def transformer_block" in text)
    exec(snippet, names := {})
    rng, sketch = np.random.default_rng(0), Sketch(target)
    shapes = [(12, 32), (32, 96), (32, 32), (32, 64), (64, 32)]
    x, qkv, out, up, down = (rng.normal(0, 0.3, shape) for shape in shapes)
    sketch.output(names["transformer_block"](sketch, sketch.tensor(x.shape), qkv, out, up, down))
    (actual,) = sketch.build().run(x)

    norm, softmax, gelu = (FUNCTIONS[name] for name in ("layer_norm", "softmax", "gelu"))
    heads = zip(
        *(np.split(part, 4, 1) for part in np.split(norm(x, 1, 0) @ qkv, 3, 1)), strict=True
    )
    x = x + np.hstack([softmax(q @ k.T / 8**0.5) @ v for q, k, v in heads]) @ out
    expected = x + gelu(norm(x, 1, 0) @ up, approximate=False) @ down
    np.testing.assert_allclose(actual, expected, rtol=0, atol=5e-5)


def test_the_example(opencl, tmp_path):
    printed = check([sys.executable, needs.ROOT / "examples" / "fuse_a_sketch.py"], tmp_path)
    for line in ("conv2d + add + sigmoid + mul", "1 kernel, 0 auxiliary bytes", "matches NumPy"):
        assert line in printed
