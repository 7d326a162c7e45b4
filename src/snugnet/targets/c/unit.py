"""Print functions, and all that they call, as one C file. Equal functions are printed once."""

from collections.abc import Collection, Mapping, Sequence

from snugnet.ir.expr import Var
from snugnet.ir.function import Function, Native
from snugnet.ir.types import INT32, DType, Pointer
from snugnet.targets.c.identifiers import Namespace, comment_text
from snugnet.targets.c.spelling import TypeNames, scalar_name
from snugnet.targets.c.statements import INDENT, BodyPrinter, indented
from snugnet.targets.c.threads import ThreadIndex

_NAME = "\0"
"""Stands for a function's name while it is compared with those already printed."""
_LINE_LENGTH = 100


class UnitPrinter:
    def __init__(
        self,
        prefix: str,
        global_vars: Sequence[Var],
        natives: Mapping[str, tuple[Native, ...]],
        *,
        public_names: Collection[str] = (),
        threads: Mapping[str, ThreadIndex] | None = None,
        reports_messages: bool = False,
    ) -> None:
        """Nothing else gets the `public_names`. Without `threads`, thread bindings are plain loops.

        A public function that can fail returns 1 if it does, unless the unit `reports_messages`.
        """
        self.prefix = prefix
        self.threads = threads or {}
        self.types = TypeNames(prefix)
        self.definitions: list[str] = []
        self.headers: dict[str, list[str]] = {}
        """Each header that the code needs, with the guards under which it does, if any."""

        self.sources: dict[str, str] = {}
        """The files of users' own C that the code calls, by name."""

        self._reports_messages = reports_messages
        self._natives = natives
        self._namespace = Namespace()
        for name in public_names:
            self._namespace.reserve(f"{prefix}_{name}")
        self._public_names = public_names
        self._globals = {var: self._namespace.claim(f"{prefix}_{var.name}") for var in global_vars}
        self._names: dict[Function, str] = {}
        self._names_by_text: dict[str, str] = {}

    def global_name(self, var: Var) -> str:
        return self._globals[var]

    def include(self, header: str, guard: str | None = None) -> None:
        guards = self.headers.setdefault(header, [])
        if guard is not None and guard not in guards:
            guards.append(guard)

    def function_name(self, function: Function) -> str:
        """The name to call a function by. The first call prints its definition."""
        if function.header is not None:
            self.include(function.header)
        if function.linkage == "external":
            if function.source is not None and function not in self._names:
                self._declare_external(function, function.source)
            return function.name

        if function not in self._names:
            text = self._definition(function)
            key = text + function.name if function.linkage == "public" else text
            if key not in self._names_by_text:
                name = f"{self.prefix}_{function.name}"
                if function.linkage != "public" or function.name not in self._public_names:
                    name = self._namespace.claim(name)
                self._names_by_text[key] = name
                summary = f"/* {comment_text(function.summary)} */\n" if function.summary else ""
                self.definitions.append(summary + text.replace(_NAME, name))
            self._names[function] = self._names_by_text[key]
        return self._names[function]

    def _declare_external(self, function: Function, source: str) -> None:
        self._names[function] = function.name
        if source.strip() and source not in self.sources.values():
            self.sources[f"{self.prefix}-custom-{len(self.sources)}.c"] = source

        types = [self.types.plain(parameter.type) for parameter in function.parameters]
        result = "void" if function.result is None else self.types.plain(function.result)
        prototype = f"{result} {function.name}({', '.join(types) or 'void'});"
        if prototype not in self.definitions:
            self.definitions.append(prototype)

    def _definition(self, function: Function) -> str:
        gives_status = function.linkage == "public" and not self._reports_messages
        printer = BodyPrinter(
            self, self._globals, self._namespace, function, gives_status=gives_status
        )
        parameters = printer.parameters()
        portable = indented(printer.lines())
        natives = function.natives or self._natives.get(function.name, ())
        for native in natives:
            if native.header is not None:
                self.include(native.header, native.guard)

        macro = self.prefix.upper()
        storage = {"public": "", "inline": f"{macro}_INLINE ", "private": f"{macro}_KERNEL "}
        head = self._signature(function, storage[function.linkage], parameters)
        if not any(native.assembly for native in natives):
            choices = [(native.guard, indented(self._lines(native))) for native in natives]
            return "\n".join([head, "{", *_first_that_holds(choices, portable), "}"])

        unused = [f"{parameter} {macro}_UNUSED" for parameter in parameters]
        naked = self._signature(function, f"{macro}_ASSEMBLY ", unused)
        routines = [(native.guard, [naked, "{", *_assembly(native), "}"]) for native in natives]
        return "\n".join(_first_that_holds(routines, [head, "{", *portable, "}"]))

    def _lines(self, native: Native) -> list[str]:
        """A native names the file's own types with a `$` for the prefix."""
        return [line.replace("$", f"{self.prefix}_") for line in native.lines]

    def _signature(self, function: Function, storage: str, parameters: list[str]) -> str:
        result = function.result
        if result is None:
            head = f"void {_NAME}"
        elif function.linkage == "public" and isinstance(result, Pointer):
            assert isinstance(result.element, DType)
            head = f"{'const ' * result.readonly}{scalar_name(result.element)} *{_NAME}"
        elif function.linkage == "public" and result == INT32:
            head = f"int {_NAME}"  # Some compilers' int32_t is a long.
        else:
            head = self.types.declaration(result, _NAME)

        line = f"{storage}{head}({', '.join(parameters) or 'void'})"
        if len(line) + len(self.prefix) + len(function.name) <= _LINE_LENGTH:
            return line
        return f"{storage}{head}(\n" + ",\n".join(indented(parameters)) + ")"


def _first_that_holds(choices: list[tuple[str, list[str]]], fallback: list[str]) -> list[str]:
    if not choices:
        return fallback
    lines = []
    for number, (guard, choice) in enumerate(choices):
        lines += [f"#{'elif' if number else 'if'} {guard}", *choice]
    return [*lines, "#else", *fallback, "#endif"]


def _assembly(native: Native) -> list[str]:
    quoted = [f'"{line if line.endswith(":") else INDENT + line}\\n"' for line in native.lines]
    return indented(["__asm__(", *indented(quoted), ");"])
