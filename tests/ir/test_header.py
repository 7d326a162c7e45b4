"""The header that `save` writes, as a program in C or C++ uses it."""

import pytest

from ir.harness import function
from ir.programs import PROGRAMS
from snugnet import ir
from support import needs
from support.builds import WARNINGS, check

MAIN = """\
#include <stdlib.h>
#include "reverse.h"
#include "reverse.h"

int main(void)
{
    float values[] = {1, 2, 3};
    const char *failure = NULL;
    void *workspace = malloc((size_t)reverse_workspace_bytes(3));
    const int count = reverse_run(values, 3, (uint8_t *)workspace, &failure);
    free(workspace);
    return !(count == 3 && values[0] == 3 && values[2] == 1 && !failure);
}
"""


@pytest.mark.parametrize("language", ["c", "c++"])
def test_a_program_calls_the_function_through_it(language, tmp_path):
    with function("reverse") as b:
        x = b.output("class", "float32", [n := ir.var("failure")])
        with b.assert_(n > 0, "there are no values"):
            copy = b.scratch("copy", "float32", [n])
            for source, destination, flips in ((x, copy, False), (copy, x, True)):
                with b.serial("i", n) as i:
                    b.store(destination, i, source[n - 1 - i if flips else i])
        b.give(n)

    source, header = ir.build(b.result).save(tmp_path)
    assert "float32[failure]" in header.read_text()
    (tmp_path / "main.c").write_text(MAIN)
    check(["cc", "-c", source], tmp_path)
    compiler = needs.program("g++" if language == "c++" else "cc")
    check([compiler, "-Wall", "-Werror", "reverse.o", "-x", language, "main.c"], tmp_path)
    check(["./a.out"], tmp_path)


def test_it_agrees_with_the_definition(tmp_path):
    with function("rows") as b:
        rows = b.input("rows", b.parameter("first", "const float32*").type, [2])
        b.give(b.view("row", rows[1], [1])[0].cast("float16"))

    for code in (b.result, *(write()[0] for write in PROGRAMS.values())):
        source, header, *_ = ir.build(code).save(tmp_path)
        with (tmp_path / "all.c").open("a") as both:
            both.write(f'#include "{header.name}"\n#include "{source.name}"\n')
    check(["cc", *WARNINGS, "-std=c11", "-fsyntax-only", "all.c"], tmp_path)
