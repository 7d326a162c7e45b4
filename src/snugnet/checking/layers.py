"""Compare every layer with its reference, which gets the operands that snugnet's layer had.

So a rounding difference cannot add up, and no layer needs more than its own tolerance. The results
come from a second build, which has each as an output.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from snugnet.checking.agreement import Agreement, typical_magnitude
from snugnet.checking.formats import format_of
from snugnet.checking.formats.format import Key, LayerOutput, Opinion
from snugnet.checking.frameworks.request import Arrays
from snugnet.checking.harness import Harness, Runs
from snugnet.checking.reference import NoAnswerError, title_of
from snugnet.codegen.program import CompiledCode
from snugnet.job import Job
from snugnet.support.errors import InputError, ToolError
from snugnet.support.text import counted

_BATCH_BYTES = 128 << 20
_OPERAND_ROUNDING = 1e-6

Values = Mapping[Key, NDArray[Any]]


@dataclass(frozen=True)
class _Judged:
    """A layer's result, compared with one reference."""

    expected: NDArray[Any]
    agreement: Agreement
    reference: str
    result: dict[str, Any]


@dataclass
class LayerFindings:
    outputs: Runs | None = None
    """The model's own outputs, from the second build."""
    results: dict[Key, dict[str, Any]] = field(default_factory=dict)
    """For each layer, its first difference or else its largest error."""
    first_wrong: dict[str, Any] | None = None
    is_varied: bool = False
    """Whether some layer takes values that could not pass for each other."""
    notes: dict[Key, str] = field(default_factory=dict)

    def reproduces(self, actual: Arrays) -> list[bool]:
        """Whether the second build gives each of these outputs too."""
        assert self.outputs is not None
        pairs = zip(actual, self.outputs.arrays, strict=True)
        return [Agreement().compare(*pair)["agrees"] for pair in pairs]


def compare_layers(harness: Harness, inputs: Runs, actual: Arrays) -> LayerFindings:
    """`actual` are the outputs of the user's build.

    That build folds float layers together, as a batch norm into a convolution, and so rounds
    otherwise than one that shows them all. Where the two differ, the folded layers count as one.
    """
    findings = _compared(harness, inputs)
    if findings.first_wrong or all(findings.reproduces(actual)):
        return findings
    if not (folded := _folded_floats(harness)):
        return findings
    return _compared(replace(harness, format=format_of(harness.format.model, folded)), inputs)


def _folded_floats(harness: Harness) -> set[str]:
    """The names of the file's float results that the user's build does not compute whole."""
    kept = {(node.output.name, node.output.count) for node in harness.build.graph.nodes}
    results = (each for layer in harness.format.model.operators for each in layer.outputs)
    floats = (result for result in results if result.dtype == "float32")
    return {result.name for result in floats if (result.name, math.prod(result.shape)) not in kept}


def _compared(harness: Harness, inputs: Runs) -> LayerFindings:
    own = harness.output_keys
    shown = [layer for layer in harness.format.layers if layer.key not in own]
    code, findings = _build_showing(harness, shown), LayerFindings()

    for runs in _batches(harness, inputs.count, sum(t.bytes for t in code.program.outputs)):
        batch = inputs.picked(runs)
        arrays = harness.ours(code, batch)
        outputs = Runs(arrays[: len(own)], batch.count)
        findings.outputs = outputs if findings.outputs is None else findings.outputs + outputs

        values = dict(zip([*own, *(layer.key for layer in shown)], arrays, strict=True))
        _Batch(harness, runs, _file_inputs(harness, batch, values), values, findings).judge()
        if findings.first_wrong:
            break
    return findings


def _build_showing(harness: Harness, shown: Sequence[LayerOutput]) -> CompiledCode[Any]:
    """Further outputs may change what a row is. Then this build takes whole windows."""
    model, signal = harness.format.write_showing(harness.folder, shown), harness.build.signal
    unlimited = replace(harness.job.options, ram=None, flash=None, board=None)
    options = replace(unlimited, self_test=False, layer_hooks=False, integer_io=False)
    job = Job(model, harness.job.target_name, harness.build.code.name, options)
    if signal:
        with suppress(InputError):
            code = job.compile(harness.progress).code
            if replace(code.program.signal, window=signal.window) == signal:
                return code
    return replace(job, options=replace(options, hop=None)).compile(harness.progress).code


