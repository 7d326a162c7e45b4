"""LSTM, GRU and RNN."""

import numpy as np

from fuzz.onnx_graphs.operands import operand, pick_float, weights
from snugnet.importers.onnx.operators.recurrent_integers import INTEGER_CELLS

_GATES = {"GRU": 3, "LSTM": 4, "RNN": 1}
_ACTIVATIONS = {"GRU": 2, "LSTM": 3, "RNN": 1}
_ONLY_IN_FLOATS = {
    *("activations", "activation_alpha", "activation_beta"),
    *("clip", "input_forget", "P", "sequence_lens"),
}


def _activations(g, count):
    if g.chance(0.5):
        return {"activations": g.each(count, "Tanh", "Sigmoid", "Softsign")}
    return {
        "activations": g.each(count, "HardSigmoid", "ScaledTanh"),
        "activation_alpha": g.numbers.uniform(0.2, 1, count),
        "activation_beta": g.numbers.uniform(0.2, 1, count),
    }


def recur(g, name):
    x = pick_float(g, [3], lambda t: t.shape[0] <= 12)
    moments, batch, depth = x.shape
    direction, units = (
        g.one_of(None, "reverse", "bidirectional"),
        g.one_of(g.between(1, 6), g.between(1, 21)),
    )
    count, rows = 2 if direction == "bidirectional" else 1, _GATES[name] * units

    def state():
        return g.maybe(operand(g, (count, batch, units)))

    arguments = {
        "W": weights(g, (count, rows, depth), depth, axis=1),
        "R": weights(g, (count, rows, units), 2 * units, axis=1),
        "B": g.maybe(weights(g, (count, 2 * rows), 4)),
        "sequence_lens": g.one_of(None, None, operand(g, [batch], np.dtype("int32"), 1, moments)),
        "initial_h": state(),
        "direction": direction,
        "hidden_size": units,
        "clip": g.one_of(None, None, 0.8),
    }
    if g.chance(0.3):
        arguments |= _activations(g, count * _ACTIVATIONS[name])
    if name == "GRU":
        arguments["linear_before_reset"] = g.maybe(1)
    if name == "LSTM":
        peepholes = g.maybe(weights(g, (count, 3 * units), 4))
        arguments |= {"initial_c": state(), "P": peepholes, "input_forget": g.one_of(None, None, 1)}
    if g.is_qdq and g.chance(0.7):
        arguments = {key: value for key, value in arguments.items() if key not in _ONLY_IN_FLOATS}

    wanted = g.each(3 if name == "LSTM" else 2, True, True, False)
    results = g.node(name, x, **arguments, outputs=wanted if any(wanted) else 1)
    if g.is_qdq:
        g.nodes[-1].proto.metadata_props.append(INTEGER_CELLS)
    return results


STEPS = dict.fromkeys(_GATES, recur)
