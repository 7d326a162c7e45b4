"""Models with frames, spectra and mel matrices, in the forms that exporters give them."""

import math

import numpy as np
from flatbuffers import flexbuffers


def band_mask(rng, channels, depth):
    """Bands of any width up to a fifth of the inputs, some of them empty or at either end."""
    widths = rng.integers(0, depth // 5 + 1, (channels, 1))
    starts = np.clip(rng.integers(-depth // 8, depth, (channels, 1)), 0, depth - widths)
    return (starts <= np.arange(depth)) & (np.arange(depth) < starts + widths)


def flex_options(name, attributes):
    """An operator's name and its `NodeDef`. Every length and number must be under 128."""

    def field(number, content):
        return bytes([number << 3 | 2, len(content)]) + content

    def encoded(value):
        if isinstance(value, str):
            return field(2, value.encode())
        if isinstance(value, list):
            return field(1, field(3, bytes(value)))
        return bytes([(5 if isinstance(value, bool) else 3) << 3, value])

    entries = (
        field(5, field(1, key.encode()) + field(2, encoded(value)))
        for key, value in attributes.items()
    )
    definition = field(2, name.encode()) + b"".join(entries)
    return bytes(flexbuffers.Dumps([name, definition.decode()]))


def complex_tensor(m, shape, **options):
    return m.writer.tensor(f"z{len(m.writer.graph.tensors)}", shape, "complex64", **options)


def add_stft(m, x, size, step, length):
    """As `tf.signal.stft` converts, for a signal that its frames' common divisor divides."""
    (items, samples), unit = x.shape, math.gcd(size, step)
    count = (samples - size) // step + 1
    places = step // unit * np.arange(count)[:, None] + np.arange(size // unit)
    inputs = [m.reshape(x, (items, samples // unit, unit)), m.integers(places)]
    x = m.apply("GATHER", inputs, m.tensor((items, *places.shape, unit)), "GatherOptions", axis=1)

    taper = m.tensor((size,), data=np.hanning(size + 2)[1:-1])
    x = m.multiply(m.reshape(x, (items, count, size)), taper)
    if length > size:
        x = m.pad(x, [(0, 0), (0, 0), (0, length - size)])

    shape = (items, count, length // 2 + 1)
    inputs = [m.reshape(x, (items, count, 1, length)), m.integers([1, length])]
    z = m.apply("RFFT2D", inputs, complex_tensor(m, (*shape[:2], 1, shape[2])))
    return m.apply("RESHAPE", [z, m.integers(shape)], complex_tensor(m, shape))


def add_mel(m, x, channels):
    shape = (channels, x.shape[-1])
    weights = band_mask(m.rng, *shape) * m.rng.uniform(0.1, 1, shape)
    return m.dense(x, channels, keep_dims=True, weights=weights)


def add_inverse_stft(m, z, size, step):
    """As `tf.signal.inverse_stft` converts, for one item."""
    _, count, _ = z.shape
    steps, options = -(-size // step), flex_options("IRFFT", {})
    inputs, frames = [z, m.integers([size])], m.tensor((1, count, size))
    x = m.apply("CUSTOM:FlexIRFFT", inputs, frames, custom_options=options)

    rows = count + steps
    x = m.pad(x, [(0, 0), (0, steps), (0, steps * step - size)])
    x = m.transpose(m.reshape(x, (1, rows, steps, step)), (0, 2, 1, 3))
    x = m.take(m.reshape(x, (1, steps * rows, step)), np.s_[:, : steps * (rows - 1), :])
    x = m.mean(m.reshape(x, (1, steps, rows - 1, step)), [-3], keep_dims=False, name="SUM")
    return m.reshape(x, (1, (rows - 1) * step))
