"""TensorFlow's 3-D pools, window by window."""

import numpy as np


def volume_pooled(name, x, sizes, strides, padding):
    def windows(extent, size, stride):
        count = -(-(extent if padding == "SAME" else extent - size + 1) // stride)
        before = max((count - 1) * stride + size - extent, 0) // 2
        starts = np.arange(count) * stride - before
        return [slice(max(start, 0), start + size) for start in starts]

    axes = list(map(windows, x.shape[1:4], sizes, strides))
    y = np.empty((len(x), *map(len, axes), x.shape[4]), "float32")
    fold = np.max if name == "MaxPool3D" else np.mean
    for d, h, w in np.ndindex(y.shape[1:4]):
        y[:, d, h, w] = fold(x[:, axes[0][d], axes[1][h], axes[2][w]], axis=(1, 2, 3))
    return y
