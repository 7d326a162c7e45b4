"""Check that a graph is what the builder would have made."""

from snugnet.graph.control import Control
from snugnet.graph.graph import Graph, Node
from snugnet.graph.shapes import MisfitError
from snugnet.graph.structure import Join, View, WithoutKernel
from snugnet.graph.tensor import describe_type
from snugnet.support.errors import InternalError


def verify(graph: Graph) -> None:
    written = {*graph.inputs, *(state.current for state in graph.state)}
    for node in graph.nodes:
        try:
            if any(tensor.data is None and tensor not in written for tensor in node.inputs):
                raise MisfitError("it reads a tensor that nothing has written")
            _check_output(node)
        except MisfitError as error:
            raise InternalError(f"{node.operator.name} of {node.origin}: {error}") from None
        written.update((node.output, *node.carried))
        for subgraph in node.operator.subgraphs if isinstance(node.operator, Control) else ():
            verify(subgraph)


def _check_output(node: Node) -> None:
    operator, output, given = node.operator, node.output, sum(t.bytes for t in node.inputs)
    if isinstance(operator, View):
        fits = operator.offset + output.bytes <= given
    elif isinstance(operator, Join):
        fits = output.bytes == given
    else:
        fits = isinstance(operator, WithoutKernel) or (
            operator.output_shape(node.inputs) == output.shape
            and (operator.converts or operator.output_dtype(node.inputs) == output.dtype)
        )
    if not fits:
        raise MisfitError(f"its inputs do not give {describe_type(output.dtype, output.shape)}")
