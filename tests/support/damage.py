"""Damages small files at random. Each must then work, or be refused with one of snugnet's errors.

Run as a module, it goes on for as long as asked, and keeps each file that breaks that rule.
"""

import argparse
import functools
import logging
import random
import resource
import signal
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

import snugnet
from snugnet.boards import read_board
from snugnet.memory import plan_trace
from support import long_tail, needs
from support.random_models import random_model

STORED = needs.ROOT / "tests/compatibility/stored"
KINDS = ("tflite", "onnx", "csv", "toml")
ORIGINALS = 150
MOST_SECONDS, MOST_BYTES = 20, 4 << 30

WORDS = (
    b"-1",
    b"0",
    b"1e400",
    b"nan",
    b"9" * 30,
    b"0.5",
    b'""',
    b"[]",
    b"{}",
    b"true",
    b"\n",
    b",",
)


@functools.cache
def original(kind, number):
    if kind == "csv":
        return (STORED / ("trace.csv", "plan.csv")[number % 2]).read_bytes()
    if kind == "toml":
        return (STORED / "board.toml").read_bytes()

    if kind == "onnx":
        from support.random_chains import Chain, model_of  # It needs onnxruntime.

        chain = Chain(number, is_quantized=number % 4 == 0)
        return model_of(chain.nodes, chain.constants, chain.feeds, [chain.name]).SerializeToString()

    if number % 3 == 0:
        return random_model(number, operators=3).content()
    tables = (long_tail.MICRO, long_tail.LITERT)
    cases = [(case, dtype) for table in tables for dtype in table for case in table[dtype]]
    case, dtype = random.Random(number).choice(cases)
    return long_tail.model_of([case], dtype).content()


def damage_model(content, rng):
    """Small bytes are mostly sizes, indices and codes, where a change gets past the parser."""
    small = [at for at, byte in enumerate(content) if 0 < byte < 24 or byte == 255]
    at = rng.choice(small) if rng.random() < 0.7 else rng.randrange(len(content))
    near = content[at] + rng.choice([-2, -1, 1, 2])
    content[at] = rng.choice([near, near, 0, 1, 127, 255, rng.randrange(256)]) % 256


def damage_text(content, rng):
    at = rng.randrange(len(content))
    elsewhere = content[rng.randrange(len(content)) :][: rng.randrange(12)]
    content[at : at + rng.randrange(4)] = rng.choice([*WORDS, elsewhere, rng.randbytes(1), b""])


def damaged(kind, seed):
    rng = random.Random(seed)
    content = bytearray(original(kind, seed // 10 % ORIGINALS))
    for _ in range(rng.choice([1, 1, 1, 2, 3])):
        (damage_text if kind in ("csv", "toml") else damage_model)(content, rng)
    return bytes(content[: rng.randrange(len(content))] if rng.random() < 0.02 else content)


def outcome(kind, content, folder):
    path = Path(folder, f"file.{kind}")
    path.write_bytes(content)
    try:
        if kind == "csv":
            plan_trace(path, Path(folder, "plan.csv"), read_board(STORED / "board.toml").workspace)
        elif kind == "toml":
            read_board(path)
        else:
            snugnet.compile(path)
    except (snugnet.InputError, snugnet.DoesNotFitError):
        return "refused"
    return "accepted"


class TooSlow(BaseException):
    """No handler in the compiler may swallow it."""


def give_up(*_):
    raise TooSlow


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", default=KINDS)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, default=Path("build/fuzz"))
    arguments = parser.parse_args()

    logging.disable()
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_BYTES, MOST_BYTES))
    signal.signal(signal.SIGVTALRM, give_up)
    counts, places = Counter(), set()
    seed, end = arguments.first_seed, time.monotonic() + arguments.seconds

    with tempfile.TemporaryDirectory() as folder:
        while time.monotonic() < end:
            for kind in arguments.kinds:
                content = damaged(kind, seed)
                signal.setitimer(signal.ITIMER_VIRTUAL, MOST_SECONDS)
                try:
                    counts[kind, outcome(kind, content, folder)] += 1
                except (Exception, TooSlow) as error:
                    counts[kind, "FAILED"] += 1
                    report(error, content, arguments.keep / f"{seed}.{kind}", places)
            seed += 1

    for (kind, result), count in sorted(counts.items()):
        print(f"{kind}: {count:,} {result}")
    raise SystemExit(bool(places))


def report(error, content, path, places):
    """Only the first failure at each line of the compiler."""
    frames = [f for f in traceback.extract_tb(error.__traceback__) if "src/snugnet" in f.filename]
    place = f"{frames[-1].filename.partition('src/snugnet/')[2]}:{frames[-1].lineno}"
    if place not in places:
        places.add(place)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        print(f"{path}: {place}: {error!r:.200}", flush=True)


if __name__ == "__main__":
    main()
