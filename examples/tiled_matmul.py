"""A tiled matrix product in shared memory, for any sizes, in the interpreter and on a GPU.

    python examples/tiled_matmul.py [opencl | cuda | host] [FOLDER]

With a folder, it also saves the kernel, its host code and their header there.
"""

import sys

import numpy as np

from snugnet import ir


def tiled_matmul(tile: int = 16) -> ir.Function:
    """A block computes one tile of `c = a @ b`, and each of its threads one element."""
    b, m, n, k = ir.Builder(), ir.var("m"), ir.var("n"), ir.var("k")

    def tiles(extent: ir.Expr) -> ir.Expr:
        return (extent + tile - 1) // tile

    def or_zero(matrix: ir.Buffer, row: ir.Expr, column: ir.Expr) -> ir.Expr:
        is_inside = (row < matrix.shape[0]) & (column < matrix.shape[1])
        return ir.select(is_inside, matrix[row, column], 0.0)

    with b.function("matmul"):
        left, right = b.input("a", "float32", [m, k]), b.input("b", "float32", [k, n])
        product = b.output("c", "float32", [m, n])

        with (
            b.thread_binding("down", tiles(m), "blockIdx.y") as down,
            b.thread_binding("across", tiles(n), "blockIdx.x") as across,
        ):
            left_tile = b.scratch("a_tile", "float32", [tile, tile], scope="shared")
            right_tile = b.scratch("b_tile", "float32", [tile, tile], scope="shared")

            with (
                b.thread_binding("y", tile, "threadIdx.y") as y,
                b.thread_binding("x", tile, "threadIdx.x") as x,
            ):
                row, column = b.bind("row", down * tile + y), b.bind("column", across * tile + x)
                total = b.variable("total", 0.0)

                # A thread beyond the edge still loads, and meets the others at each barrier.
                with b.serial("step", tiles(k)) as step:
                    b.store(left_tile, (y, x), or_zero(left, row, step * tile + x))
                    b.store(right_tile, (y, x), or_zero(right, step * tile + y, column))
                    b.barrier()
                    with b.unrolled("i", tile) as i:
                        b.assign(total, total.value + left_tile[y, i] * right_tile[i, x])
                    b.barrier()

                with b.when((row < m) & (column < n)):
                    b.store(product, (row, column), total.value)
    return b.result


def main(target: str = "opencl", folder: str | None = None) -> None:
    matmul = tiled_matmul()
    ir.check_bounds(matmul)
    built = ir.build(matmul, target=target)
    if folder is not None:
        print("saved", *(path.name for path in built.save(folder)))

    rng = np.random.default_rng(0)
    for name, run, (m, k, n) in (
        ("interpreter", lambda *arrays: ir.interpret(matmul, *arrays), (3, 17, 2)),
        (target, built, (70, 45, 33)),
    ):
        a, b = rng.random((m, k), np.float32), rng.random((k, n), np.float32)
        c = np.empty((m, n), np.float32)
        run(a, b, c)
        np.testing.assert_allclose(c, a @ b, rtol=1e-5)
        print(f"{name}: matches NumPy at {m}x{k}x{n}")


if __name__ == "__main__":
    main(*sys.argv[1:])
