"""Run generated code on this machine, as a shared library built by the system's C compiler."""

import ctypes

import numpy as np

from snugnet.codegen.program import CpuCode
from snugnet.runners.measurements import Cost, Profile
from snugnet.runners.own_pools import self_contained
from snugnet.runners.profiling import TOTAL_BYTES, best_of_many, for_a_while, with_timed_layers
from snugnet.runners.runner import Arrays, CpuRunner
from snugnet.runners.toolchain import host_library

_NANOSECONDS = """\
typedef uint64_t ticks;

#ifdef _WIN32
#include <windows.h>

static ticks now(void)
{
    LARGE_INTEGER count, rate;
    QueryPerformanceCounter(&count);
    QueryPerformanceFrequency(&rate);
    return (ticks)(count.QuadPart * 1e9 / rate.QuadPart);
}
#else
#include <time.h>

static ticks now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * UINT64_C(1000000000) + time.tv_nsec;
}
#endif
"""


class HostRunner(CpuRunner):
    def __init__(self, code: CpuCode) -> None:
        super().__init__(code)
        self.library = host_library(self_contained(code).files, code.target.platform.flags)
        self.reset()

    def call(self, function: str) -> int:
        symbol = getattr(self.library, f"{self.code.name}_{function}")
        symbol.restype = ctypes.c_size_t
        return int(symbol())

    def read(self, address: int, size: int) -> bytes:
        return ctypes.string_at(address, size)

    def write(self, address: int, content: bytes) -> None:
        ctypes.memmove(address, content, len(content))

    @classmethod
    def profile(cls, plain: CpuCode, hooked: CpuCode, inputs: Arrays) -> Profile:
        """Each figure is the best of many runs."""
        parts = cls(with_timed_layers(hooked, _NANOSECONDS))
        totals, size = parts.call("layer_totals"), TOTAL_BYTES * hooked.program.hooked_layers
        samples = []
        for _ in for_a_while():
            # From the same state, every run takes the same branches and trips.
            parts.reset()
            parts.write(totals, bytes(size))
            parts.run(inputs)
            samples.append(np.frombuffer(parts.read(totals, size), np.uint64))

        nanoseconds, calls = np.min(samples, axis=0).reshape(-1, 2).T.tolist()
        layers = [Cost(microseconds=best / 1000) for best in nanoseconds]
        whole = Cost(microseconds=cls(plain)._time(inputs))
        return Profile(whole, layers, "timed on this machine", calls)

    def _time(self, inputs: Arrays) -> float:
        """Pushing rows is part of a run, but filling a whole input is not."""
        if self.code.program.pushed is not None:
            return best_of_many(lambda: self.run(inputs))
        return best_of_many(lambda: self.call("run"), lambda: self.fill_inputs(inputs))
