"""The quantizer's stages without its builds, which take most of a small model's time."""

from dataclasses import replace

import numpy as np

from snugnet.checking.frameworks import interpreters
from snugnet.checking.frameworks.schema import operator_name, type_name
from snugnet.importers import import_model
from snugnet.quantizer.equalizing import equalize
from snugnet.quantizer.fitting import fit_weights
from snugnet.quantizer.formats import open_network
from snugnet.quantizer.ranges import find_grids
from snugnet.quantizer.samples import Samples
from snugnet.quantizer.simulation import Simulation, relative_error
from snugnet.support.tflite_schema import unpacked


def simulation_of(content, arrays, folder):
    (path := folder / "float.tflite").write_bytes(content)
    model = import_model(path)
    return Simulation(open_network(model), model.graph, {}, Samples(arrays, None), lambda _: None)


def plan_of(simulation, bits=8, int4=False):
    """Every activation has so many bits, if it can."""
    exact = equalize(simulation)
    grids = find_grids(simulation, exact)
    plan = replace(exact, grids={x: each.get(bits, each[x.widths[0]]) for x, each in grids.items()})
    narrow = [x for x in simulation.network.layers if x.has_int4 and plan.activation_bits(x) == 8]
    return fit_weights(simulation, plan, narrow if int4 else ())


def framework_outputs(content, arrays, framework="micro"):
    is_micro = framework == "micro"
    run = (
        interpreters.micro(content, 1 << 20) if is_micro else interpreters.start(framework, content)
    )
    runs = [run([np.asarray(each) for each in inputs]) for inputs in zip(*arrays, strict=True)]
    return [np.stack(output) for output in zip(*runs, strict=True)]


def worst_error(found, expected):
    return max(relative_error(*pair) for pair in zip(found, expected, strict=True))


def operators_of(content):
    """Each operator's name, with the types of its inputs."""
    model = unpacked(content)
    return [
        (
            operator_name(model.operatorCodes[op.opcodeIndex]),
            [type_name(graph.tensors[index]) for index in op.inputs if index >= 0],
        )
        for graph in model.subgraphs
        for op in graph.operators
    ]
