"""Build a tiled matrix product with snugnet.ir, print it, and run it interpreted and as C."""

import numpy as np

from snugnet import ir

TILE_ROWS, TILE_COLUMNS = 4, 8


def matrix_product() -> ir.Function:
    """`c = a @ w`, for any sizes. Each tile is summed in a small array on the stack."""
    m, n, k = ir.var("m"), ir.var("n"), ir.var("k")
    b = ir.Builder()
    with b.function("matmul"):
        a = b.input("a", "float32", [m, k])
        w = b.input("w", "float32", [k, n])
        c = b.output("c", "float32", [m, n])

        with (
            b.assert_(k > 0, "the inner size must be above zero"),
            b.parallel("down", (m + TILE_ROWS - 1) // TILE_ROWS) as down,
            b.serial("across", (n + TILE_COLUMNS - 1) // TILE_COLUMNS) as across,
        ):
            top, left = b.bind("top", down * TILE_ROWS), b.bind("left", across * TILE_COLUMNS)
            rows = b.bind("rows", ir.minimum(m - top, TILE_ROWS))
            columns = b.bind("columns", ir.minimum(n - left, TILE_COLUMNS))
            sums = b.local("sums", "float32", [TILE_ROWS, TILE_COLUMNS])

            with (
                b.grid(r=k, i=rows) as (r, i),
                b.vectorized("j", columns) as j,
                b.block("product"),
            ):
                vi, vj, vr = b.remap("SSR", [i, j, r])
                with b.init():
                    b.store(sums, (vi, vj), 0.0)
                b.store(sums, (vi, vj), sums[vi, vj] + a[top + vi, vr] * w[vr, left + vj])

            with b.serial("i", rows) as i, b.vectorized("j", columns) as j:
                b.store(c, (top + i, left + j), sums[i, j])
    return b.result


def main() -> None:
    matmul = matrix_product()
    print(matmul, end="\n\n")
    ir.check_bounds(matmul)
    print("Every access is proven to stay in bounds.")

    rng = np.random.default_rng(0)
    a, w = rng.normal(size=(10, 7)).astype("float32"), rng.normal(size=(7, 19)).astype("float32")
    interpreted, compiled = np.empty((2, 10, 19), "float32")
    ir.interpret(matmul, a, w, interpreted)
    ir.build(matmul)(a, w, compiled)

    for name, result in (("interpreter", interpreted), ("C", compiled)):
        np.testing.assert_allclose(result, a @ w, atol=1e-5)
        print(f"{name}: matches NumPy, largest difference {np.abs(result - a @ w).max():.1e}")


if __name__ == "__main__":
    main()
