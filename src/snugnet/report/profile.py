"""The report of `snugnet profile`: what each layer costs, and how far that is from the best."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from statistics import fmean
from typing import Any

from numpy.typing import ArrayLike, NDArray

from snugnet.codegen.hooks import Hooked, OtherCore, profiled_parts
from snugnet.codegen.program import CompiledCode
from snugnet.pipeline import Compilation, Progress
from snugnet.report.floors import fewest_instructions
from snugnet.report.steps import measure_steps
from snugnet.report.summary import summarize
from snugnet.report.timing import milliseconds, with_counted
from snugnet.runners import runner_class, start_runner
from snugnet.runners.arrays import checked_runs
from snugnet.runners.chip.port import SerialPort
from snugnet.runners.emulated import EmulatedRunner
from snugnet.runners.hops import hops_through
from snugnet.runners.measurements import Cost
from snugnet.runners.samples import generated_inputs
from snugnet.schedule.placed import PlacedSchedule, subgraphs_of
from snugnet.schedule.steps import Layer
from snugnet.targets.target import Target

_Row = dict[str, Any]
_FROM_SUMMARY = (
    *("name", "target", "window"),
    *("extra_multiplies", "dropped_multiplies", "unread_multiplies"),
)
_WINDOWS, _MOST_HOPS = 2, 128
_TWO_CORES = (
    ". The cores' shares ran in turn. The busier core's figures are modelled from those, "
    "and its cycles include {cycles:,} for each hand-over"
)


def profile_build(
    compilation: Compilation,
    arrays: Sequence[ArrayLike],
    progress: Progress = lambda stage: None,
    port: SerialPort | None = None,
) -> dict[str, Any]:
    """Measure on the first sample of the arrays, or without any on a generated one."""
    code, schedule = compilation.code, compilation.schedule
    runs = checked_runs(code.program, arrays or _generated(compilation))

    progress("Measuring the layers")
    if port is not None:
        return _on_chip(compilation, port, runs)
    plain, hooked = (compilation.code_to_profile(layer_hooks=hooks) for hooks in (False, True))
    profile = runner_class(code.target).profile(plain, hooked, [array[0] for array in runs])

    build, method, two_cores, steps = summarize(compilation), profile.method, {}, {}
    if isinstance(schedule, PlacedSchedule):
        parts = profiled_parts(schedule)
        costs = dict(zip(parts, profile.layers, strict=True))
        calls = dict(zip(parts, profile.calls, strict=True))
        measured = _Measured(costs, calls, code.target)
        layers = measured.rows(schedule, build["layers"], 1)
        progress("Measuring the steps")
        steps = measure_steps(plain, [array[0] for array in runs])
        two_cores = measured.busier_core(profile.whole, schedule.pieces)
        if code.target.has_other_core:
            method += _TWO_CORES.format(cycles=code.target.hand_over_cycles)
    else:
        pairs = zip(build["layers"], profile.layers, strict=True)
        layers = [_row(layer, 1, _figures(cost, layer["multiplies"])) for layer, cost in pairs]

    time = {}
    if estimated := build.get("modelled_time"):
        _add_milliseconds(layers, estimated["clock_frequency_hz"])
        cycles = two_cores.get("busier_core_cycles", profile.whole.cycles)
        time["modelled_time"] = estimated if cycles is None else with_counted(estimated, cycles)

    return {
        **{key: build[key] for key in _FROM_SUMMARY},
        **time,
        "method": method,
        **_figures(profile.whole, sum(layer["multiplies"] for layer in layers)),
        **two_cores,
        **steps,
        **(
            _along_signal(plain, runs[0])
            if compilation.signal and profile.whole.instructions
            else {}
        ),
        "layers": layers,
    }


def _add_milliseconds(rows: Sequence[_Row], hertz: float) -> None:
    for row in rows:
        if (cycles := row.get("busier_core_cycles", row["cycles"])) is not None:
            row["modelled_milliseconds"] = milliseconds(cycles, hertz)
        for subgraph in row.get("subgraphs", ()):
            _add_milliseconds(subgraph, hertz)


def _on_chip(compilation: Compilation, port: SerialPort, runs: Sequence[NDArray[Any]]) -> _Row:
    """The user's own build, whose hooks are around the layers of the main graph if it has any."""
    build = summarize(compilation)
    hops: list[int] = []
    with compilation.on_chip(port) as chip:
        profile = chip.measure([array[0] for array in runs])
        chip.reset()
        for hop in runs[0][:_MOST_HOPS] if compilation.signal else ():
            chip.run([hop])
            hops += filter(None, [chip.last_cycles])

    pairs = zip(build["layers"], profile.layers or [Cost()] * len(build["layers"]), strict=True)
    layers = [_row(layer, 1, _figures(cost, layer["multiplies"])) for layer, cost in pairs]
    return {
        **{key: build[key] for key in _FROM_SUMMARY},
        "port": port.device,
        "method": profile.method,
        **_figures(profile.whole, sum(layer["multiplies"] for layer in layers)),
        **(_of_hops(hops, "cycles") if hops else {}),
        "layers": layers,
    }


