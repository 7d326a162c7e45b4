"""Damages small files at random. Each must then work, or be refused with one of snugnet's errors.

Run as a module, it goes on for as long as asked, and keeps each file that breaks that rule.
"""

import argparse
import gc
import gzip
import hashlib
import itertools
import logging
import math
import multiprocessing
import random
import resource
import signal
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

import snugnet
from compiler.test_import import as_c_array, as_c_string, shortest
from fuzz import mutations, originals, soundness
from snugnet.boards import read_board
from snugnet.cli.npy import InputFiles
from snugnet.importers import import_model
from snugnet.memory import plan_trace
from snugnet.options import Options
from snugnet.pipeline import compile_graph
from snugnet.targets.registry import find_target

SHARES = {"tflite": 10, "onnx": 7, "cc": 1, "csv": 3, "csv.gz": 1, "toml": 4, "npz": 1}
"""The kinds of file by their suffix, and how many of each are made in a round."""
TARGETS = ["generic"] * 20 + ["host", "cortex-m0plus", "cortex-m4", "cortex-m55"]
MOST_SECONDS, MOST_BYTES = 20, 4 << 30
PLANNING_SECONDS = 0.01
BYTES_SHARE, STREAMED_SHARE, REPORTED_SHARE = 0.4, 0.3, 0.02
SANITIZED_SHARE, SANITIZED_SHARE_IN_DOUBT = 0.01, 0.1


def damaged(kind, seed, is_thorough=True):
    rng = random.Random(f"{kind} {seed}")

    def repeatedly(damage, content):
        for _ in range(rng.choice([1, 1, 2, 3])):
            content = damage(content, rng)
        return content

    if kind in ("tflite", "onnx", "cc"):
        groups = (originals.onnx_models if kind == "onnx" else originals.tflite_models)(is_thorough)
        content = rng.choice(rng.choice(groups))
        if kind == "cc":
            text = as_c_array(content) if rng.random() < 0.5 else as_c_string(content, shortest)
            return repeatedly(mutations.damage_text, text.encode())
        if rng.random() < BYTES_SHARE:
            return repeatedly(mutations.damage_bytes, content)
        return (mutations.damage_messages if kind == "onnx" else mutations.damage_tables)(
            content, rng
        )

    if kind == "npz":
        damage = rng.choice([mutations.damage_bytes, mutations.damage_text])
        return repeatedly(damage, rng.choice(originals.arrays()))

    name = "board.toml" if kind == "toml" else rng.choice(["trace.csv", "plan.csv"])
    content = repeatedly(mutations.damage_text, (originals.STORED / name).read_bytes())
    if kind == "csv.gz":
        content = gzip.compress(content, mtime=0)
        return mutations.damage_bytes(content, rng) if rng.random() < 0.5 else content
    return content


@dataclass
class Verdict:
    outcome: str = "accepted"
    structure: bytes | None = None
    doubts: dict = field(default_factory=dict)
    is_sanitized: bool = False


class Judge:
    """A graph that has been compiled once is not compiled again."""

    def __init__(self, folder, sanitizes=True):
        self.folder, self._sanitizes = Path(folder), sanitizes
        self.structures, self.doubts = set(), {}
        self._pools = read_board(originals.STORED / "board.toml").workspace
        (self.folder / originals.EXTERNAL_FILE).write_bytes(originals.EXTERNAL_DATA)

    def verdict(self, kind, content):
        """Any exception is a failure."""
        path = self.folder / f"file.{kind}"
        path.write_bytes(content)
        with warnings.catch_warnings(record=True) as warned:
            warnings.simplefilter("always")
            try:
                verdict = self._read(kind, path, random.Random(content))
            except (snugnet.InputError, snugnet.DoesNotFitError) as error:
                assert str(error).replace("\n", "").isprintable(), f"unprintable: {error}"
                verdict = Verdict("refused")
        assert not warned, f"{warned[0].filename}:{warned[0].lineno} warns: {warned[0].message}"
        self.remember(verdict)
        return verdict

    def remember(self, verdict):
        self.structures.add(verdict.structure)
        self.doubts = verdict.doubts | self.doubts

    def _read(self, kind, path, rng):
        if kind == "toml":
            read_board(path)
        elif kind == "npz":
            InputFiles.load([path])
        elif kind.startswith("csv"):
            plan_trace(path, self.folder / "plan.csv", self._pools, time_limit=PLANNING_SECONDS)
        else:
            return self._compile(import_model(path).require_graph(), rng)
        return Verdict()

    def _compile(self, graph, rng):
        structure = soundness.structure_of(graph)
        if structure in self.structures:
            return Verdict("accepted, as a graph already compiled")

        soundness.check_extents(graph)
        options = Options("balanced" if rng.random() < STREAMED_SHARE else "speed")
        compilation = compile_graph(graph, find_target(rng.choice(TARGETS)), "net", options)
        if rng.random() < REPORTED_SHARE:
            snugnet.Build(compilation).save(self.folder / "out")

        doubts = soundness.doubts(compilation)
        share = SANITIZED_SHARE_IN_DOUBT if doubts else SANITIZED_SHARE
        is_chosen = self._sanitizes and (rng.random() < share or doubts.keys() - self.doubts.keys())
        return Verdict(
            f"compiled, bounds {'not ' * bool(doubts)}proved",
            structure,
            doubts,
            bool(is_chosen) and soundness.run_sanitized(compilation, rng),
        )


