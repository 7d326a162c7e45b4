"""Choose inputs on which the reference's outputs differ, so that no constant could pass."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from snugnet.checking.agreement import Agreement, is_scores
from snugnet.checking.frameworks.request import Arrays
from snugnet.checking.harness import Harness, Runs
from snugnet.checking.reference import NoAnswerError, Reference
from snugnet.graph.graph import Graph
from snugnet.runners.samples import Spread, generated_inputs

RUNS = 8
_MOST_CANDIDATES = 128
_SEARCH_WORK = 1e9
"""The `Harness.work` that the reference may spend on looking for better inputs."""
_MOST_STEPS = 48
_SEQUENCE_WORK = 5e7
"""The work that a build with state may spend on a longer sequence, to fill that state."""
_ENOUGH_DISTINCT = 4


@dataclass(frozen=True)
class Evidence:
    inputs: Runs
    reference: Reference

    @property
    def expected(self) -> Arrays:
        return self.reference.outputs

    @property
    def is_varied(self) -> bool:
        """Whether every output takes several values that could not pass for each other."""
        return all(
            len(Agreement().distinct_runs(output, _ENOUGH_DISTINCT)) == _ENOUGH_DISTINCT
            for output in self.expected
            if output.size
        )

    def picked(self, runs: Sequence[int]) -> "Evidence":
        outputs = [output[list(runs)] for output in self.expected]
        return Evidence(self.inputs.picked(runs), replace(self.reference, outputs=outputs))


def gather_evidence(harness: Harness, given: Runs | None) -> Evidence:
    """The given runs come first. Generated ones follow, unless those move every output."""
    evidence = None
    if given is not None:
        evidence = Evidence(given, harness.theirs(given, harness.format.frameworks))
        if evidence.is_varied:
            return evidence

    try:
        evidence = _extended(harness, evidence, "usual", RUNS)
    except NoAnswerError:
        if evidence is not None:
            return evidence
        if not any(tensor.dtype.kind in "iu" for tensor in harness.graph.inputs):
            raise
        return _extended(harness, None, "bits", RUNS)
    return evidence if evidence.is_varied else _searched(harness, evidence, given)


def _searched(harness: Harness, evidence: Evidence, given: Runs | None) -> Evidence:
    """Try fainter and louder inputs. Without state, only the most telling runs are kept."""
    if harness.graph.state:
        runs = int(np.clip(_SEQUENCE_WORK // harness.work, RUNS, _MOST_STEPS))
    else:
        runs = int(np.clip(_SEARCH_WORK // harness.work, RUNS, _MOST_CANDIDATES))
    try:
        evidence = _extended(harness, evidence, "wide", runs)
    except NoAnswerError:
        return evidence
    if harness.graph.state:
        return evidence

    own = range(0 if given is None else given.count)
    telling = [run for run in dict.fromkeys(most_telling(evidence)) if run not in own]
    return evidence.picked([*own, *sorted(telling[:RUNS])])


def _extended(harness: Harness, before: Evidence | None, spread: Spread, runs: int) -> Evidence:
    generated = generated_inputs(harness.graph, runs, int(spread == "wide"), spread)
    inputs = Runs(harness.as_file_inputs(generated), runs)
    if before is None:
        return Evidence(inputs, harness.theirs(inputs, harness.format.frameworks))

    earlier, frameworks = before.reference, [before.reference.framework]
    if harness.graph.state:
        whole = harness.theirs(before.inputs + inputs, frameworks)
    else:
        later = harness.theirs(inputs, frameworks)
        both = zip(before.expected, later.outputs, strict=True)
        whole = replace(later, outputs=list(map(np.concatenate, both)))
    return Evidence(before.inputs + inputs, replace(whole, passed_over=earlier.passed_over))


def most_telling(evidence: Evidence) -> Iterator[int]:
    """Runs with another top class, then those with other values, then the rest."""
    by_output = []
    for output in evidence.expected:
        runs = Agreement().distinct_runs(output, RUNS)
        if is_scores(output) and output.size:
            classes = output.reshape(len(output), -1).argmax(axis=1)
            firsts = sorted(np.unique(classes, return_index=True)[1].tolist())
            runs = list(dict.fromkeys([*firsts[: RUNS // 2], *runs]))
        by_output.append(runs)

    for rank in range(RUNS):
        yield from (runs[rank] for runs in by_output if rank < len(runs))
    yield from range(evidence.inputs.count)


def has_constant_outputs(graph: Graph) -> bool:
    """Whether no output depends on an input or on state, so that a constant is the right code."""
    varying = {*graph.inputs, *(state.current for state in graph.state)}
    for node in graph.nodes:
        if varying.intersection(node.inputs):
            varying.add(node.output)
    return varying.isdisjoint(graph.outputs)
