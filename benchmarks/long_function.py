"""Time each stage of the IR on one function of 10,000 statements."""

import time

import numpy as np

from snugnet import ir

STATEMENTS, RUNS = 10_000, 3


def long_function() -> ir.Function:
    b, n = ir.Builder(), ir.var("n")
    with b.function("long"):
        x, y = b.input("x", "float32", [n, 100]), b.output("y", "float32", [n, 100])
        with b.serial("i", n) as i:
            for step in range(STATEMENTS):
                b.store(y, (i, step % 100), y[i, step % 100] + x[i, step * 7 % 100] * 0.5)
    return b.result


def main() -> None:
    function, (x, y) = long_function(), np.zeros((2, 1, 100), "float32")
    stages = {
        "Builder": long_function,
        "str": lambda: str(function),
        "verify": lambda: ir.verify(function),
        "check_bounds": lambda: ir.check_bounds(function),
        "simplify": lambda: ir.simplify(function),
        "interpret": lambda: ir.interpret(function, x, y),
        "build, without the C compiler": lambda: ir.build(function),
    }
    for name, stage in stages.items():
        seconds = []
        for _ in range(RUNS):
            start = time.perf_counter()
            stage()
            seconds.append(time.perf_counter() - start)
        print(f"{name:<30} {min(seconds):.2f} s")


if __name__ == "__main__":
    main()
