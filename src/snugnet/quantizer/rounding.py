"""Rounds one layer's weights so that its sums, and not each weight, stay closest.

This is GPTQ (Frantar and others, 2022): the weights that are still to be rounded make up for the
error of each, as far as their inputs go along with its input.
"""

import numpy as np

from snugnet.quantizer.moments import Moments, from_blocks, in_blocks
from snugnet.quantizer.network import Array, PlannedWeights

_LEVELS = {4: (-8, 7), 8: (-127, 127)}
_SHRINKINGS = {4: np.linspace(1, 0.5, 11), 8: np.linspace(1, 0.91, 4)}
"""The scales to try, beside the one that clips nothing."""
_DAMPING = 0.01
_DAMPING_BY_DEPTH = 0.3
"""With few inputs for each weight, much of how they go along is chance."""
_COLUMNS_AT_ONCE = 32


def round_weights(
    exact: PlannedWeights,
    moments: Moments | None,
    bits: int,
    least_scales: Array,
    has_channel_scales: bool,
) -> PlannedWeights:
    """The bias takes up the mean of the error that is left. Without moments, round to nearest."""
    original = target = in_blocks(exact.real).astype(float)
    if moments is not None:
        # Least squares first: the weights that best undo the errors of the layers before.
        hessian = _damped(moments)
        undoing = np.linalg.solve(hessian, moments.miss_covariance.swapaxes(2, 3))
        target = original + undoing.swapaxes(2, 3)

    low, high = _LEVELS[bits]
    reach = np.maximum(target.max(axis=(1, 3)) / high, target.min(axis=(1, 3)) / low)
    floor = least_scales
    if not has_channel_scales:
        reach, floor = np.full_like(reach, reach.max()), np.full_like(reach, floor.max())
    if moments is None:
        scales = np.maximum(reach, floor)
        nearest = np.rint(exact.real / scales[..., None]).astype(np.int8)
        return PlannedWeights(nearest, scales, exact.bias, bits)

    order, factor = _elimination(hessian)
    ordered = np.take_along_axis(target, order, axis=3)
    best, scales, least = np.zeros_like(target), reach, np.full_like(reach, np.inf)
    for shrinking in _SHRINKINGS[bits]:
        tried = np.maximum(reach * shrinking, floor).astype(np.float32).astype(float)
        steps, errors = _compensated(ordered / tried[:, None, :, None], factor, low, high)
        errors = errors * tried**2
        errors = errors if has_channel_scales else np.full_like(errors, errors.sum())
        is_better = errors < least
        best = np.where(is_better[:, None, :, None], steps, best)
        scales, least = np.where(is_better, tried, scales), np.minimum(errors, least)

    values = np.take_along_axis(best, order.argsort(axis=3), axis=3)
    bias = exact.bias
    if bias is not None:
        lost = (original - values * scales[:, None, :, None]) * moments.mean
        bias = bias + lost.sum(axis=(1, 3)) + moments.mean_miss.sum(axis=(1, 2))
    stored = from_blocks(values, exact.values.shape[2]).astype(np.int8)
    return PlannedWeights(stored, scales, bias, bits)


def _damped(moments: Moments) -> Array:
    """Inputs that the samples never varied still count a little, since others may."""
    depth = moments.covariance.shape[-1]
    variances = np.diagonal(moments.covariance, axis1=2, axis2=3)
    typical = variances.mean(axis=(1, 2)) + 1e-6 * (moments.mean**2).mean(axis=(1, 2, 3))
    share = _DAMPING + _DAMPING_BY_DEPTH * depth / moments.count
    damping = share * np.where(typical > 0, typical, 1)
    return np.asarray(moments.covariance + damping[:, None, None, None] * np.eye(depth))


def _elimination(hessian: Array) -> tuple[Array, Array]:
    """The columns by falling variance, and in that order the inverse's upper Cholesky factor."""
    # Two taps of a padded window may see the same pixels. Only the last bits of their variances
    # then differ, by the order in which this machine's BLAS adds.
    mantissas, exponents = np.frexp(np.diagonal(hessian, axis1=2, axis2=3))
    variances = np.ldexp(mantissas.astype(np.float32), exponents, dtype=float)
    order = np.argsort(-variances, kind="stable")[:, :, None]
    ordered = np.take_along_axis(np.take_along_axis(hessian, order, 3), order.swapaxes(2, 3), 2)
    return order, np.linalg.cholesky(np.linalg.inv(ordered)).swapaxes(2, 3)


def _compensated(steps: Array, factor: Array, low: int, high: int) -> tuple[Array, Array]:
    """The rounded steps, and the squared error of each channel's sums."""
    columns = np.ascontiguousarray(steps.swapaxes(2, 3))
    errors, depth = np.empty_like(columns), columns.shape[2]
    for start in range(0, depth, _COLUMNS_AT_ONCE):
        end = min(start + _COLUMNS_AT_ONCE, depth)
        for at in range(start, end):
            rounded = np.rint(columns[:, :, at]).clip(low, high)
            errors[:, :, at] = (columns[:, :, at] - rounded) / factor[:, :, at, at, None]
            shares = factor[:, :, at, at + 1 : end, None]
            columns[:, :, at + 1 : end] -= shares * errors[:, :, at, None]
            columns[:, :, at] = rounded
        columns[:, :, end:] -= (
            factor[:, :, start:end, end:].swapaxes(2, 3) @ errors[:, :, start:end]
        )
    return columns.swapaxes(2, 3), (errors**2).sum(axis=(1, 2))
