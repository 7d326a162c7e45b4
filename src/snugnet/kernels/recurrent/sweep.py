"""One pass over a cell's units: all gates of a tile of units in one product, and then the cell.

A tile's accumulators lie on the stack, so a sweep takes no scratch. They are ordered by vector of
units, then by gate, then by lane.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import NDArray

from snugnet.graph.graph import Node
from snugnet.ir import Buffer, Builder, Expr
from snugnet.ir.expr import Operand, minimum, ramp
from snugnet.kernels.copying import WORD_BYTES, copy_run
from snugnet.kernels.filters.matvec import MatvecMicroKernel, MatvecProblem
from snugnet.kernels.filters.micro_kernel import FilterMicroKernel
from snugnet.kernels.filters.problem import FilterProblem
from snugnet.kernels.kernel import RowKernel
from snugnet.kernels.recurrent.stacked import StackedLayers
from snugnet.kernels.recurrent.unit_vectors import LanesFor, vector_runs
from snugnet.kernels.tiling import full_and_rest
from snugnet.ops.recurrent.scope import Sweep, add_up, units_of

_MOST_SUMS = 48
"""Bounds the stack that a tile takes. A core with wide vectors has the square of their lanes."""
_WORTH_OF_STACK = 1.01
"""A larger tile must save more than this share of the cycles."""
CYCLES_PER_SUM, _CYCLES_PER_TILE = 25, 80


class Core(Protocol):
    """What the drivers of cells ask of a `KernelSet`."""

    @property
    def lanes_for(self) -> LanesFor | None: ...

    @property
    def cached_bytes(self) -> float: ...

    @property
    def widens_weights(self) -> bool: ...

    def kernels_for(self, node: Node) -> list[RowKernel]: ...

    def matvec_for(self, problem: MatvecProblem) -> MatvecMicroKernel: ...

    def matmul_for(self, problem: FilterProblem) -> FilterMicroKernel: ...


@dataclass(frozen=True)
class _Tiles:
    """Neighbouring tiles of one size."""

    first: int
    count: int
    units: int
    micros: Mapping[StackedLayers, MatvecMicroKernel]

    @property
    def cycles(self) -> float:
        return self.count * (_CYCLES_PER_TILE + sum(each.cycles() for each in self.micros.values()))


def stacks_of(sweep: Sweep) -> dict[StackedLayers, int]:
    """For each matrix, which of a step's two vectors it meets."""
    sides = [each.of_input for each in sweep], [each.of_hidden for each in sweep]
    return {StackedLayers([*filter(None, s)]): n for n, s in enumerate(sides) if any(s)}