def _generated(compilation: Compilation) -> list[NDArray[Any]]:
    signal, model = compilation.signal, compilation.model.whole
    if signal is None or model is None:
        return generated_inputs(compilation.graph, 1)
    return [hops_through(signal, *generated_inputs(model, _WINDOWS))]


def _along_signal(code: CompiledCode[Any], hops: NDArray[Any]) -> _Row:
    """A hop's instructions depend on where its rows are kept, and on the signal."""
    runner, counts = start_runner(code), []
    assert isinstance(runner, EmulatedRunner)
    for hop in hops[:_MOST_HOPS]:
        runner.run([hop])
        counts.append(runner.last_instructions)
    return _of_hops(counts, "instructions")


def _of_hops(counts: Sequence[int], unit: str) -> _Row:
    figures = {f"mean_{unit}": round(fmean(counts)), f"most_{unit}": max(counts)}
    return {"hops": {"count": len(counts), **figures}}


@dataclass(frozen=True)
class _Measured:
    costs: Mapping[Hooked, Cost]
    calls: Mapping[Hooked, int]
    target: Target

    def rows(self, schedule: PlacedSchedule, summaries: Sequence[_Row], runs: int) -> list[_Row]:
        """The layers of a graph that ran so many times. Their figures are for all those runs."""
        pairs = zip(schedule.pieces, summaries, strict=True)
        return [self._layer_row(layer, summary, runs) for layer, summary in pairs]

    def busier_core(self, both: Cost, layers: Iterable[Layer]) -> _Row:
        """What is left of a cost if the smaller share of each layer runs beside the larger."""
        if not self.target.has_other_core:
            return {}
        shares = list(self._shares(layers))
        smaller = _combined(
            sum, [_combined(min, [self.costs[x], self.costs[x.layer]]) for x in shares]
        )
        left = {x: own - (getattr(smaller, x) or 0) for x, own in _known(both).items()}
        if "cycles" in left:
            left["cycles"] += self.target.hand_over_cycles * sum(self.calls[x] for x in shares)
        return {f"busier_core_{figure}": value for figure, value in left.items()}

    def _shares(self, layers: Iterable[Layer]) -> Iterator[OtherCore]:
        for layer in layers:
            if OtherCore(layer) in self.costs:
                yield OtherCore(layer)
            for inner in subgraphs_of(layer):
                yield from self._shares(inner.pieces)

    def _layer_row(self, layer: Layer, summary: _Row, runs: int) -> _Row:
        cost = self.costs[layer]
        if "subgraphs" not in summary:
            cost = _combined(sum, [cost, self.costs.get(OtherCore(layer), Cost())])
            fewest = fewest_instructions(layer.node.whole, self.target.floor)
            figures = _figures(cost, runs * summary["multiplies"], fewest and runs * fewest)
            return _row(summary, runs, figures | self.busier_core(cost, [layer]))

        pairs = zip(subgraphs_of(layer), summary["subgraphs"], strict=True)
        subgraphs = [self.rows(inner, summaries, self.calls[inner]) for inner, summaries in pairs]
        inside = [row for rows in subgraphs for row in rows]
        cost = Cost(**{x: own + sum(row[x] for row in inside) for x, own in _known(cost).items()})
        figures = _figures(cost, sum(row["multiplies"] for row in inside))
        figures |= self.busier_core(cost, [layer])
        return {**_row(summary, runs, figures), "subgraphs": subgraphs}


def _known(cost: Cost) -> _Row:
    return {figure: value for figure, value in asdict(cost).items() if value is not None}


def _combined(combine: Callable[[list[Any]], Any], costs: Sequence[Cost]) -> Cost:
    """Each figure, over the costs that have it."""
    values = defaultdict(list)
    for cost in costs:
        for figure, value in _known(cost).items():
            values[figure].append(value)
    return Cost(**{figure: combine(each) for figure, each in values.items()})


def _row(summary: _Row, runs: int, figures: _Row) -> _Row:
    named = {key: summary[key] for key in ("index", "operator", "writes", "kernel")}
    return {**named, "runs": runs, **figures}


def _figures(cost: Cost, multiplies: int, fewest: float | None = None) -> _Row:
    def per(divisor: float | None, digits: int) -> float | None:
        return round(cost.instructions / divisor, digits) if cost.instructions and divisor else None

    return {
        "multiplies": multiplies,
        **asdict(cost),
        "instructions_per_multiply": per(multiplies, 3),
        "times_floor": per(fewest, 2),
    }
