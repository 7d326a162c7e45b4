"""Random sketches of every method, on floats, quantized tensors, plain integers and truth values.

A rounding may flip a comparison, so errors are not left to add up. One build gives every result,
and each is compared with NumPy's on that build's own operands. A second gives few results, so that
its layers fuse and stream, and is compared with the first. Each runs twice, so that state has had
its update.
"""

import inspect
import math

import numpy as np

import snugnet
from snugnet.sketch import SketchTensor
from support.sketch_calls import INTEGERS, MAKERS, SCALED, Dice
from support.sketch_reference import FUNCTIONS

METHODS_IN_A_SKETCH = 10
SEEDS_FOR_ALL_METHODS = math.ceil(len(MAKERS) / METHODS_IN_A_SKETCH)
_LARGEST = 600
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
_INT16_STEPS = {"sigmoid": 4, "softmax": 64, "tanh": 4}
"""The errors of Micro's tables."""


class MixedSketch(Dice):
    """Each run of `SEEDS_FOR_ALL_METHODS` seeds, from a multiple of it, has all the methods."""

    def __init__(self, seed, target, methods=None):
        self.rng, self.sketch = np.random.default_rng(seed), snugnet.Sketch(target)
        self.bindings, self.values, self.calls, self.live = {}, {}, [], []
        self.states, self.with_chosen_scale = [], set()

        round, turn = divmod(seed, SEEDS_FOR_ALL_METHODS)
        shuffled = np.random.default_rng(round).permutation(sorted(MAKERS)).tolist()
        for method in methods or shuffled[turn::SEEDS_FOR_ALL_METHODS]:
            maker, kinds, rank = MAKERS[method]
            arguments, attributes = maker(self, self._source(kinds, rank))
            self.apply(method, *arguments, **attributes)

    def check(self, **options):
        """Returns both builds."""
        results = [result for *_, own in self.calls for result in own]
        read = [x for _, arguments, _, own in self.calls if own for x in _tensors_among(arguments)]
        ends = {x: self.sketch.output(x) for x in results if x not in read}
        fused = self.sketch.build(**options)
        ends_and_others = ends | {x: self.sketch.output(x) for x in results if x not in ends}
        ends_and_others |= {x: self.sketch.output(x) for x in self.states}
        traced = self.sketch.build(**options)

        def run_traced():
            given = traced.run_bound(self.bindings)
            return self.values | {x: given[end.id] for x, end in ends_and_others.items()}

        before, values = run_traced(), run_traced()
        for method, arguments, attributes, own in self.calls:
            if method == "update":
                state, value = arguments
                np.testing.assert_array_equal(before[state], self.values[state])
                (following,) = _reference("reshape", [value, value.shape], {}, before)
                self._compare(state, values[state], _stored(state, following), 1, 1)
            expected = _reference(method, arguments, attributes, values)
            for x, numbers in zip(own, expected, strict=True):
                steps = _INT16_STEPS.get(method, 1) if x.dtype == np.int16 else 1
                self._compare(x, values[x], _stored(x, numbers), steps, 1)
                if x in self.with_chosen_scale:
                    lost = numbers / x.scale + x.zero_point - _stored(x, numbers)
                    assert np.abs(lost).max() < 1.01, f"{x} saturates in\n{self.sketch}"

        fused.run_bound(self.bindings)
        given = fused.run_bound(self.bindings)
        for x, end in ends.items():
            self._compare(x, given[end.id], values[x], 1, 10)
        return fused, traced

    def _compare(self, x, actual, expected, steps, roundings):
        assert actual.dtype == expected.dtype == x.dtype
        tolerance = steps if x.scale else 0
        if x.dtype.kind == "f":
            relative = (2e-3 if x.dtype == np.float16 else 2e-5) * roundings
            tolerance = relative * max(1, float(np.abs(expected).max()))
        if x.dtype == np.int64:
            np.testing.assert_array_equal(actual, expected, err_msg=f"{x} in\n{self.sketch}")
        pair = (values.astype(float) for values in (actual, expected))
        np.testing.assert_allclose(*pair, rtol=0, atol=tolerance, err_msg=f"{x} in\n{self.sketch}")

    def apply(self, method, *arguments, **attributes):
        expected = _reference(method, arguments, attributes, self.values)
        wanted = self._scale_for(method, arguments, attributes, expected)
        given = getattr(self.sketch, method)(*arguments, **attributes, **wanted)
        results = (given,) if isinstance(given, SketchTensor) else given or ()
        if self._takes_scale(method) and not wanted and not attributes.get("log"):
            self.with_chosen_scale.update(x for x in results if x.scale)

        self.calls.append((method, arguments, attributes, results))
        for x, numbers in zip(results, expected, strict=True):
            assert x.shape == numbers.shape, f"{x} in\n{self.sketch}"
            self.values[x] = _stored(x, numbers)
            is_modest = x.dtype.kind != "f" or np.abs(self.values[x]).max() < 50
            if is_modest and 0 < len(x.shape) <= 4 and numbers.size <= _LARGEST:
                self.live.append(x)
        return given

    def _takes_scale(self, method):
        return "result" in inspect.signature(getattr(self.sketch, method)).parameters

    def _scale_for(self, method, arguments, attributes, expected):
        """Where one is needed, and sometimes where the sketch would choose one."""
        first = next(_tensors_among(arguments), None)
        if method == "quantize":
            dtype = np.dtype(arguments[1])
        elif self._takes_scale(method):
            first = arguments[1] if method == "where" else first
            is_needed = not self.sketch.validate(method, *arguments, **attributes)
            if not first.scale or not (is_needed or self.chance(0.3)):
                return {}
            dtype = first.dtype
        else:
            return {}
        reach = max(float(np.abs(expected[0]).max()), 0.5) * self.pick(0.8, 1.3)
        return self.coding(dtype, reach)

    def coding(self, dtype, reach):
        middle = 128 * (dtype == np.uint8) + self.number(-20, 20)
        steps, zero_point = (32767, 0) if dtype == np.int16 else (127, middle)
        return {"scale": reach / steps, "zero_point": zero_point}

    def _source(self, kinds, rank):
        fitting = [x for x in self.live if self.kind(x) in kinds and rank in (None, len(x.shape))]
        if fitting and self.chance(0.75):
            return self.pick(*fitting[-2:])
        shape = (self.number(1, 2), self.number(1, 6), self.number(1, 6), self.pick(1, 3, 4, 8, 20))
        return self.fresh(shape[-(rank or self.pick(1, 2, 3, 4, 4)) :], self.pick(*kinds))

    def kind(self, x):
        return f"{x.dtype} scaled" if x.scale else x.dtype.name

    def operand(self, shape, kind):
        earlier = [x for x in self.live if (x.shape, self.kind(x)) == (shape, kind)]
        if earlier and self.chance(0.5):
            return self.pick(*earlier)
        return self.fresh(shape, kind, is_constant=self.chance(0.3))

    def fresh(self, shape, kind, is_constant=False):
        array, coding = self._draw(shape, kind)
        return self.given(array, is_constant, **coding)

    def state(self, shape, kind):
        array, coding = self._draw(shape, kind)
        initial = (
            (array.astype(float) - coding["zero_point"]) * coding["scale"] if coding else array
        )
        self.values[x := self.sketch.state(shape, array.dtype, initial=initial, **coding)] = array
        self.states.append(x)
        self.live.append(x)
        return x

    def _draw(self, shape, kind):
        dtype = np.dtype(kind.split()[0])
        if kind in (*INTEGERS, *SCALED):
            limits = np.iinfo(dtype)
            array = self.rng.integers(limits.min, limits.max, shape, dtype, endpoint=True)
            array >>= self.pick(0, limits.bits - 4) if kind in INTEGERS else 0
        else:
            array = self.rng.uniform(-2, 2, shape)
            array = array > 0 if kind == "bool" else array.astype(dtype)
        return array, self.coding(dtype, self.rng.uniform(1, 4)) if kind in SCALED else {}

    def given(self, array, is_constant=False, **coding):
        if is_constant:
            x = self.sketch.constant(array, **coding)
        else:
            self.bindings[x := self.sketch.tensor(array.shape, array.dtype, **coding)] = array
        self.values[x] = array
        return x

    def weights(self, x, shape, axis, is_constant=False):
        """Int8 with a scale for each channel, or the floats that those stand for, or others."""
        steps = self.rng.integers(-127, 128, shape).astype(np.int8)
        np.moveaxis(steps, axis, 0)[(slice(None), *[0] * (len(shape) - 1))] = 127
        scales = 2.0 ** self.rng.integers(-9, -6, shape[axis])
        reals = np.moveaxis(np.moveaxis(steps, axis, -1) * scales, -1, axis)
        if self.chance(0.3):
            return reals
        if self.chance(0.5):
            self.values[weights := self.sketch.constant(steps, scale=scales)] = _Reals(reals)
            return weights

        is_constant = is_constant or self.chance(0.6)
        if not x.scale:
            return self.given(reals.astype(x.dtype), is_constant)
        if x.dtype == np.uint8 and self.chance(0.5):
            return self.given(steps.view(np.uint8), True, scale=1 / 256, zero_point=121)
        return self.given(steps, is_constant, scale=1 / 256)


