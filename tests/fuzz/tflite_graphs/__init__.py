"""Random TensorFlow Lite graphs over all operators and types."""

from ai_edge_litert.schema_py_generated import TensorType

from fuzz.specimen import Specimen
from fuzz.tflite_graphs import (  # noqa: F401  They register their steps.
    control,
    elementwise,
    filters,
    front_ends,
    indexing,
    matrices,
    moves,
    plugins,
    recurrent,
    reductions,
    spectra,
    streams,
    transforms,
)
from fuzz.tflite_graphs.drawing import MOST_ELEMENTS, STEPS, Drawing
from fuzz.tflite_graphs.records import Graph, file_of
from fuzz.tflite_graphs.references import tolerance
from snugnet.checking.frameworks.request import in_parts

_TYPES = {"int8": 50, "float32": 22, "int16": 12, "uint8": 8, "int32": 4, "int64": 2, "bool": 2}
_MOST_ATTEMPTS = 60


class TfliteSpecimen(Specimen):
    suffix = ".tflite"

    def __init__(self, operators, shown, inputs=()):
        """Its outputs are what nothing reads, and whichever of the `shown` values it computes."""
        self._operators, self._shown = operators, shown
        made = [value for operator in operators for value in operator.outputs]
        read = {value for op in operators if op.variable is None for value in op.inputs}
        loose = (value for op in operators for value in op.operands if value not in made)
        inputs = list(dict.fromkeys([*inputs, *loose]))
        outputs = [value for value in made if value not in read or value in shown]
        outputs = [value for value in outputs if value.stored.get("type") != TensorType.VARIANT]

        self.content = file_of(Graph(operators, inputs, outputs))
        self.operators = [operator.name for operator in operators]
        self.samples = [in_parts(value.runs) for value in inputs]
        self.expected = [in_parts(value.runs) for value in outputs]
        self.tolerances = list(map(tolerance, outputs))

    def only(self, kept):
        # A variable's read and its assignment stay or go together.
        gone = [op.variable for at, op in enumerate(self._operators) if at not in kept]
        operators = (self._operators[at] for at in kept)
        left = [op for op in operators if op.variable is None or op.variable not in gone]
        part = TfliteSpecimen(left, self._shown)
        return part if part.samples and part.expected else None


def generate(seed, types=_TYPES):
    """Every third graph starts with the next step in turn, so that rare ones get their share."""
    d = Drawing(seed)
    d.takes_inputs = d.chance(0.4)
    has_float_ends = seed % 12 == 7
    usual = elementwise.quantize if has_float_ends else None
    latest = begin(d, list(STEPS)[seed // 3 % len(STEPS)] if seed % 3 == 2 else usual, types)

    # Most graphs are like real networks. In the others, rare operators are nearly as likely as any.
    bias, steps = d.one_of(0.3, 1, 2), d.random.randint(3, 9)
    for _ in range(_MOST_ATTEMPTS):
        x = latest if d.chance(0.8) else d.one_of(*d.values)
        suited = {f: weight**bias for f, (taken, weight) in STEPS.items() if x.dtype in taken}
        (function,) = d.random.choices(list(suited), list(suited.values()))
        if (result := d.attempt(function, x)) is not None:
            steps -= 1
            is_dull = result.runs.min() == result.runs.max() or result.size < 4 or result.slack
            latest = x if is_dull else result
        if steps == 0:
            break
    if has_float_ends and latest.is_quantized:
        d.attempt(elementwise.dequantize, latest)
    return TfliteSpecimen(d.operators, [v for v in d.values if d.chance(0.08)], d.values[:1])


def begin(d, function, types=_TYPES):
    """Draws an input, and takes the step on it, if there is one."""
    for _ in range(_MOST_ATTEMPTS):
        (dtype,) = d.random.choices(list(types), list(types.values()))
        dtype = d.one_of(*STEPS[function][0]) if function else dtype
        d.values = [x := d.fed(d.coded(_input_shape(d), dtype, d.between(0.3, 12)))]
        if result := d.attempt(function, x) if function else x:
            return x if result.slack else result
    return x


def _input_shape(d):
    while True:
        batch, height = d.one_of(1, 1, 1, 1, 2, 3), d.one_of(1, 2, 3, 5, 8, 9, 12, 17, 24, 31)
        width, channels = d.one_of(1, 2, 3, 4, 6, 7, 8, 11, 16), filters.draw_channels(d)
        rank = d.one_of(*[4] * 12, 1, 2, 2, 3, 3, 5)
        shape = (batch, 2, height, width, channels)
        shape = shape if rank == 5 else (*(batch, height, width)[: rank - 1], channels)
        if batch * height * width * channels <= MOST_ELEMENTS // 2:
            return shape
