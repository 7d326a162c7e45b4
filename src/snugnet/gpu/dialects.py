"""What OpenCL C and CUDA spell differently, and what their devices can be relied on for."""

from collections.abc import Mapping
from dataclasses import dataclass

from snugnet.codegen.c.threads import CUDA_THREADS, OPENCL_THREADS, ThreadIndex
from snugnet.ir.function import Native
from snugnet.ir.mathlib import ARITIES


@dataclass(frozen=True)
class Dialect:
    """The fields from `vector` to `convert` are format strings."""

    name: str
    threads: Mapping[str, ThreadIndex]
    kernel: str
    """Takes the threads of a block."""
    block_shape: str
    """Takes those on each axis. An OpenCL driver may otherwise compile for only 256 threads."""
    has_all_threads: bool
    """Whether a block always gets the threads that its launch asks for."""
    stages_products: bool
    """Whether a device may have few threads and need its operands staged, as a CPU does."""
    warp: int
    """The threads that can exchange values through `from_lane`."""
    function: str
    pointers: Mapping[str, str]
    """The address space of a pointer, by its scope."""
    shared: str
    shared_bytes: int
    """What a block may declare on any device."""
    most_blocks: tuple[int, int, int]
    barrier: str
    vector: str
    load: str
    store: str
    unaligned_load: str
    unaligned_store: str
    broadcast: str
    convert: str
    rounded_product: str | None
    """A product of floats that never fuses with a sum, which could change a quantized result."""
    keywords: frozenset[str]
    natives: Mapping[str, tuple[Native, ...]]
    prelude: str


def _natives(guard: str, **bodies: str) -> dict[str, tuple[Native, ...]]:
    return {name: (Native(guard, tuple(body.split("\n"))),) for name, body in bodies.items()}


OPENCL_SCALARS = {
    "int8": "char",
    "int16": "short",
    "int32": "int",
    "int64": "long",
    "uint8": "uchar",
    "uint16": "ushort",
    "uint32": "uint",
    "uint64": "ulong",
}
_OPENCL_NUMBERS = [*OPENCL_SCALARS.values(), "bool", "half", "float", "double", "quad"]
_OPENCL_WORDS = """
    barrier complex constant generic global imaginary kernel local pipe read_only read_write
    uniform write_only get_group_id get_local_id get_local_size get_num_groups
"""
# A model's name and a kernel's may together be a built-in function's, which a driver may rename.
_OPENCL_FAMILIES = ("atom", "atomic", "half", "native")
_OPENCL_MEMBERS = (*ARITIES, "add", "sub", "and", "or", "min", "max", "divide", "rsqrt")
_OPENCL_PRELUDE = "\n".join(
    [
        "#pragma OPENCL FP_CONTRACT OFF",
        "",
        *(f"typedef {own} {name}_t;" for name, own in OPENCL_SCALARS.items()),
        "",
        "#define INT32_MIN INT_MIN",
        "#define INT64_MIN LONG_MIN",
        "#define INT64_C(number) number##L",
        "#define UINT64_C(number) number##UL",
    ]
)


def _opencl_dot(word: str) -> str:
    return f"dot_4x8packed_ss_int(as_uint({word}), as_uint(right))"


OPENCL = Dialect(
    name="opencl",
    threads=OPENCL_THREADS,
    kernel="__kernel ",
    block_shape="__attribute__((reqd_work_group_size({}, {}, {}))) ",
    has_all_threads=False,
    stages_products=True,
    warp=1,
    function="static inline ",
    pointers={"global": "__global ", "shared": "__local "},
    shared="__local __attribute__((aligned(16))) ",
    shared_bytes=32 * 1024,
    most_blocks=(2**31 - 1,) * 3,
    barrier="barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);",
    vector="{short}{lanes}",
    load="vload{lanes}(0, {address})",
    store="vstore{lanes}({value}, 0, {address});",
    unaligned_load="vload{lanes}(0, {address})",
    unaligned_store="vstore{lanes}({value}, 0, {address});",
    broadcast="({type})({value})",
    convert="convert_{type}({value})",
    rounded_product=None,
    keywords=frozenset(
        [
            *_OPENCL_WORDS.split(),
            *(f"{name}{lanes}" for name in _OPENCL_NUMBERS for lanes in ("", 2, 3, 4, 8, 16)),
            *ARITIES,
            *(f"{family}_{name}" for family in _OPENCL_FAMILIES for name in _OPENCL_MEMBERS),
        ]
    ),
    natives=_natives(
        "defined(__OPENCL_VERSION__)",
        multiply_add="#pragma OPENCL FP_CONTRACT ON\nreturn total + left * right;",
        widen_half="return vload_half(0, (const __private half *)&bits);",
        narrow_to_half=(
            "uint16_t bits;\n"  # A half itself may not be a variable.
            "vstore_half_rte(x, 0, (__private half *)&bits);\n"
            "return bits;"
        ),
    )
    | _natives(
        "defined(cl_khr_integer_dot_product) && "
        "defined(__opencl_c_integer_dot_product_input_4x8bit_packed)",
        dot_bytes_int32=f"return total + {_opencl_dot('left')};",
        dot_bytes_int32x8="return total + (int8)(\n"
        + ",\n".join(f"    {_opencl_dot(f'left.s{lane}')}" for lane in range(8))
        + ");",
    ),
    prelude=_OPENCL_PRELUDE,
)

