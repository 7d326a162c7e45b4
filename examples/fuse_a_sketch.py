"""Fuse a convolution, a residual add and t * sigmoid(t) into one OpenCL kernel.

It needs the `gpu` extra and an OpenCL device. Run: python examples/fuse_a_sketch.py
"""

import sys

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import snugnet

rng = np.random.default_rng(0)
image = rng.normal(size=(1, 32, 32, 16)).astype("float32")
weights = rng.normal(scale=0.1, size=(16, 3, 3, 16)).astype("float32")

sketch = snugnet.Sketch("opencl")
x = sketch.tensor(image.shape, name="x")
t = sketch.add(sketch.conv2d(x, sketch.constant(weights), padding=1), x)
y = sketch.output(sketch.mul(t, sketch.sigmoid(t)), name="y")

try:
    build = sketch.build()
    result = build.run_bound({x: image})[y.id]
except snugnet.SnugnetError as error:
    sys.exit(f"error: {error}")

for kernel in build.kernels:
    operators = " + ".join(kernel.operators)
    print(f"{kernel.name}: {operators}, in {kernel.blocks} blocks of {kernel.threads} threads")
print(f"{len(build.kernels)} kernel, {build.report['auxiliary_bytes']} auxiliary bytes")
print(f"{t} is {build.memory[t.id].kind}")

patches = sliding_window_view(np.pad(image, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), axis=(1, 2))
total = np.einsum("nyxcij,oijc->nyxo", patches, weights) + image
np.testing.assert_allclose(result, total / (1 + np.exp(-total)), atol=1e-4)
print(f"y[0, 0, 0, :4] = {result[0, 0, 0, :4]}, which matches NumPy")
