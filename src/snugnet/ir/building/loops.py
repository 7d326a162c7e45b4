"""Loops and threads."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager

from snugnet.ir.arithmetic.simplifier import is_same
from snugnet.ir.building.frames import FrameStack, FunctionFrame, LoopFrame, only_with
from snugnet.ir.expr import Const, Expr, Operand, Var, as_condition, as_integer, known_value
from snugnet.ir.span import caller
from snugnet.ir.stmt import Annotations, Barrier, For, LaunchThread, LoopKind, Scope, While
from snugnet.ir.threads import checked_thread
from snugnet.ir.types import INT32, IRError, expect

Loop = AbstractContextManager[Expr]


class LoopBuilder(FrameStack):
    @only_with
    def serial(
        self,
        name: str,
        stop: Operand,
        *,
        start: Operand = 0,
        annotations: Annotations | None = None,
    ) -> Loop:
        """A loop from `start` up to `stop`. If it is known to run once, only its body is built."""
        return self._loop("serial", name, start, stop, annotations)

    @only_with
    def unrolled(
        self,
        name: str,
        stop: Operand,
        *,
        start: Operand = 0,
        annotations: Annotations | None = None,
    ) -> Loop:
        """A serial loop that the C compiler is told to unroll."""
        return self._loop("unrolled", name, start, stop, annotations)

    @only_with
    def parallel(
        self,
        name: str,
        stop: Operand,
        *,
        start: Operand = 0,
        annotations: Annotations | None = None,
    ) -> Loop:
        """Independent iterations, which OpenMP shares among threads.

        The annotation "threads" says how many.
        """
        return self._loop("parallel", name, start, stop, annotations)

    @only_with
    def vectorized(
        self,
        name: str,
        stop: Operand,
        *,
        start: Operand = 0,
        annotations: Annotations | None = None,
    ) -> Loop:
        """Independent iterations, which become the lanes of vectors."""
        return self._loop("vectorized", name, start, stop, annotations)

    @only_with
    def thread_binding(
        self,
        name: str,
        stop: Operand,
        thread: str,
        *,
        start: Operand = 0,
        annotations: Annotations | None = None,
    ) -> Loop:
        """Independent iterations, spread over a GPU index such as "threadIdx.x"."""
        return self._loop("thread_binding", name, start, stop, annotations, checked_thread(thread))

    @only_with
    @contextmanager
    def grid(self, /, *unnamed: Operand, **extents: Operand) -> Iterator[tuple[Expr, ...]]:
        """Nested serial loops from zero, the first outermost."""
        loops = [*((f"i{depth}", extent) for depth, extent in enumerate(unnamed)), *extents.items()]
        with ExitStack() as stack:
            yield tuple(stack.enter_context(self.serial(*loop)) for loop in loops)

    @only_with
    def while_(self, condition: Expr) -> AbstractContextManager[None]:
        """Test before each iteration."""
        test = as_condition(condition)
        if isinstance(test, Const):
            raise IRError("the condition of a while loop cannot be a literal")
        return self._nested(lambda body, span: While(test, body, span=span))

    def thread(self, thread: str) -> Var:
        """Declare a thread variable, which `launch_thread` can then launch more than once."""
        frame = self._directly_in(FunctionFrame, "threads are declared directly in a function")
        var = Var(INT32, checked_thread(thread))
        frame.threads[var] = thread
        return var

    @only_with
    @contextmanager
    def launch_thread(self, thread: str | Var, extent: Operand) -> Iterator[Expr]:
        """Run the body once for each index below `extent`, conceptually all at once."""
        function, count = self._function, as_integer(extent, "a thread's extent")
        if isinstance(thread, str):
            var, tag = Var(count.type, thread), checked_thread(thread)
        elif isinstance(thread, Var) and thread in function.threads:
            var, tag = thread, function.threads[thread]
        else:
            raise IRError(f"{thread} is not a thread of this function; declare it with `thread`")
        if count.type != var.type:
            raise IRError(f"the extent of {tag} must be {var.type}, not {count.type}")

        # Each virtual thread is its own, but a launch has one extent for each hardware index.
        earlier = function.thread_extents.setdefault(var if tag[0] == "v" else tag, count)
        if earlier is not count and not is_same(earlier, count):
            raise IRError(f"{tag} was launched with the extent {earlier}, and now with {count}")
        with self._nested(lambda body, span: LaunchThread(var, tag, count, body, span=span)):
            yield var

    def barrier(self) -> None:
        """Each thread of the block waits for the others, and then sees what they have written."""
        self._emit(Barrier(span=caller()))

    @contextmanager
    def _loop(
        self,
        kind: LoopKind,
        name: str,
        start: Operand,
        stop: Operand,
        annotations: Annotations | None,
        thread: str | None = None,
    ) -> Iterator[Expr]:
        stop = as_integer(stop, "a loop's bound", start.type if isinstance(start, Expr) else None)
        start = as_integer(start, "a loop's bound", stop.type)
        if start.type != stop.type:
            raise IRError(f"a loop cannot run from {start.type} to {stop.type}")

        notes = expect.mapping("annotations", annotations)
        var, first, last = Var(stop.type, name), known_value(start), known_value(stop)
        runs_once = first is not None and last == first + 1 and kind == "serial" and not notes
        position = start if runs_once else var
        with self._opened(LoopFrame(position=position, start=start, stop=stop)) as frame:
            yield position

        body = tuple(frame.body)
        if runs_once:
            self._emit(Scope(body, span=frame.span))
        else:
            self._emit(For(var, start, stop, body, kind, thread, notes, span=frame.span))
