"""Serial loops whose trips can compute their values in step, such as dot products and copies."""

from dataclasses import dataclass

from snugnet.ir.expr import Binary, Expr, Load, Var
from snugnet.ir.stmt import Bind, For, Store
from snugnet.ir.visit import variables


@dataclass(frozen=True)
class FlatLoop:
    """Each trip only names values, folds terms into scalars, and stores at its own position.

    The trips are independent if each store has memory of its own, which `reads` do not point to.
    """

    stores: list[Store]
    reads: list[Var]


def as_flat(loop: For) -> FlatLoop | None:
    stores: list[Store] = []
    values: list[Expr] = []
    for step in loop.body:
        if isinstance(step, Bind):
            values.append(step.value)
        elif isinstance(step, Store) and (fold := fold_of(step)) is not None:
            stores.append(step)
            values.append(fold.right)
        elif isinstance(step, Store) and len(step.indices) == 1 and step.indices[0] is loop.var:
            stores.append(step)
            values.append(step.value)
        else:
            return None
    named = {step.var for step in loop.body if isinstance(step, Bind)}
    has_fixed_places = named.isdisjoint(store.buffer.data for store in stores)
    return FlatLoop(stores, variables(*values)) if has_fixed_places else None


def fold_of(store: Store) -> Binary | None:
    """The value of `total = total + term`, or of the same with another operator."""
    match store.value:
        case Binary(left=Load(buffer=total, indices=()), short_circuits=False) as fold:
            return fold if total is store.buffer else None
    return None
