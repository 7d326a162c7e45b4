"""Import rules for resizing. Where each output reads is worked out here, axis by axis."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.tensor import Quantization
from snugnet.importers.onnx.lookahead import byte_coding, quantized_type
from snugnet.importers.onnx.moves import remapped
from snugnet.importers.onnx.operation import OnnxOp, OnnxRule
from snugnet.importers.onnx.types import FLOAT, INT8, INT32, UINT8
from snugnet.importers.onnx.value import Value, channels_last
from snugnet.importers.refusals import (
    MalformedError,
    NotSupportedError,
    check_size,
    check_tabulated,
)
from snugnet.ops.window.resample import Resample
from snugnet.ops.window.resize import ResizeBilinear
from snugnet.support.text import quoted

Floats = NDArray[np.float64]

_BILINEAR = ("align_corners", "asymmetric", "half_pixel", "pytorch_half_pixel")
_ROUNDINGS: dict[str, Callable[[Floats], Floats]] = {
    "ceil": np.ceil,
    "floor": np.floor,
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
}
_NEARLY = 9
"""Positions are rounded to this many decimals, so that a tie stays a tie."""


class _Axis(NamedTuple):
    before: int
    after: int
    scale: float
    region: tuple[float, float]


def resize(op: OnnxOp) -> Value:
    source = op.input()
    if source.is_float or op.attributes["mode"] == "nearest":
        return _resized(op, source, op.coding)
    if source.dtype not in (INT8, UINT8):
        raise NotSupportedError("only floats and 8-bit integers can be interpolated")

    # The QOperator form interpolates between the quantized values themselves.
    one, zero = Value.constant(np.float32(1)), Value.constant(np.zeros((), source.dtype))
    coding = byte_coding(quantized_type(one, zero))
    result = _resized(op, op.call("DequantizeLinear", source, one, zero), coding)
    return op.call("QuantizeLinear", result, one, zero)


def _resized(op: OnnxOp, source: Value, coding: Quantization | None) -> Value:
    mode = op.attributes["mode"]
    transform = op.attributes.get("coordinate_transformation_mode", "asymmetric")
    axes = {
        number: axis
        for number, axis in _axes(op).items()
        if axis.scale != 1 or transform.startswith("tf_")
    }
    positions = {
        number: _positions(axis, transform).round(_NEARLY) for number, axis in axes.items()
    }

    if mode == "nearest":
        result = remapped(
            op.net, source, {n: _nearest(op, axes[n], at) for n, at in positions.items()}
        )
    elif bilinear := _as_bilinear(op, source, axes, transform, coding):
        return bilinear
    else:
        result = op.net.plain(source)
        for number, at in positions.items():
            result = _interpolated(op, result, number, axes[number], at)

    if transform == "tf_crop_and_resize":
        outside = np.array(op.attributes["extrapolation_value"]).astype(source.dtype)
        for number, at in positions.items():
            is_inside = (at >= 0) & (at <= axes[number].before - 1)
            if not is_inside.all():
                mask = is_inside.reshape(-1, *[1] * (source.rank - number - 1))
                result = op.call("Where", mask, result, outside)
    return result


def _axes(op: OnnxOp) -> dict[int, _Axis]:
    shape, is_old = op.input().shape, op.opset < 11
    numbers = [op.axis(axis) for axis in op.attributes.get("axes", range(len(shape)))]
    before = np.array([shape[number] for number in numbers])
    if not before.all():
        raise MalformedError(f"it cannot resize {before.tolist()}, which is empty")

    if sizes := op.integers(3):
        after, policy = np.array(sizes), op.attributes.get("keep_aspect_ratio_policy", "stretch")
        scales = after / before
        if policy != "stretch":
            scales = np.full(len(sizes), scales.min() if policy == "not_larger" else scales.max())
            after = np.floor(scales * before + 0.5)
    else:
        scales = np.array(op.attributes.get("scales", op.constant(1 if is_old else 2)), FLOAT)
        after = np.floor(scales * before.astype(FLOAT))
    if not np.all((after > 0) & np.isfinite(after)):
        raise MalformedError(f"it cannot resize {before.tolist()} to {after.tolist()}")
    check_tabulated(tuple(map(int, (*before, *after))))

    regions = [(0.0, 1.0)] * len(numbers)
    if op.attributes.get("coordinate_transformation_mode") == "tf_crop_and_resize":
        ends = np.array(op.constant(1), float)
        if not np.all(np.abs(ends) <= np.finfo(FLOAT).max):
            raise MalformedError(f"its region is {ends.tolist()}, which is not finite")
        regions = list(map(tuple, ends.reshape(2, -1).T))
    rows = zip(numbers, before.tolist(), map(int, after), scales.tolist(), regions, strict=True)
    return {number: _Axis(*rest) for number, *rest in rows}  # type: ignore[arg-type]


def _positions(axis: _Axis, transform: str) -> Floats:
    """Where in the input each output lies."""
    at, (start, stop) = np.arange(axis.after, dtype=float), axis.region
    length, last = axis.scale * axis.before, axis.before - 1
    centres = (at + 0.5) / axis.scale - 0.5
    match transform:
        case "asymmetric":
            return at / axis.scale
        case "half_pixel":
            return centres
        case "pytorch_half_pixel":
            return centres if axis.after > 1 else at
        case "half_pixel_symmetric":
            return centres + axis.before / 2 * (1 - axis.after / length)
        case "tf_half_pixel_for_nn":
            return centres + 0.5
        case "align_corners":
            return at * last / (axis.after - 1) if axis.after > 1 else at
        case "tf_crop_and_resize":
            shares = at / (axis.after - 1) if axis.after > 1 else at + 0.5
            return (start + shares * (stop - start)) * last
    raise MalformedError(f"there is no transformation {quoted(transform)}")


def _nearest(op: OnnxOp, axis: _Axis, positions: Floats) -> list[int]:
    older = "floor" if axis.scale >= 1 else "ceil"
    rounded = _ROUNDINGS[op.attributes.get("nearest_mode", older)](positions)
    return [int(position) for position in np.clip(rounded, 0, axis.before - 1)]


def _as_bilinear(
    op: OnnxOp,
    source: Value,
    axes: dict[int, _Axis],
    transform: str,
    coding: Quantization | None,
) -> Value | None:
    """The usual enlargement of an image streams, and has an int8 form."""
    is_usual = source.rank == 4 and op.attributes["mode"] == "linear" and set(axes) == {2, 3}
    if not (is_usual and transform in _BILINEAR) or source.data is not None:
        return None
    if not all(a.scale > 1 and math.isclose(a.before * a.scale, a.after) for a in axes.values()):
        return None

    # The int8 form holds positions in ten bits, which is exact for these factors.
    is_exact = transform != "align_corners" and all(a.scale in (2, 4, 8, 16) for a in axes.values())
    # For another scale, it would round twice.
    keeps_coding = is_exact and source.is_coded and coding and coding.scale == source.stored.scale
    image = op.net.arranged(source if keeps_coding else op.net.plain(source), channels_last(4))
    size, is_centred = (axes[2].after, axes[3].after), "half_pixel" in transform
    bilinear = ResizeBilinear(size, transform == "align_corners", is_centred, np.float64)
    return Value(op.net.add(bilinear, image), channels_last(4), FLOAT)


def _interpolated(op: OnnxOp, source: Value, number: int, axis: _Axis, at: Floats) -> Value:
    is_cubic = op.attributes["mode"] == "cubic"
    squeeze = min(axis.scale, 1) if op.attributes.get("antialias") else 1
    reach = math.ceil((2 if is_cubic else 1) / squeeze)

    taps = np.floor(at)[:, None] + np.arange(1 - reach, reach + 1)
    distances = np.abs(taps - at[:, None]) * squeeze
    weights = (
        _cubic(distances, op.attributes["cubic_coeff_a"]) if is_cubic else (1 - distances).clip(0)
    )
    if op.attributes.get("exclude_outside"):
        weights *= (taps >= 0) & (taps < axis.before)
    totals = weights.sum(axis=1, keepdims=True)
    weights /= np.where(totals == 0, 1, totals)

    places, factors = taps.clip(0, axis.before - 1).astype(INT32), weights.astype(FLOAT)
    if source.data is not None:
        op.interpreter.growth.expect_folded(source.data.nbytes // axis.before * axis.after)
        lines = np.moveaxis(source.data, number, -1)
        total = np.zeros((*lines.shape[:-1], axis.after), FLOAT)
        for place, factor in zip(places.T, factors.T, strict=True):
            total += lines[..., place] * factor
        return Value.constant(np.moveaxis(total, -1, number), op.net.name)

    return op.net.moved(Resample(source.axes.index(number), places, factors), source)


def _cubic(x: Floats, a: float) -> Floats:
    near, far = ((a + 2) * x - (a + 3)) * x * x + 1, ((x - 5) * x + 8) * x * a - 4 * a
    return np.where(x <= 1, near, np.where(x < 2, far, 0))


def affine_grid(op: OnnxOp) -> Value:
    """ONNX's own body fails on a batch of one."""
    theta, (batch, _, *extents) = op.input(), op.integers(1) or []
    if min(extents) < 1 or theta.shape != (batch, len(extents), len(extents) + 1):
        raise MalformedError(f"its matrices do not fit a grid of {[batch, *extents]}")

    def centres(extent: int) -> Floats:
        edge = 1 if op.attributes["align_corners"] else 1 - 1 / extent
        return np.linspace(-edge, edge, extent)

    check_tabulated(tuple(extents))
    check_size("its grid", shape := (*extents, len(extents) + 1), FLOAT)
    op.interpreter.growth.add_folded(math.prod(shape) * FLOAT.itemsize)
    points = np.ones(shape, FLOAT)
    for number, places in enumerate(reversed(np.ix_(*map(centres, extents)))):
        points[..., number] = places

    moved = op.call("MatMul", points.reshape(-1, shape[-1]), theta.transposed((0, 2, 1)))
    return op.net.reshaped(moved, (batch, *extents, len(extents)))


RULES = {
    "AffineGrid": OnnxRule(affine_grid),
    "Resize": OnnxRule(resize),
    "Upsample": OnnxRule(resize),
}
