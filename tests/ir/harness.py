"""Run IR functions every way that there is: interpreted, printed and rebuilt, and as C."""

import tempfile
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

import snugnet.ir
from snugnet.codegen.c.standalone import print_function
from snugnet.ir import Builder, interpret, verify
from snugnet.ir.running.arguments import ArrayPointer, bind_arrays
from snugnet.support.programs import host_compiler
from support.builds import SANITIZERS, WARNINGS, check


@contextmanager
def function(name="f"):
    b = Builder()
    with b.function(name):
        yield b


def rebuilt(code):
    """Run the Python that a function or module prints as."""
    names = {name: getattr(snugnet.ir, name) for name in snugnet.ir.__all__} | {"np": np}
    exec(str(code), names)
    return names.get("module") or names["b"].result


def copies(arguments):
    return [x.copy() if isinstance(x, np.ndarray) else x for x in arguments]


def arrays(arguments):
    return [x for x in arguments if isinstance(x, np.ndarray)]


def interpreted(function, arguments):
    """The arrays after a run on copies of them."""
    arguments = copies(arguments)
    interpret(function, *arguments)
    return arrays(arguments)


def sanitized(calls, flags=(), compiler=None):
    """The same for each `(function, arguments)`, from one program that sanitizers watch.

    Each array and workspace is a block of its own of the exact size, so that a stray byte shows.
    """
    with tempfile.TemporaryDirectory() as name:
        folder, includes, steps = Path(name), [], []
        for number, (function, arguments) in enumerate(calls):
            verify(function)
            code = print_function(replace(function, name=f"f{number}"))
            for file, text in code.files.items():
                (folder / file).write_text(text)
                includes += [f'#include "{file}"'] * file.endswith(".c")
            steps += ["{", *_call(function, code, copies(arguments)), "}"]

        given = [array for _, arguments in calls for array in arrays(arguments)]
        (folder / "in").write_bytes(b"".join(array.tobytes() for array in given))
        (folder / "main.c").write_text(_MAIN.format("\n".join(includes), "\n".join(steps)))
        options = [*WARNINGS, *SANITIZERS, "-fsanitize=float-cast-overflow", "-ffp-contract=off"]
        check([*(compiler or host_compiler()), *options, *flags, "main.c", "-lm"], folder)
        check(["./a.out"], folder)

        with (folder / "out").open("rb") as results:
            return [
                [np.fromfile(results, x.dtype, x.size).reshape(x.shape) for x in arrays(arguments)]
                for _, arguments in calls
            ]


_MAIN = """\
#include <stdio.h>
#include <stdlib.h>
{}

static void *load(FILE *in, size_t size)
{{
    void *array = malloc(size);
    if (fread(array, 1, size, in) != size) exit(3);
    return array;
}}

int main(void)
{{
    FILE *in = fopen("in", "rb"), *out = fopen("out", "wb");
{}
    return fclose(in) | fclose(out);
}}
"""


def _call(function, code, arguments):
    before, after, passed = [], [], {}
    for number, (var, value) in enumerate(
        zip(function.parameters, bind_arrays(function, arguments), strict=True)
    ):
        if isinstance(value, ArrayPointer):
            passed[var], size = f"a{number}", value.array.nbytes
            before.append(f"void *a{number} = load(in, {size});")
            after.append(f"fwrite(a{number}, 1, {size}, out); free(a{number});")
        else:
            passed[var] = repr(value)

    extra = []
    if code.workspace is not None:
        sizes = ", ".join(passed[var] for var in code.sizes)
        before.append(f"void *workspace = malloc({code.name}_workspace_bytes({sizes}));")
        after.append("free(workspace);")
        extra.append("workspace")
    if function.can_fail:
        before.append("const char *failure = 0;")
        after.append("if (failure) { fputs(failure, stderr); exit(4); }")
        extra.append("&failure")
    return [*before, f"{code.name}_run({', '.join([*passed.values(), *extra])});", *after]


def assert_same_arrays(actual, expected, context=""):
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(got, wanted, err_msg=str(context), strict=True)