_CUDA_PRELUDE = """\
#include <math.h>
#include <stdint.h>

/* CUDA's own vectors have no arithmetic. Their alignment lets one instruction load 16 bytes. */
template <typename T, int N>
struct alignas(sizeof(T) * N < 16 ? sizeof(T) * N : 16) Vector {
    T lanes[N];

    template <typename Other>
    static __device__ inline Vector of(Vector<Other, N> a)
    {
        Vector result;
        for (int i = 0; i < N; i++) result.lanes[i] = (T)a.lanes[i];
        return result;
    }

    static __device__ inline Vector filled(T a)
    {
        Vector result;
        for (int i = 0; i < N; i++) result.lanes[i] = a;
        return result;
    }

    static __device__ inline Vector loaded(const T *first)
    {
        Vector result;
        for (int i = 0; i < N; i++) result.lanes[i] = first[i];
        return result;
    }

    static __device__ inline void store(T *first, Vector a)
    {
        for (int i = 0; i < N; i++) first[i] = a.lanes[i];
    }

#define VECTOR_OPERATOR(symbol, assignment)                         \\
    __device__ inline Vector &operator assignment(Vector b)         \\
    {                                                               \\
        for (int i = 0; i < N; i++) lanes[i] assignment b.lanes[i]; \\
        return *this;                                               \\
    }                                                               \\
    __device__ inline Vector operator symbol(Vector b) const        \\
    {                                                               \\
        return Vector(*this) assignment b;                          \\
    }                                                               \\
    __device__ inline Vector operator symbol(T b) const { return *this symbol filled(b); }

    VECTOR_OPERATOR(+, +=)
    VECTOR_OPERATOR(-, -=)
    VECTOR_OPERATOR(*, *=)
    VECTOR_OPERATOR(/, /=)
    VECTOR_OPERATOR(%, %=)
    VECTOR_OPERATOR(&, &=)
    VECTOR_OPERATOR(|, |=)
    VECTOR_OPERATOR(^, ^=)
    VECTOR_OPERATOR(<<, <<=)
    VECTOR_OPERATOR(>>, >>=)
#undef VECTOR_OPERATOR
};"""

CUDA = Dialect(
    name="cuda",
    threads=CUDA_THREADS,
    kernel="static __global__ __launch_bounds__({threads}) ",
    block_shape="",
    has_all_threads=True,
    stages_products=False,
    warp=32,
    function="__device__ inline ",  # If static, nvcc warns when only a fallback calls it.
    pointers={},
    shared="__shared__ __align__(16) ",
    shared_bytes=48 * 1024,
    most_blocks=(2**31 - 1, 65535, 65535),
    barrier="__syncthreads();",
    vector="Vector<{scalar}, {lanes}>",
    load="*(const {type} *){address}",
    store="*({type} *){address} = {value};",
    unaligned_load="{type}::loaded({address})",
    unaligned_store="{type}::store({address}, {value});",
    broadcast="{type}::filled({value})",
    convert="{type}::of({value})",
    rounded_product="__fmul_rn",
    keywords=frozenset(["Vector", "blockDim", "blockIdx", "gridDim", "threadIdx", "warpSize"]),
    natives=_natives(
        "defined(__CUDACC__)",
        from_lane=(
            "const uint32_t team = (0xFFFFFFFFu >> (32 - lanes)) << (threadIdx.x & (32 - lanes));\n"
            "return __shfl_sync(team, value, lane, lanes);"
        ),
    )
    | _natives("__CUDA_ARCH__ >= 610", dot_bytes_int32="return __dp4a(left, right, total);")
    | _natives(
        "__CUDA_ARCH__ >= 900",
        await_earlier_kernels=(
            'asm volatile("griddepcontrol.wait;" ::: "memory");\n'
            'asm volatile("griddepcontrol.launch_dependents;");'
        ),
        prefetch='asm volatile("prefetch.L1 [%0];" :: "l"(address));',
    )
    | _natives(
        "defined(__CUDA_ARCH__)",
        multiply_add="return total + left * right;",
        widen_half='float x;\nasm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));\nreturn x;',
        narrow_to_half=(
            'uint16_t bits;\nasm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));\nreturn bits;'
        ),
    ),
    prelude=_CUDA_PRELUDE,
)

DIALECTS = {dialect.name: dialect for dialect in (OPENCL, CUDA)}
