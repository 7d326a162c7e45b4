"""IF and WHILE. The variables that their subgraphs assign become further results."""

from collections.abc import Sequence
from dataclasses import replace

from snugnet.graph.graph import Origin
from snugnet.graph.subgraphs import Arm, Carried, branch, loop
from snugnet.graph.tensor import Tensor
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.records import FileOperator
from snugnet.importers.tflite.scope import Handler, Scope, Value, check_fits
from snugnet.importers.tflite.tensor_lists import list_updates
from snugnet.importers.tflite.values import Values, Variable
from snugnet.text import quoted


def _if(scope: Scope, operator: FileOperator, origin: Origin) -> None:
    condition = _condition(list(map(scope.value, operator.inputs[:1])))
    arguments = list(map(scope.value, operator.inputs[1:]))
    numbers = [operator.options.get(f"{side}SubgraphIndex", 0) for side in ("Then", "Else")]

    if condition.data is None:
        arms = [scope.call(number, arguments, Values(scope.values), origin) for number in numbers]
        branch_between(scope, condition, arms, operator.outputs, origin)
        return

    taken = scope.call(numbers[not condition.data.any()], arguments, scope.values, origin)
    scope.nodes += taken.nodes
    for index, value in zip(operator.outputs, _results(taken, operator.outputs), strict=True):
        scope.bind(index, value, origin)


def branch_between(
    scope: Scope, condition: Tensor, arms: Sequence[Scope], indices: Sequence[int], origin: Origin
) -> None:
    """The arms' outputs, if there are `indices` for them, go to those tensors of the scope."""
    choices: dict[Tensor, list[Tensor]] = {}
    given = [_results(arm, indices) if indices else [] for arm in arms]
    for index, first, second in zip(indices, *given, strict=True):
        if isinstance(first, Tensor) and isinstance(second, Tensor):
            scope.settle(index, first.shape)
            choices[scope.tensor(index)] = [first, second]
        else:
            scope.bind(index, _same_variable(first, second), origin)

    for variable, like in {**arms[0].values.assigned, **arms[1].values.assigned}.items():
        merged = replace(like, name=variable.name, data=None)
        choices[merged] = [arm.values.read(variable, like) for arm in arms]
        scope.values.assigned[variable] = merged

    for output, results in choices.items():
        for result in results:
            check_fits(result, output)
    then, otherwise = (
        Arm(arm.nodes, [results[side] for results in choices.values()])
        for side, arm in enumerate(arms)
    )
    scope.nodes += branch(condition, then, otherwise, list(choices), origin)


def _while(scope: Scope, operator: FileOperator, origin: Origin) -> None:
    """The condition runs once before the loop, and again at the end of each trip."""
    test, step = (operator.options.get(f"{part}SubgraphIndex", 0) for part in ("Cond", "Body"))
    initials = list(map(scope.value, operator.inputs))
    if len(initials) != len(operator.outputs):
        raise MalformedError("its inputs and outputs differ in number")

    before = scope.call(test, initials, scope.values, origin)
    scope.nodes += before.nodes

    # What the body hands on untouched is not carried, so that weights stay constants.
    untouched = _untouched(scope, step)
    currents = [
        value if isinstance(value, Variable) or number in untouched else replace(value, data=None)
        for number, value in enumerate(initials)
    ]
    trip = Values(scope.values, repeats=True)
    body = scope.call(step, currents, trip, origin)
    followings = _results(body, operator.outputs)
    after = scope.call(test, followings, trip, origin)

    carried, updates = [], list_updates(body.source)
    for slot, index in enumerate(operator.outputs):
        initial, current, following = initials[slot], currents[slot], followings[slot]
        if isinstance(current, Variable) or isinstance(following, Variable):
            scope.bind(index, _same_variable(current, following), origin)
        elif current is initial:
            scope.bind(index, initial, origin)
        else:
            assert isinstance(initial, Tensor)
            scope.settle(index, initial.shape)
            final, position = scope.tensor(index), None
            check_fits(following, current)
            check_fits(following, final)
            if slot in updates:
                following, position = map(body.tensor, updates[slot].inputs[1:])
            carried.append(Carried(initial, current, following, final, position))

    scope.nodes += loop(
        [*body.nodes, *after.nodes],
        [*carried, *_carried_variables(trip, scope.values)],
        origin,
        first_condition=_condition(before.results()),
        next_condition=_condition(after.results()),
    )


def _untouched(scope: Scope, number: int) -> set[int]:
    """The positions at which a subgraph's output is its input."""
    subgraphs = scope.model.file.subgraphs
    if not 0 <= number < len(subgraphs):
        return set()
    pairs = zip(subgraphs[number].inputs, subgraphs[number].outputs, strict=False)
    return {position for position, (given, result) in enumerate(pairs) if given == result}


def _carried_variables(trip: Values, outer: Values) -> list[Carried]:
    carried = []
    for variable, like in {**trip.assigned, **trip.at_start}.items():
        initial = outer.read(variable, like)
        current = trip.at_start.get(variable) or replace(initial, data=None)
        following, final = trip.read(variable, like), replace(current)
        carried.append(Carried(initial, current, following, final))
        if variable in trip.assigned:
            outer.assigned[variable] = final
    return carried


def _results(inner: Scope, outputs: Sequence[int]) -> list[Value]:
    if len(inner.source.outputs) != len(outputs):
        raise MalformedError(f"subgraph {inner.number} does not give {len(outputs)} outputs")
    return inner.results()


def _condition(values: Sequence[Value]) -> Tensor:
    match values:
        case [Tensor(count=1) as condition] if condition.dtype == bool:
            return condition
    raise MalformedError("its condition is not one bool")


def _same_variable(one: Value, other: Value) -> Value:
    if one is not other:
        raise NotSupportedError(
            f"it chooses between {quoted(one.name)} and {quoted(other.name)} at run time; "
            "pass a variable's value instead of the variable"
        )
    return one


CONTROL_OPERATORS: dict[str, Handler] = {"IF": _if, "WHILE": _while}
