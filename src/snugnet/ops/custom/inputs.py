"""From the whole-tensor indices that a custom body uses to the rows of a window."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from snugnet.graph.operator import Site
from snugnet.graph.tensor import Tensor
from snugnet.graph.window import Window
from snugnet.ir import Buffer, Expr, IRError, simplify
from snugnet.ir.buffer import Index
from snugnet.ir.expr import Operand, Var, as_integer
from snugnet.ir.types import INT32

Demand = Callable[[Expr, str], None]
"""Is told each condition that the declarations rest on, with what to say if it may not hold."""


@dataclass(frozen=True)
class SiteInput:
    site: Site
    operand: int
    tensor: Tensor
    window: Window | None
    demand: Demand = lambda condition, fault: None

    def __getitem__(self, index: Index) -> Expr:
        positions = tuple(index) if isinstance(index, Sequence) else (index,)
        rank, leading = len(self.tensor.shape), len(self.tensor.row_grid)
        if len(positions) != rank:
            raise IRError(f"input {self.operand} has {rank} axes, not {len(positions)}")
        if self.window is None:
            return self.whole()[positions or (0,)]
        return self.row(*positions[:leading])[positions[leading:] or (0,)]

    def whole(self) -> Buffer:
        if self.window is not None:
            raise IRError(f"input {self.operand} has a window, so it is never whole")
        return self.site.whole(self.operand)

    def row(self, *position: Operand) -> Buffer:
        leading = len(self.tensor.row_grid)
        if len(position) != leading:
            raise IRError(
                f"{leading} axes number the rows of input {self.operand}, not {len(position)}"
            )

        if self.window is None:
            start = self.whole().address([*position, *[0] * len(self.tensor.row_shape)])
            return self.site.builder.view("source", start, self.tensor.row_shape)
        numbers = [as_integer(value, "a row's position").cast(INT32) for value in position]
        return self.site.row(self.operand, self._tap(self.window, numbers) if numbers else 0)

    def _tap(self, window: Window, position: Sequence[Expr]) -> Expr:
        *items, row = position
        *own_items, own_row = self.site.index[: len(position)]
        for item, own in zip(items, own_items, strict=True):
            self.demand(item.equals(own), f"it reads input {self.operand} in another item, {item}")

        distance = simplify(row - (own_row * window.stride - window.before))
        is_tap = (distance >= 0) & (distance < window.span) & (distance % window.dilation == 0)
        self.demand(
            is_tap, f"it reads row {row} of input {self.operand}, which may be outside {window}"
        )
        return simplify(distance / window.dilation)


class IndexToken(Var):
    """Stands for a position that an elementwise body may pass on, but not compute with."""


@dataclass(frozen=True)
class OwnElement:
    """An input of an elementwise operator, which offers only the element at one index."""

    operand: int
    index: tuple[Expr, ...]
    value: Callable[[], Expr]

    def __getitem__(self, index: Index) -> Expr:
        positions = index if isinstance(index, Sequence) else (index,)
        if list(map(id, positions)) != list(map(id, self.index)):
            raise self._refusal()
        return self.value()

    def whole(self) -> Buffer:
        raise self._refusal()

    def row(self, *position: Operand) -> Buffer:
        raise self._refusal()

    def _refusal(self) -> IRError:
        return IRError(
            f"it is declared elementwise, so it may read only inputs[{self.operand}][index]"
        )