class _Reals:
    """What weights with several scales stand for."""

    def __init__(self, numbers):
        self.numbers = numbers


def _tensors_among(arguments):
    for argument in arguments:
        if isinstance(argument, list):
            yield from _tensors_among(argument)
        elif isinstance(argument, SketchTensor):
            yield argument


def _reference(method, arguments, attributes, values):
    first = next(_tensors_among(arguments[method == "where" :]), None)
    is_exact = method in _COMPARISONS and len(list(_tensors_among(arguments))) == 2

    def numbers(given):
        if isinstance(given, list):
            return list(map(numbers, given))
        if isinstance(given, float) and first is not None:
            return float(np.array(given, first.dtype if first.dtype.kind == "f" else "float32"))
        if isinstance(given, np.ndarray) and given.dtype.kind == "f":
            return given.astype(float)
        if not isinstance(given, SketchTensor):
            return given

        if isinstance(stored := values[given], _Reals):
            return stored.numbers
        if given.scale and method != "cast":
            reals = (stored.astype(float) - given.zero_point) * given.scale
            return reals if is_exact else reals.astype("float32").astype(float)
        return stored.astype(float) if stored.dtype.kind == "f" else stored

    named = {name: numbers(value) for name, value in attributes.items()}
    if method == "resize" and arguments[2] == "bilinear":
        named["has_ten_bits"] = first.dtype.kind == "i"
    with np.errstate(all="ignore"):
        results = FUNCTIONS[method](*map(numbers, arguments), **named)
    return list(map(np.asarray, results if isinstance(results, tuple | list) else [results]))


def _stored(x, numbers):
    if not x.scale:
        with np.errstate(over="ignore"):
            return numbers.astype(x.dtype)
    limits = np.iinfo(x.dtype)
    steps = np.rint(numbers / x.scale) + x.zero_point
    return np.asarray(np.clip(steps, limits.min, limits.max), x.dtype)
