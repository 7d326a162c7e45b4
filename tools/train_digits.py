"""Train the example network on scikit-learn's digits, and write it as an int8 .tflite file.

Run it with `make example`. It also writes the digits that training never saw.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from tflite_writer import TfliteWriter, Written

FOLDER = Path(__file__).resolve().parent.parent / "examples" / "digits"
BRIGHTEST = 16
EPOCHS, BATCH, LEARNING_RATE, MOMENTUM, DECAY = 60, 32, 0.05, 0.9, 1e-4
RELU, VALID = 1, 1


@dataclass
class Layer:
    """A convolution without padding. The last one covers its whole input, so it is dense."""

    weights: np.ndarray  # [output channel, row, column, input channel]
    bias: np.ndarray
    stride: int
    has_relu: bool

    def patches(self, x: np.ndarray) -> np.ndarray:
        windows = sliding_window_view(x, self.weights.shape[1:3], axis=(1, 2))
        return windows[:, :: self.stride, :: self.stride]

    def forward(self, x: np.ndarray) -> np.ndarray:
        y = np.einsum("nhwcij,oijc->nhwo", self.patches(x), self.weights, optimize=True) + self.bias
        return np.maximum(y, 0) if self.has_relu else y

    def backward(self, x: np.ndarray, y: np.ndarray, slope: np.ndarray) -> list[np.ndarray]:
        """The loss's slope by the input, the weights and the bias, from that by the output."""
        slope = slope * (y > 0) if self.has_relu else slope
        by_input = np.zeros_like(x)
        height, width = (self.stride * extent for extent in y.shape[1:3])
        for i, j in np.ndindex(self.weights.shape[1:3]):
            touched = by_input[:, i : i + height : self.stride, j : j + width : self.stride]
            touched += slope @ self.weights[:, i, j]

        by_weights = np.einsum("nhwcij,nhwo->oijc", self.patches(x), slope, optimize=True)
        return [by_input, by_weights + DECAY * self.weights, slope.sum(axis=(0, 1, 2))]


def new_network(rng: np.random.Generator) -> list[Layer]:
    def layer(shape: tuple[int, ...], stride: int, has_relu: bool) -> Layer:
        weights = rng.standard_normal(shape) * np.sqrt(2 / np.prod(shape[1:]))
        return Layer(weights, np.zeros(shape[0]), stride, has_relu)

    return [
        layer((16, 3, 3, 1), 1, True),
        layer((24, 2, 2, 16), 2, True),
        layer((10, 3, 3, 24), 1, False),
    ]


def activations(network: list[Layer], images: np.ndarray) -> list[np.ndarray]:
    values = [images]
    for layer in network:
        values.append(layer.forward(values[-1]))
    return values


def train(images: np.ndarray, labels: np.ndarray) -> list[Layer]:
    rng = np.random.default_rng(0)
    network = new_network(rng)
    speeds = [[0.0, 0.0] for _ in network]

    for epoch in range(EPOCHS):
        rate = LEARNING_RATE * (1 - epoch / EPOCHS)
        for batch in np.array_split(rng.permutation(len(images)), len(images) // BATCH):
            values = activations(network, images[batch] + rng.normal(0, 0.1, images[batch].shape))
            odds = np.exp(values[-1] - values[-1].max(axis=-1, keepdims=True))
            wanted = np.eye(10)[labels[batch]][:, None, None]
            slope = (odds / odds.sum(axis=-1, keepdims=True) - wanted) / len(batch)

            for number, layer in reversed(list(enumerate(network))):
                slope, *slopes = layer.backward(values[number], values[number + 1], slope)
                for which, parameter in enumerate((layer.weights, layer.bias)):
                    speeds[number][which] = MOMENTUM * speeds[number][which] - rate * slopes[which]
                    parameter += speeds[number][which]
    return network


def export(network: list[Layer], images: np.ndarray) -> bytes:
    """Quantize each activation by the range that it takes on the images."""
    writer, values = TfliteWriter(), activations(network, images)

    def activation(name: str, shape: tuple[int, ...], seen: np.ndarray) -> Written:
        low, high = min(seen.min(), 0), max(seen.max(), 0)
        scale = (high - low) / 255
        return writer.tensor(name, shape, "int8", scale, round(-128 - low / scale))

    def operands(name: str, x: Written, weights: np.ndarray, bias: np.ndarray) -> list[Written]:
        scales = np.abs(weights).reshape(len(weights), -1).max(axis=1) / 127
        steps, bias_scales = np.round((weights.T / scales).T), scales * x.scale
        bias_steps = np.round(bias / bias_scales)
        return [
            x,
            writer.tensor(f"{name}/weights", weights.shape, "int8", scales, data=steps),
            writer.tensor(f"{name}/bias", bias.shape, "int32", bias_scales, data=bias_steps),
        ]

    *convolutions, dense = network
    x = image = activation("image", (1, 8, 8, 1), images)
    for number, layer in enumerate(convolutions, start=1):
        name = f"conv{number}"
        y = activation(name, (1, *values[number].shape[1:]), values[number])
        options = {"strideH": layer.stride, "strideW": layer.stride, "padding": VALID}
        inputs = operands(name, x, layer.weights, layer.bias)
        writer.operator(
            "CONV_2D", inputs, [y], "Conv2DOptions", fusedActivationFunction=RELU, **options
        )
        x = y

    logits = activation("logits", (1, 10), values[-1])
    inputs = operands("dense", x, dense.weights.reshape(10, -1), dense.bias)
    writer.operator("FULLY_CONNECTED", inputs, [logits], "FullyConnectedOptions")

    scores = writer.tensor("scores", (1, 10), "int8", 1 / 256, -128)
    writer.operator("SOFTMAX", [logits], [scores], "SoftmaxOptions", beta=1.0)
    return writer.finish([image], [scores])


def main() -> None:
    digits = load_digits()
    seen, unseen, seen_labels, unseen_labels = train_test_split(
        digits.images[..., None],
        digits.target,
        test_size=0.2,
        random_state=0,
        stratify=digits.target,
    )
    network = train(seen / BRIGHTEST, seen_labels)
    (FOLDER / "digits.tflite").write_bytes(export(network, seen / BRIGHTEST))

    rows = np.column_stack([unseen_labels, unseen.reshape(len(unseen), -1)])
    np.savetxt(FOLDER / "unseen.txt", rows, fmt="%d")

    guesses = activations(network, unseen / BRIGHTEST)[-1].argmax(axis=-1).ravel()
    print(f"In float, {np.sum(guesses == unseen_labels)} of {len(unseen)} unseen digits are right.")


if __name__ == "__main__":
    main()
