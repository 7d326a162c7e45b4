"""The kernel of a dense layer whose panel lies in its output, and may cover its input."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from snugnet.graph.graph import Node
from snugnet.ir.expr import const
from snugnet.kernels.copying import WORD_BYTES
from snugnet.kernels.filters.driver import pose_filter, tiled
from snugnet.kernels.filters.finer import group_counts
from snugnet.kernels.filters.gemm import GemmMicroKernel
from snugnet.kernels.filters.micro_kernel import FilterMicroKernel, TileCall, TileSite
from snugnet.kernels.filters.problem import FilterProblem
from snugnet.kernels.kernel import Declined, RowFrame, RowKernel, require
from snugnet.ops.linear.dense_with_panel import DenseWithPanel

MatmulFor = Callable[[FilterProblem], FilterMicroKernel]


def overlapping_panel_bytes(matmul_for: MatmulFor, node: Node, usual: RowKernel) -> int:
    """The scratch of a layer's `usual` kernel, if that could lie over its input. Or else zero."""
    try:
        own = tiled(_micro_kernel(matmul_for, node))
    except Declined:
        return 0
    is_usual = (own.name, own.scratch_bytes(1)) == (usual.name, usual.scratch_bytes(1))
    return own.scratch_bytes(1) if is_usual and usual.sharing(1).team is None else 0


def over_input_kernel(matmul_for: MatmulFor, node: Node) -> RowKernel | None:
    operator = node.operator
    if not isinstance(operator, DenseWithPanel):
        return None
    micro = _micro_kernel(matmul_for, operator.dense)

    def in_groups(rows: int, cycles: float) -> Iterator[RowKernel]:
        """The first group's panel serves all, so the input is still read only once."""
        channels = micro.problem.channels
        for groups in group_counts(channels, channels * cycles / tiled(micro).cycles(rows)):
            with suppress(Declined):
                yield _over_input(_micro_kernel(matmul_for, operator.dense, groups), node, operator)

    return replace(_over_input(micro, node, operator), finer=in_groups)


def _over_input(micro: GemmMicroKernel, node: Node, operator: DenseWithPanel) -> RowKernel:
    def write(frame: RowFrame) -> None:
        b, problem = frame.builder, micro.problem
        bound = micro.for_call(TileCall(1, frame.alignment(node.inputs[0]), WORD_BYTES))
        # An input that turns out not to be aligned may need a panel of its own after all.
        bound.prepare(b, 0 if bound.widens_in_order else operator.panel_bytes)
        if bound.widens_in_order:
            start = frame.output.address((0, operator.panel_start // WORD_BYTES))
            elements = operator.panel_bytes // bound.panel_type.bytes
            bound.panel = b.view("panel", start, [elements], bound.panel_type)

        results = b.view("results", frame.output.data, [problem.channels], problem.output_type)
        zero, rows = const(0), frame.tap_table(0)
        site = TileSite(b, results.data, rows, zero, zero, zero, problem.input_channels)
        bound.write_tile(bound.flat_tile(1), site)

    return RowKernel(micro.name, write, tiled(micro).cycles)


def _micro_kernel(matmul_for: MatmulFor, node: Node, groups: int = 1) -> GemmMicroKernel:
    problem = pose_filter(node)
    if problem is None or node.inputs[0].shape[:3] != (1, 1, 1):
        raise Declined("it is no dense layer")
    is_lone = problem.taps == problem.groups == 1 and node.output.count == problem.channels
    require(is_lone and not problem.columns.is_padded, "it is no dense layer")

    posed = replace(problem, groups=groups, shares_inputs=groups > 1)
    micro = matmul_for(posed).for_call(TileCall(1, WORD_BYTES, WORD_BYTES))
    if not (isinstance(micro, GemmMicroKernel) and micro.widens_in_order):
        raise Declined("its kernel does not widen its input in order")
    return micro
