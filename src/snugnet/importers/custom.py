"""Run a user's definition of an operator, and turn its failures into messages."""

from collections.abc import Callable

from snugnet.errors import InputError, UnsupportedError
from snugnet.graph.graph import Node, Origin
from snugnet.importers.refusals import NotSupportedError
from snugnet.ops.custom.check import check_custom
from snugnet.ops.custom.definition import CustomOperator
from snugnet.ops.custom.operator import custom_nodes
from snugnet.plugins import describe_failure


def custom_operator_nodes(define: Callable[[], CustomOperator], origin: Origin) -> list[Node]:
    try:
        nodes = custom_nodes(define(), origin)
        check_custom(nodes[0])
    except UnsupportedError as error:
        raise NotSupportedError(str(error)) from None
    except (Exception, SystemExit) as error:
        raise InputError(f"{origin}: {describe_failure(error)}") from error
    return nodes
