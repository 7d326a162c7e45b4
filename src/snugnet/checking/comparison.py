"""Compare a build with its framework end to end, and by layer where that proves too little."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from snugnet.checking.agreement import Agreement, is_scores
from snugnet.checking.evidence import Evidence, gather_evidence, has_constant_outputs
from snugnet.checking.formats import format_of
from snugnet.checking.frameworks.request import Arrays
from snugnet.checking.harness import Harness, Runs
from snugnet.checking.hops import gather_along_signal
from snugnet.checking.labels import checked_labels, count_right
from snugnet.checking.layers import LayerFindings, compare_layers
from snugnet.codegen.program import CompiledCode
from snugnet.importers.sketched import SketchedModel
from snugnet.job import Job
from snugnet.pipeline import Compilation, Progress
from snugnet.runners.arrays import checked_runs
from snugnet.runners.chip.port import SerialPort
from snugnet.support.errors import InputError, SnugnetError
from snugnet.support.text import counted

Results = list[dict[str, Any]]


@dataclass
class _Verdict:
    outputs: Results
    is_conclusive: bool = True
    layers: int = 0
    first_layer: dict[str, Any] | None = None
    notes: list[str] = field(default_factory=list)


def check(
    job: Job,
    build: Compilation,
    arrays: Sequence[ArrayLike],
    labels: ArrayLike | None,
    progress: Progress = lambda stage: None,
    port: SerialPort | None = None,
) -> dict[str, Any]:
    """Without arrays, the inputs are generated."""
    if labels is not None and not arrays:
        raise InputError("labels need the inputs that they belong to. Give those too.")
    code, model = build.code, job.imported
    if isinstance(model, SketchedModel):
        # A CPU gives the auxiliary tensors as outputs, and a GPU keeps them to itself.
        model = model.without_auxiliary() if code.target.gpu_dialect else model
        if not model.outputs:
            raise InputError("the sketch has no output to check. Pass a result to `output`.")
    given, scores = _given_runs(code, arrays), code.program.outputs[0]
    own = 0 if given is None else given.count
    wanted = None if labels is None else checked_labels(labels, own, scores)

    progress("Waiting for the board" if port else "Reading the model")
    with (
        build.on_chip(port) if port else nullcontext() as chip,
        tempfile.TemporaryDirectory(prefix="snugnet-") as folder,
    ):
        harness = Harness(job, build, format_of(model), Path(folder), progress, chip)
        given = given and Runs(harness.as_file_inputs(given.arrays), given.count)
        if build.signal:
            signal = replace(build.signal, window=harness.graph.inputs[0])
            evidence = gather_along_signal(harness, signal, given)
        else:
            evidence = gather_evidence(harness, given)
        actual = harness.ours(code, evidence.inputs)
        verdict = _verdict(harness, evidence, actual)

    right = [
        None if wanted is None else count_right(outputs[0][:own], harness.graph.outputs[0], wanted)
        for outputs in (actual, evidence.expected)
    ]
    differs = verdict.first_layer or not all(output["agrees"] for output in verdict.outputs)
    return {
        "target": job.target_name,
        **({"port": port.device} if port else {}),
        "reference": evidence.reference.title,
        "runs": own or evidence.inputs.count,
        **({"hop": build.signal.hop} if build.signal else {}),
        "is_generated": not arrays,
        "added_runs": own and evidence.inputs.count - own,
        "agrees": verdict.is_conclusive and not differs,
        "is_conclusive": bool(verdict.is_conclusive or differs),
        "outputs": [
            {"name": tensor.name, **result}
            for tensor, result in zip(code.program.outputs, verdict.outputs, strict=True)
        ],
        "compared_layers": verdict.layers,
        "first_layer": verdict.first_layer,
        "notes": [*(f"{why}." for why in evidence.reference.passed_over), *verdict.notes],
        "right": right[0],
        "reference_right": right[1],
    }


def _given_runs(code: CompiledCode[Any], arrays: Sequence[ArrayLike]) -> Runs | None:
    if not arrays:
        return None
    inputs = checked_runs(code.program, arrays)
    return Runs(inputs, len(inputs[0]))


def _verdict(harness: Harness, evidence: Evidence, actual: Arrays) -> _Verdict:
    ends = [Agreement().compare(*pair) for pair in zip(actual, evidence.expected, strict=True)]
    is_same = all(end["agrees"] for end in ends)
    departs = any(operator.departure for operator in harness.format.model.operators)
    if is_same and evidence.is_varied and not departs:
        return _Verdict(ends)

    try:
        findings = compare_layers(harness, evidence.inputs, actual)
    except SnugnetError as error:
        note = f"The layers could not be compared: {error}"
        return _Verdict(ends, is_conclusive=not _still_outputs(evidence), notes=[note])

    verdict = _Verdict(ends, True, len(findings.results), findings.first_wrong)
    verdict.notes += findings.notes.values()
    if findings.first_wrong is None:
        _judge_by_layers(verdict, harness, findings, actual)
        _weigh_evidence(verdict, harness, findings, evidence)
        verdict.notes += _flipped_decisions(harness, verdict.outputs, actual, evidence)
    return verdict


def _judge_by_layers(
    verdict: _Verdict, harness: Harness, findings: LayerFindings, actual: Arrays
) -> None:
    """Every layer of the second build is right, so an output that it also gives is right."""
    pairs = zip(verdict.outputs, findings.reproduces(actual), strict=True)
    for number, (end, is_reproduced) in enumerate(pairs):
        if is_reproduced and not end["agrees"] and end["largest_error"] is not None:
            own = findings.results[harness.output_keys[number]]
            verdict.outputs[number] = {**own, "end_to_end_error": end["largest_error"]}


def _weigh_evidence(
    verdict: _Verdict, harness: Harness, findings: LayerFindings, evidence: Evidence
) -> None:
    if has_constant_outputs(harness.graph):
        return
    if findings.is_varied:
        verdict.notes += (
            f"No input moved output {number}, so its verdict rests on a second build's layers. "
            "Give inputs that do with --input."
            for number in _still_outputs(evidence)
        )
    else:
        verdict.is_conclusive = False
        verdict.notes.append(
            "No input moved any layer's result, so code that computes nothing would pass. "
            "Give real inputs with --input."
        )


def _flipped_decisions(
    harness: Harness, results: Results, actual: Arrays, evidence: Evidence
) -> Iterator[str]:
    """Where rounding, layer upon layer, has tipped a class, an index or a truth value."""
    outputs = zip(harness.graph.outputs, results, actual, evidence.expected, strict=True)
    for number, (tensor, result, *pair) in enumerate(outputs):
        if "end_to_end_error" not in result:
            continue
        ours, theirs = (array.reshape(len(array), tensor.count) for array in pair)
        if not tensor.is_float and tensor.quantization is None:
            flips = int((ours != theirs).any(axis=1).sum())
        else:
            flips = int((ours.argmax(1) != theirs.argmax(1)).sum()) if is_scores(pair[0]) else 0
        if flips:
            yield (
                f"Rounding in earlier layers tips output {number} the other way than in "
                f"{evidence.reference.title}, in {flips:,} of {counted(len(ours), 'run')}."
            )


def _still_outputs(evidence: Evidence) -> list[int]:
    """The numbers of the outputs for which a constant would pass."""
    outputs = enumerate(evidence.expected)
    return [at for at, output in outputs if output.size and not Agreement().varies(output)]
