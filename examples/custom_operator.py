"""Compile a model with a custom windowed operator between two convolutions, and check it.

This file is also a plugin:

    snugnet compile custom_operator.tflite -o out --plugin custom_operator.py
"""

from pathlib import Path

import numpy as np

import snugnet
from snugnet import ir

MODEL = Path(__file__).with_suffix(".tflite")
SIDE, CHANNELS, WINDOW = 48, 16, 3


class LocalRange(snugnet.CustomOperator, tflite="LocalRange"):
    """The largest value in a square around each pixel, less the smallest. Zeros pad the image."""

    channelwise = True

    def window(self, operand):
        size = self.attributes["size"]
        return snugnet.Window(size, before=size // 2, after=size // 2)

    def element(self, b, inputs, index):
        (image,), (item, y, x, channel) = inputs, index
        size, width = self.attributes["size"], self.output.shape[2]

        low, high = b.variable("low", image[index]), b.variable("high", image[index])
        with b.grid(down=size, across=size) as (down, across):
            # The window pads the rows. Columns are the body's own business.
            row, column = y + down - size // 2, b.bind("column", x + across - size // 2)
            is_inside = (column >= 0) & (column < width)
            value = b.bind("value", ir.select(is_inside, image[item, row, column, channel], 0.0))
            b.assign(low, ir.minimum(low.value, value))
            b.assign(high, ir.maximum(high.value, value))
        return high.value - low.value


def filters():
    """The weights of the model's two convolutions, which tools/write_custom_example.py stored."""
    shapes = (CHANNELS, 3, 3, 1), (1, 3, 3, CHANNELS)
    return [
        np.float32(np.arange(np.prod(shape)) * 7 % 11 - 5).reshape(shape) / 8 for shape in shapes
    ]


def with_numpy(image):
    def squares(x, size):
        padded = np.pad(x, [(0, 0), (size // 2,) * 2, (size // 2,) * 2, (0, 0)])
        return np.lib.stride_tricks.sliding_window_view(padded, (size, size), axis=(1, 2))

    first, second = filters()
    features = np.einsum("nyxcij,oijc->nyxo", squares(image, 3), first)
    ranges = np.ptp(squares(features, WINDOW), axis=(4, 5))
    return np.einsum("nyxcij,oijc->nyxo", squares(ranges, 3), second)


def main() -> None:
    build = snugnet.compile(MODEL)
    image = np.random.default_rng(0).normal(size=(1, SIDE, SIDE, 1)).astype("float32")
    (output,), expected = build.run(image), with_numpy(image)
    np.testing.assert_allclose(output, expected, atol=1e-3)
    print(f"The output matches NumPy, largest difference {np.abs(output - expected).max():.1e}")

    ram, whole = build.report["ram_bytes"], SIDE * SIDE * CHANNELS * 4
    assert ram < whole
    print("Layers:", ", ".join(layer["operator"] for layer in build.report["layers"]))
    print(f"The custom operator's input and its output are {whole:,} bytes each.")
    print(f"The model runs in {ram:,} bytes, so neither is ever whole: all three are streamed.")


if __name__ == "__main__":
    main()