def _batches(harness: Harness, runs: int, run_bytes: int) -> Iterator[range]:
    """State needs all the runs in one sequence."""
    most = runs if harness.graph.state else max(_BATCH_BYTES // max(run_bytes, 1), 8)
    return (range(start, min(start + most, runs)) for start in range(0, runs, most))


def _file_inputs(harness: Harness, inputs: Runs, values: Values) -> list[NDArray[Any]]:
    """An input that `--state` feeds has what snugnet gave in the run before."""
    arrays = list(inputs.arrays)
    for into, out in sorted(harness.feedback.items()):
        initial, fed = harness.initial_state(into), values[harness.format.outputs[out]]
        arrays.insert(
            into, np.concatenate([initial, fed.reshape(len(fed), *initial.shape[1:])[:-1]])
        )
    return arrays


@dataclass(frozen=True)
class _Batch:
    harness: Harness
    runs: range
    inputs: list[NDArray[Any]]
    values: Values
    findings: LayerFindings

    def judge(self) -> None:
        self.harness.progress("Comparing the layers")
        format_, findings = self.harness.format, self.findings
        judged = self._ask(
            list(format_.opinions(self.harness.folder, format_.layers)), format_.layers
        )

        for layer, first in judged.items():
            final = first if first.result["agrees"] else self._appeal(layer, first)
            self._record(layer, final)
            if not final.result["agrees"]:
                return
        self._note_departures([layer for layer in judged if layer.departure], judged)
        findings.is_varied |= any(each.agreement.varies(each.expected) for each in judged.values())

    def _ask(
        self, opinions: Sequence[Opinion], wanted: Sequence[LayerOutput]
    ) -> dict[LayerOutput, _Judged]:
        """Compare with the first opinion whose framework runs."""
        given = [self.values[layer.key] for layer in self.harness.format.layers]
        answer = self.harness.ask(opinions, Runs([*self.inputs, *given], len(self.runs)))

        judged = {}
        for layer, expected, sources in zip(wanted, answer.outputs, answer.sources, strict=True):
            agreement = self.harness.format.agreement(layer, sources)
            agreement = replace(agreement, operand_error=self._operand_error(layer))
            result = agreement.compare(self.values[layer.key], expected)
            judged[layer] = _Judged(expected, agreement, title_of(sources), result)
        return judged

    def _operand_error(self, layer: LayerOutput) -> float:
        known = {**dict(zip(self.harness.format.inputs, self.inputs, strict=True)), **self.values}
        floats = (known[key] for key in layer.operands if key in known)
        magnitudes = (typical_magnitude(array) for array in floats if array.dtype.kind == "f")
        return _OPERAND_ROUNDING * max(magnitudes, default=0)

    def _appeal(self, layer: LayerOutput, first: _Judged) -> _Judged:
        """Another reference prevails if it agrees with the build, and the two really disagree."""
        _, *others = self.harness.format.opinions(self.harness.folder, [layer])
        for opinion in others:
            try:
                second = self._ask([opinion], [layer])[layer]
            except ToolError:
                continue
            is_exact = first.expected.dtype.kind != "f" and not first.agreement.steps
            is_rounding = second.agreement.compare(first.expected, second.expected)["agrees"]
            if second.result["agrees"] and not (is_exact and is_rounding):
                self.findings.notes[layer.key] = (
                    f"In {layer.origin} the references disagree. The build is off from "
                    f"{first.reference} by {_error(first)}, and agrees with {second.reference}."
                )
                return second
        return first

    def _record(self, layer: LayerOutput, judged: _Judged) -> None:
        result, results = dict(judged.result), self.findings.results
        if not result["agrees"]:
            result["first_run"] = self.runs[result["first_run"]]
            self.findings.first_wrong = {
                "index": layer.origin.index,
                "operator": layer.origin.name,
                "name": layer.name,
                "reference": judged.reference,
                **result,
            }
        elif results.get(layer.key, result)["largest_error"] > result["largest_error"]:
            return
        results[layer.key] = result

    def _note_departures(
        self, layers: Sequence[LayerOutput], judged: Mapping[LayerOutput, _Judged]
    ) -> None:
        if not layers:
            return
        uncorrected = self.harness.format.uncorrected_opinion(self.harness.folder, layers)
        try:
            own = self._ask([uncorrected], layers)
        except NoAnswerError:
            return

        by_reason: dict[str, list[LayerOutput]] = {}
        for layer, theirs in own.items():
            if theirs.result["largest_error"] != 0:
                by_reason.setdefault(str(layer.departure), []).append(layer)
        for reason, (layer, *others) in by_reason.items():
            self.findings.notes[layer.key] = (
                f"On purpose, {layer.origin} differs from {own[layer].reference} by "
                f"{_error(own[layer])}: {reason}. It agrees with {judged[layer].reference}."
                + (f" So it is with {counted(len(others), 'more layer')}." if others else "")
            )


def _error(judged: _Judged) -> str:
    error = judged.result["largest_error"]
    return "its size" if error is None else f"{error:.3g}"
