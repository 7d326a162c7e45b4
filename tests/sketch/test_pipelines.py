"""What whole pipelines ask of a sketch: constants for models and custom operators, and state."""

import numpy as np
import pytest

from snugnet import CustomOperator, InputError, Sketch
from support.models import Model


class Gain(CustomOperator):
    def element(self, b, inputs, index):
        return inputs[0][index] * inputs[1][index[-1]]


class Bodiless(CustomOperator):
    pass


def adding(dtype):
    m = Model(dtype)
    m.add(m.input((1, 2, 2, 3)), m.input((1, 2, 2, 3)))
    return m.content()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s, x: s.where(x == 1, x, 0), "Use `equal`"),
        (lambda s, x: (x > 0) & (x != 1), "Use `equal`"),
        (lambda s, x: x * (x == x), "Use `equal`"),
        (lambda s, x: s.output(x == 1), "Use `equal`"),
        (lambda s, x: s.output(s.top_k(x, 1)), "one by one"),
        (lambda s, x: s.custom(Bodiless, x), "Bodiless must define either `element` or `row`"),
        (lambda s, x: s.custom(Bodiless, x, gain=2), "no argument 'gain'"),
        (lambda s, x: s.model(adding("float32"), x, x), "Reshape the tensor, or export"),
        (lambda s, x: s.constant([1, 2], "int8", scale=[1, 2], zero_point=[0, 1]), "same zero"),
    ],
)
def test_a_slip_is_refused_with_its_remedy(call, message):
    sketch = Sketch()
    with pytest.raises(InputError, match=message):
        call(sketch, sketch.tensor((2, 3)))


def test_weights_take_a_zero_point_for_each_channel_as_files_have_them():
    assert (
        Sketch().constant([1, 2], "int8", scale=[1, 2], zero_point=np.zeros(2, int)).zero_point == 0
    )


def test_arrays_and_numbers_serve_models_custom_operators_and_state():
    sketch, terms = Sketch("generic"), np.linspace(-1, 1, 12).reshape(1, 2, 2, 3)
    x, first = sketch.tensor(terms.shape), sketch.state((3,), initial=5)
    sketch.update(first, 2)
    sketch.output(sketch.custom(Gain, x, [1.0, 2.0, 3.0]) + first)
    sketch.output(sketch.model(adding("float32"), x, terms))
    for given in (terms, sketch.constant(terms, "float32")):
        sketch.output(sketch.model(adding("int8"), x, given))

    gained, summed, *quantized = sketch.build().run(np.ones((2, *terms.shape)))
    assert gained[:, 0, 0, 0].tolist() == [[6, 7, 8], [3, 4, 5]]
    np.testing.assert_allclose(summed[0], 1 + terms, atol=1e-6)
    np.testing.assert_array_equal(*quantized)


def test_a_float16_result_is_the_float32_one_rounded_once():
    sketch, rng = Sketch("generic"), np.random.default_rng(0)
    halves, weights = (np.float16(rng.normal(size=n)) for n in ((1, 8, 8, 8), (4, 1, 1, 8)))
    x = sketch.tensor(halves.shape, "float16")
    calls = [sketch.softmax, sketch.tanh, sketch.sigmoid, lambda x: sketch.conv2d(x, weights)]
    for call in calls:
        sketch.output(call(x)), sketch.output(call(sketch.cast(x, "float32")))

    results = sketch.build().run(halves)
    for narrow, wide in zip(results[::2], results[1::2], strict=True):
        np.testing.assert_array_equal(narrow, np.float16(wide))
