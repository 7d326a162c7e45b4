"""IF and WHILE. The variables that their subgraphs assign become further results."""

from collections.abc import Sequence
from dataclasses import replace

from snugnet.graph.graph import Origin
from snugnet.graph.subgraphs import Arm, Carried, branch, loop
from snugnet.graph.tensor import Tensor
from snugnet.importers.refusals import MalformedError, NotSupportedError
from snugnet.importers.tflite.list_updates import list_updates
from snugnet.importers.tflite.records import FileOperator
from snugnet.importers.tflite.requantizing import needs_requantizing
from snugnet.importers.tflite.scope import Handler, TfliteScope, Value, check_fits, shaped
from snugnet.importers.tflite.tensors import import_quantization
from snugnet.importers.tflite.values import UnshapedList, Values
from snugnet.support.text import quoted


def _if(scope: TfliteScope, operator: FileOperator, origin: Origin) -> None:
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
    scope: TfliteScope,
    condition: Tensor,
    arms: Sequence[TfliteScope],
    indices: Sequence[int],
    origin: Origin,
) -> None:
    """The arms' outputs, if there are `indices` for them, go to those tensors of the scope."""
    choices: dict[Tensor, list[Tensor]] = {}
    given = [_results(arm, indices) if indices else [] for arm in arms]
    for index, first, second in zip(indices, *given, strict=True):
        if isinstance(first, Tensor) and isinstance(second, Tensor):
            scope.settle_as(index, first)
            choices[scope.tensor(index)] = [first, second]
        else:
            scope.bind(index, _same_variable(first, second), origin)

    for variable, like in {**arms[0].values.assigned, **arms[1].values.assigned}.items():
        merged = replace(like, name=variable.name, data=None)
        choices[merged] = [arm.values.read(variable, like) for arm in arms]
        scope.values.assigned[variable] = merged

    for output, results in choices.items():
        for side, arm in enumerate(arms):
            check_fits(results[side], output)
            results[side] = arm.requantized(results[side], output, origin)
    then, otherwise = (
        Arm(arm.nodes, [results[side] for results in choices.values()])
        for side, arm in enumerate(arms)
    )
    branch(scope.builder(origin), condition, then, otherwise, list(choices))


def _while(scope: TfliteScope, operator: FileOperator, origin: Origin) -> None:
    """The condition runs once before the loop, and again at the end of each trip."""
    test, step = (operator.options.get(f"{part}SubgraphIndex", 0) for part in ("Cond", "Body"))
    initials = list(map(scope.value, operator.inputs))
    if len(initials) != len(operator.outputs):
        raise MalformedError("its inputs and outputs differ in number")

    before = scope.call(test, initials, scope.values, origin)
    scope.nodes += before.nodes

    # What the body hands on untouched is not carried, so that weights stay constants.
    currents, stored = list(initials), scope.callee(step)
    slots = zip(initials, stored.inputs, stored.outputs, strict=False)
    for slot, (value, given, result) in enumerate(slots):
        if isinstance(value, Tensor) and given != result:
            # A carried value is quantized as the body reads it.
            coding = value.quantization and import_quantization(stored.tensors[given])
            currents[slot] = replace(value, quantization=coding or value.quantization, data=None)
        elif isinstance(value, UnshapedList) and given != result:
            currents[slot] = replace(value, initial=value)
    trip = Values(scope.values, repeats=True)
    body = scope.call(step, currents, trip, origin)
    followings = _results(body, operator.outputs)
    after = scope.call(test, followings, trip, origin)

    carried, ends, updates = [], {}, list_updates(body.source)
    for slot, index in enumerate(operator.outputs):
        initial, current, following = (shaped(v[slot]) for v in (initials, currents, followings))
        if not (isinstance(current, Tensor) and isinstance(following, Tensor)):
            _same_variable(current, following)
            scope.bind(index, initial, origin)
        elif current is initial:
            scope.bind(index, initial, origin)
        else:
            assert isinstance(initial, Tensor)
            scope.settle_as(index, initial)
            final, position = scope.tensor(index), None
            check_fits(following, current)
            check_fits(following, final)
            if slot in updates:
                following, position = map(body.tensor, updates[slot])

            start, end = scope.requantized(initial, current, origin), final
            if needs_requantizing(current, final):
                end = replace(final, quantization=current.quantization)
                ends[index] = end
            following = body.requantized(following, current, origin)
            carried.append(Carried(start, current, following, end, position))

    loop(
        scope.builder(origin),
        [*body.nodes, *after.nodes],
        [*carried, *_carried_variables(trip, scope.values)],
        first_condition=_condition(before.results()),
        next_condition=_condition(after.results()),
    )
    for index, end in ends.items():
        scope.bind(index, end, origin)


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


def _results(inner: TfliteScope, outputs: Sequence[int]) -> list[Value]:
    if len(inner.source.outputs) != len(outputs):
        raise MalformedError(f"subgraph {inner.number} does not give {len(outputs)} outputs")
    return inner.results()


def _condition(values: Sequence[Value]) -> Tensor:
    match values:
        case [Tensor(count=1) as condition] if condition.dtype == bool:
            return condition
    raise MalformedError("its condition is not one bool")


def _same_variable(one: Value, other: Value) -> Value:
    if one is not other and UnshapedList in (type(one), type(other)):
        raise NotSupportedError("it gives a list without items; make the TensorArray before it")
    if one is not other:
        raise NotSupportedError(
            f"it chooses between {quoted(one.name)} and {quoted(other.name)} at run time; "
            "pass a variable's value instead of the variable"
        )
    return one


CONTROL_OPERATORS: dict[str, Handler] = {"IF": _if, "WHILE": _while}
