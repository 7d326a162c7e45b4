"""Resize, and Upsample before it."""

import numpy as np

from fuzz.onnx_graphs.operands import SOME_AXES, pick, pick_float
from fuzz.onnx_graphs.tensor import FLOAT

_FACTORS = (1, 1.5, 2, 2, 2, 3, 4, 0.5, 0.75)
"""These are exact in float32, so that no rounding of a position chooses another element."""


def resize(g, name):
    mode = g.one_of("nearest", "linear", "linear", "cubic" if g.opset > 10 else "nearest")
    if mode == "nearest":
        x = pick(g, [FLOAT, *map(np.dtype, ("int8", "uint8", "int32"))], SOME_AXES)
    else:
        x = pick_float(g, (4, 2) if mode == "cubic" else (4, 2, 3, 5))
    axes = list(range(x.rank)[-3 if x.rank % 2 else -2 :])
    axes = g.axes(x.rank, 2) if mode == "nearest" and g.chance(0.4) else axes
    axes = [2] if x.rank == 3 and g.chance(0.6) else axes

    factors = [factor for factor in _FACTORS if factor >= 1 or name == "Resize"]
    scales = np.ones(x.rank, FLOAT)
    scales[axes] = g.each(len(axes), *factors) if g.chance(0.5) else g.one_of(*factors)
    if g.opset < 11:
        return g.node(name, x, scales=scales, mode=mode)

    attributes, sizes = _attributes(g, mode), scales * x.shape
    is_sized = g.chance(0.4) and (mode != "nearest" or not np.any(sizes % 1))
    target, nothing = np.int64(sizes) if is_sized else scales, np.float32([])
    region = np.float32([[0] * x.rank, [1] * x.rank])
    if is_sized and mode == "linear" and np.any(target != x.shape) and g.chance(0.3):
        attributes["coordinate_transformation_mode"] = "tf_crop_and_resize"
        attributes |= {"extrapolation_value": g.maybe(1.5), "antialias": None}
        # Unlike the standard, onnxruntime ignores the region of an axis that keeps its length.
        is_resized = (target != x.shape)[axes]
        region[:, axes] += g.numbers.uniform(-0.3, 0.3, (2, len(axes))) * is_resized
    if g.opset >= 18 and g.chance(0.3):
        target, region, attributes["axes"] = target[axes], region[:, axes], axes
        if is_sized and mode != "nearest":
            attributes["keep_aspect_ratio_policy"] = g.one_of(None, "not_larger", "not_smaller")

    inputs = [nothing if g.opset < 13 else None, target] if is_sized else [target]
    return g.node(name, x, region.ravel(), *inputs, **attributes)


def _attributes(g, mode):
    transforms = ["align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel"]
    transforms += ["half_pixel_symmetric"] * (g.opset >= 19 and mode != "nearest")
    transforms += ["tf_half_pixel_for_nn"] * (g.opset < 13 and mode == "nearest")
    attributes = {"mode": mode, "coordinate_transformation_mode": g.one_of(None, *transforms)}
    if mode == "nearest":
        return {**attributes, "nearest_mode": g.one_of(None, "round_prefer_ceil", "floor", "ceil")}
    if mode == "cubic":
        attributes |= {"cubic_coeff_a": g.maybe(-0.5), "exclude_outside": g.maybe(1)}
    return {**attributes, "antialias": g.one_of(None, None, 1)}


STEPS = dict.fromkeys(["Resize", "Upsample"], resize)
