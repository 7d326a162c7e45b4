"""Build and run saved files as a user would, knowing only them and the report."""

import ctypes

import numpy as np

import snugnet
from support.builds import WARNINGS, check
from support.reference import assert_same, micro_outputs

CALLERS_ARENA = '[[workspace]]\nname = "arena"\nowner = "caller"\n'
GUARD_BYTES = 64


def saved(folder, model, board=None, name="net", **options):
    """`board` is the text of a board file. Returns the report."""
    if board is not None:
        options["board"] = folder / "board.toml"
        options["board"].write_text(board)
    build = snugnet.compile(model.save(folder / "model.tflite"), name=name, **options)
    build.save(folder)
    return build.report


def linked(folder, *flags):
    """Every C file of the folder as one library, with no symbol left open."""
    sources = sorted(path.name for path in folder.glob("*.c"))
    strict = ["-std=c99", "-pedantic", *WARNINGS, "-Wl,--no-undefined"]
    check(["cc", *strict, "-shared", "-fPIC", *sources, *flags, "-lm", "-o", "net.so"], folder)
    return ctypes.CDLL(str(folder / "net.so"))


class GuardedPool:
    """Of exactly the reported size and no more than its alignment, amid garbage."""

    def __init__(self, pool):
        size, alignment = pool["used_bytes"], pool["alignment"]
        self.bytes = np.random.default_rng(0).integers(0, 256, size + 4 * GUARD_BYTES, "uint8")
        start = GUARD_BYTES + (alignment - self.bytes.ctypes.data - GUARD_BYTES) % (2 * alignment)
        self.address = self.bytes.ctypes.data + start
        self._inside = slice(start, start + size)
        self._guards = np.delete(self.bytes, self._inside)

    def assert_guards_hold(self):
        np.testing.assert_array_equal(np.delete(self.bytes, self._inside), self._guards)


class Network:
    """One model in a library."""

    def __init__(self, library, report):
        self._library, self._report, self._pools, members = library, report, [], []
        for pool in report["pools"]:
            if pool["owner"] == "caller" and pool["kind"] == "constants":
                image = ctypes.c_uint8.in_dll(library, f"{report['name']}_{pool['name']}_image")
                members.append(ctypes.addressof(image))
            elif pool["owner"] == "caller":
                self._pools.append(GuardedPool(pool))
                members.append(self._pools[-1].address)
        self._arguments = [(ctypes.c_void_p * len(members))(*members)] if members else []
        self.reset()

    def reset(self):
        self._call("reset", None)

    def run(self, *inputs):
        for number, array in enumerate(inputs):
            ctypes.memmove(self._call(f"input_{number}"), array.tobytes(), array.nbytes)
        assert self._call("run", ctypes.c_int) == 0
        for pool in self._pools:
            pool.assert_guards_hold()

        outputs = []
        for number, tensor in enumerate(self._report["outputs"]):
            content = ctypes.string_at(self._call(f"output_{number}"), tensor["bytes"])
            outputs.append(np.frombuffer(content, tensor["dtype"]).reshape(tensor["shape"]))
        return outputs

    def assert_matches_micro(self, model):
        samples = model.samples(3)
        runs = [self.run(*sample) for sample in zip(*samples, strict=True)]
        outputs = [np.stack(output) for output in zip(*runs, strict=True)]
        assert_same(outputs, micro_outputs(model.content(), samples))

    def _call(self, name, result=ctypes.c_void_p):
        function = self._library[f"{self._report['name']}_{name}{'_in' * len(self._arguments)}"]
        function.restype = result
        return function(*self._arguments)


def assert_delivers(folder, model, board=None, **options):
    """Save, link, run and compare. Returns the report."""
    report = saved(folder, model, board, **options)
    Network(linked(folder), report).assert_matches_micro(model)
    return report