class TiledSweep:
    scratch_bytes = 0

    def __init__(self, sweep: Sweep, core: Core, lanes_for: LanesFor | None) -> None:
        self._sweep, self._units, self._sides = sweep, units_of(sweep), stacks_of(sweep)
        stacks = list(self._sides)
        self.is_plain_sum = all(stack.is_plain_sum for stack in stacks)
        is_joint = self.is_plain_sum and all(len(gate.layers) == 2 for gate in sweep)
        self._groups = [stacks] if is_joint else [[stack] for stack in stacks]
        """The matrices of a group add to the same accumulators."""
        self._sums_per_unit = sum(len(group[0].layers) for group in self._groups)
        self.input_sums = self._units * sum(bool(gate.of_input) for gate in sweep)
        """How many accumulators the input adds to. They are the first group's."""

        self._lanes_for = lanes_for if all(stack.takes_vectors for stack in stacks) else None
        self._runs = vector_runs(self._units, self._lanes_for)
        most_sums = max(_MOST_SUMS, core.lanes_for(_MOST_SUMS) ** 2 if core.lanes_for else 0)
        self._tiles = self._choose_tiles(core, most_sums // self._sums_per_unit)

    def _choose_tiles(self, core: Core, most_units: int) -> list[_Tiles]:
        def cut(size: int) -> list[_Tiles]:
            return [
                _Tiles(
                    kind * (self._units - units),
                    count,
                    units,
                    {stack: core.matvec_for(stack.problem(units)) for stack in self._sides},
                )
                for kind, (count, units) in enumerate(full_and_rest(self._units, size))
            ]

        lanes, most = self._runs[0].lanes, min(most_units, self._units)
        sizes = [*range(lanes, max(most, lanes) + 1, lanes), *[most] * (most == self._units)]
        choices = list(map(cut, sizes))
        cycles = list(map(self._cycles_of, choices))
        enough = min(cycles) * _WORTH_OF_STACK
        return next(choice for choice, own in zip(choices, cycles, strict=True) if own <= enough)

    @property
    def name(self) -> str:
        return next(iter(self._tiles[0].micros.values())).name

    @property
    def cycles(self) -> float:
        return self._cycles_of(self._tiles)

    def _cycles_of(self, cut: Sequence[_Tiles]) -> float:
        finishing = CYCLES_PER_SUM * self._sums_per_unit * sum(run.vectors for run in self._runs)
        return finishing + sum(tiles.cycles for tiles in cut)

    @property
    def input_cycles(self) -> float:
        stack = self._groups[0][0]
        return sum(tiles.count * tiles.micros[stack].cycles() for tiles in self._tiles)

    def input_layer(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """The input's matrix and bias, with a row for each accumulator of each tile in turn."""
        group = self._groups[0]
        rows = np.concatenate([self._rows(tiles, group).ravel() for tiles in self._tiles])
        bias = np.concatenate([self._initial(tiles, group).ravel() for tiles in self._tiles])
        return group[0].matrix[rows], bias

    def write(
        self,
        b: Builder,
        vectors: Sequence[Buffer],
        *,
        is_multiplied: bool = False,
        saturates: bool = True,
    ) -> Iterator[tuple[Expr, list[Expr]]]:
        """As `CellScope.sums`. An input that `is_multiplied` is what `input_layer` makes of it."""
        full, *narrower = self._tiles
        owners, last = [group[0] for group in self._groups], full.count + len(narrower) - 1
        sums = b.local("sums", owners[0].accumulator, [full.units * self._sums_per_unit])
        finishers = [stack.finishers(b, saturates) for stack in owners]

        def results(tile: Operand, place: Expr, lanes: int) -> tuple[Expr, list[Expr]]:
            """For the vector of units that starts at a place in a tile."""
            unit, values = ramp(place + tile * full.units, lanes), {}
            for stack, start, finishes in zip(owners, self._starts, finishers, strict=True):
                for gate, (layer, finish) in enumerate(zip(stack.layers, finishes, strict=True)):
                    total = sums[ramp(place * len(stack.layers) + start + gate * lanes, lanes)]
                    values[layer] = finish(total, unit)
            return unit, add_up(b, self._sweep, values)

        def multiply(tiles: _Tiles, tile: Operand) -> None:
            self._start_sums(b, tiles, tile, sums, vectors[0] if is_multiplied else None)
            for group, start in zip(self._groups, self._starts, strict=True):
                rows = self._rows(tiles, group)
                totals = b.view("totals", sums.address(start), rows.shape[1:])
                for stack in group:
                    if (side := self._sides[stack]) or not is_multiplied:
                        matrices = stack.matrix[rows]
                        _accumulate(b, tiles.micros[stack], totals, vectors[side], matrices, tile)

        main, *tails = self._runs
        with b.serial("tile", last + 1) as tile:
            if narrower:
                with b.when(tile < last):
                    multiply(full, tile)
                with b.otherwise():
                    multiply(narrower[0], 0)
            else:
                multiply(full, tile)

            most = full.units // main.lanes
            count: Operand = most
            if (last + 1) * most > main.vectors:
                count = b.bind("vectors", minimum(main.vectors - tile * most, most))
            with b.serial(main.counter, count) as vector:
                yield results(tile, vector * main.lanes, main.lanes)

        # The accumulators are still those of the last tile.
        for run in tails:
            with b.serial(run.counter, run.vectors) as vector:
                yield results(last, vector * run.lanes + (run.first - last * full.units), run.lanes)

    @property
    def _starts(self) -> list[int]:
        """Where each group's accumulators are."""
        return [0, self._tiles[0].units * len(self._groups[0][0].layers)][: len(self._groups)]

    def _start_sums(
        self, b: Builder, tiles: _Tiles, tile: Operand, sums: Buffer, products: Buffer | None
    ) -> None:
        """Start with the biases in one copy, or with the input's `products` if there are any."""
        tables, starts = [self._initial(tiles, group) for group in self._groups], self._starts
        if products is not None:
            count, gates = tables[0].shape[1], len(self._groups[0][0].layers)
            self._copy(b, sums.data, products.address(tile * count + tiles.first * gates), count)
            tables, starts = tables[1:], starts[1:]
        if not tables:
            return

        table = np.zeros((tiles.count, starts[-1] + tables[-1].shape[1]), tables[0].dtype)
        for start, part in zip(starts, tables, strict=True):
            table[:, start : start + part.shape[1]] = part
        bias = b.constant("bias", table[:, starts[0] :])
        self._copy(b, sums.address(starts[0]), bias.address((tile, 0)), table.shape[1] - starts[0])

    def _copy(self, b: Builder, to: Expr, source: Expr, count: int) -> None:
        if self._runs[0].lanes == 1:
            copy_run(b, count, to, source)
            return
        totals, initial = b.view("totals", to, [count]), b.view("initial", source, [count])
        for run in vector_runs(count, self._lanes_for):
            for place in map(run.units, range(run.vectors)):
                b.store(totals, place, initial[place])

    def _initial(self, tiles: _Tiles, group: Sequence[StackedLayers]) -> NDArray[Any]:
        """For each tile, what each of a group's accumulators starts as."""
        first, *others = (stack.initial(tiles.micros[stack]) for stack in group)
        return np.asarray(sum(others, first))[self._rows(tiles, group)]

    def _rows(self, tiles: _Tiles, group: Sequence[StackedLayers]) -> NDArray[np.intp]:
        """For each tile, the row of the stacked matrices behind each of a group's accumulators."""
        gates = len(group[0].layers)
        by_gate = np.arange(gates * self._units).reshape(gates, -1)
        parts = [by_gate[:, r.first : r.stop].reshape(gates, -1, r.lanes) for r in self._runs]
        order = np.concatenate([part.swapaxes(0, 1).ravel() for part in parts])
        own = order[gates * tiles.first :][: gates * tiles.count * tiles.units]
        return own.reshape(tiles.count, -1)


def _accumulate(
    b: Builder,
    micro: MatvecMicroKernel,
    totals: Buffer,
    vector: Buffer,
    matrices: NDArray[Any],
    tile: Operand,
) -> None:
    """There is a matrix for each tile. Each is padded, so that the next is aligned too."""
    packed = np.stack([micro.pack(matrix) for matrix in matrices])
    packed = np.pad(packed, ((0, 0), (0, -packed[0].nbytes % micro.alignment // packed.itemsize)))
    weights = b.constant("weights", np.pad(packed.ravel(), (0, micro.slack)), micro.alignment)
    first = weights.address(tile * packed.shape[1])
    micro.accumulate(b, totals, vector.data, first, is_aligned=vector.dtype.bytes == WORD_BYTES)
