"""Run a user's definition of an operator, and turn its failures into messages."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from snugnet.graph.builder import GraphBuilder
from snugnet.graph.tensor import Quantization, Shape, Tensor
from snugnet.importers.refusals import NotSupportedError
from snugnet.ops.custom.check import check_custom
from snugnet.ops.custom.definition import (
    CustomOperator,
    check_one_body,
    shape_by_rule,
    type_by_rule,
)
from snugnet.ops.custom.joint_rows import JointRows
from snugnet.ops.custom.operator import Custom, accesses_of, operator_for
from snugnet.support.errors import InputError, UnsupportedError
from snugnet.support.plugins import describe_failure


@dataclass(frozen=True)
class Declared:
    """What a model says of an output. The definition's rules give the rest."""

    assumed: Tensor
    """The output as those rules see it."""
    is_typed: bool = False
    extents: Shape | None = None
    """A free one is -1."""
    coding: Callable[[np.dtype[Any]], Quantization | None] = lambda dtype: None
    """The scale for a type that the rule gives in place of the assumed one."""


@dataclass(frozen=True)
class Use:
    """One place where a model has a custom operator."""

    kind: type[CustomOperator]
    inputs: Sequence[Tensor]
    declared: Sequence[Declared]
    decode: Callable[[bytes], Mapping[str, Any]]
    options: bytes = b""

    def operators(self, g: GraphBuilder) -> list[Custom]:
        """One for each output, or one for all. Their declarations hold."""
        try:
            operators = self._operators(g)
            for operator in operators:
                check_custom(operator, g.origin)
        except (UnsupportedError, NotSupportedError) as error:
            raise NotSupportedError(str(error)) from None
        except (Exception, SystemExit) as error:
            raise InputError(f"{g.origin}: {describe_failure(error)}") from error
        return operators

    def add_to(self, g: GraphBuilder) -> list[Tensor]:
        return [result for each in self.operators(g) for result in each.add_to(g, self.inputs)]

    def _operators(self, g: GraphBuilder) -> list[Custom]:
        check_one_body(self.kind)
        assumed = self._definitions([each.assumed for each in self.declared])
        outputs = [_settled(g, *pair) for pair in zip(assumed, self.declared, strict=True)]
        if any(tensor.dtype.name == "float16" for tensor in (*self.inputs, *outputs)):
            raise UnsupportedError("a custom operator cannot read float16, or write it")

        first, *others = definitions = self._definitions(outputs)
        if others and first.writes_rows():
            return [JointRows(first, accesses_of(first))]
        return list(map(operator_for, definitions))

    def _definitions(self, outputs: Sequence[Tensor]) -> list[CustomOperator]:
        definitions = [self.kind(self.inputs, each, self.options, self.decode) for each in outputs]
        for number, definition in enumerate(definitions):
            definition.outputs, definition.output_number = tuple(outputs), number
        return definitions


def like_input(source: Tensor, dtype: np.dtype[Any] | None) -> Tensor:
    """What an output is assumed to be if the model gives it no shape."""
    return replace(source, dtype=source.dtype if dtype is None else dtype, data=None)


def _settled(g: GraphBuilder, definition: CustomOperator, declared: Declared) -> Tensor:
    assumed, extents = declared.assumed, declared.extents
    which = f" for output {definition.output_number}" * (len(definition.outputs) > 1)
    shape, dtype = shape_by_rule(definition), type_by_rule(definition)
    if extents is not None and not _fits(shape, extents):
        raise InputError(f"its shape rule gives {[*shape]}{which}, but the model has {[*extents]}")
    if declared.is_typed and dtype != assumed.dtype:
        raise InputError(f"its type rule gives {dtype}{which}, but the model has {assumed.dtype}")

    g.check_result(shape, dtype)
    coding = assumed.quantization if dtype == assumed.dtype else declared.coding(dtype)
    return Tensor(g.name, shape, dtype, coding)


def _fits(shape: Shape, extents: Shape) -> bool:
    pairs = zip(shape, extents, strict=False)
    return len(shape) == len(extents) and all(wanted in (own, -1) for own, wanted in pairs)