class TooSlow(BaseException):
    """No handler in the compiler may swallow it."""


class Sweep:
    """Files are judged in a child process, since one may crash or hang a native library."""

    def __init__(self, arguments, judge):
        self._arguments, self._judge = arguments, judge
        self._round = [kind for kind in arguments.kinds for _ in range(SHARES[kind])]
        self._seed, self._end = arguments.first_seed, math.inf
        self._seen = set()
        self.counts, self.places = Counter(), set()

    def run(self):
        for kind in self._arguments.kinds:
            damaged(kind, 0)  # The children then share the originals.
        self._end = time.monotonic() + self._arguments.seconds

        gc.freeze()
        context = multiprocessing.get_context("fork")
        while not self._is_over():
            receiver, sender = context.Pipe(duplex=False)
            child = context.Process(target=self._work, args=[sender], daemon=True)
            child.start()
            sender.close()
            try:
                while not self._is_over():
                    self._note(*receiver.recv())
            except EOFError:
                child.join()
                cause = f"seed {self._seed} ends the process with {child.exitcode}"
                self._note(self._seed, cause, (cause, ""))
            child.kill()
            child.join()

    def _is_over(self):
        return len(self._seen) >= self._arguments.count or time.monotonic() > self._end

    def _file(self, seed):
        kind = self._round[seed % len(self._round)]
        return kind, damaged(kind, seed)

    def _work(self, sender):
        def give_up(*_):
            raise TooSlow

        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, hard))
        signal.signal(signal.SIGVTALRM, give_up)
        for seed in itertools.count(self._seed):
            signal.setitimer(signal.ITIMER_VIRTUAL, MOST_SECONDS)
            signal.setitimer(signal.ITIMER_PROF, 2 * MOST_SECONDS)
            kind, content = self._file(seed)
            digest, result = hashlib.sha256(content).digest(), None
            if digest not in self._seen:
                self._seen.add(digest)
                try:
                    result = self._judge.verdict(kind, content)
                except (Exception, TooSlow) as error:
                    result = _place_of(error), f"{error!r:.400}"
            sender.send((seed, digest, result))

    def _note(self, seed, digest, result):
        """A result is a verdict, the place and text of a failure, or None for a repeated file."""
        self._seed, kind = seed + 1, self._round[seed % len(self._round)]
        self._seen.add(digest)
        if result is not None and len(self._seen) % 5000 == 0:
            print(f"{len(self._seen):,} files", file=sys.stderr)

        if isinstance(result, Verdict):
            self._judge.remember(result)
            self.counts[kind, result.outcome] += 1
            self.counts[kind, "of all these also run under the sanitizers"] += result.is_sanitized
        elif result is not None:
            self.counts[kind, "FAILED"] += 1
            self._keep(seed, *result)

    def _keep(self, seed, place, text):
        """Only the first failure at each line of the compiler."""
        if place not in self.places:
            self.places.add(place)
            kind, content = self._file(seed)
            self._arguments.keep.mkdir(parents=True, exist_ok=True)
            (path := self._arguments.keep / f"{seed}.{kind}").write_bytes(content)
            print(f"{path}: {place}: {text}", flush=True)


def _place_of(error):
    frames = [f for f in traceback.extract_tb(error.__traceback__) if "src/snugnet" in f.filename]
    if not frames:
        return "".join(filter(str.isalpha, str(error)))[-60:]
    return f"{frames[-1].filename.partition('src/snugnet/')[2]}:{frames[-1].lineno}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=list(SHARES), help=", ".join(SHARES))
    parser.add_argument("--seconds", type=float, default=math.inf)
    parser.add_argument("--count", type=int, default=math.inf, help="of distinct files")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, default=Path("build/fuzz"))
    arguments = parser.parse_args()
    if arguments.seconds == arguments.count == math.inf:
        parser.error("give --seconds or --count")

    logging.disable()
    with tempfile.TemporaryDirectory() as folder:
        judge = Judge(folder)
        sweep = Sweep(arguments, judge)
        sweep.run()

    for kernel, doubt in sorted(judge.doubts.items()):
        print(f"not proved in {kernel}: {doubt:.200}")
    for (kind, outcome), count in sorted((+sweep.counts).items()):
        print(f"{kind}: {count:,} {outcome}")
    raise SystemExit(bool(sweep.places))


if __name__ == "__main__":
    main()
