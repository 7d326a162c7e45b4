"""Random ways to compile and build a model: a target, a schedule, pools and a toolchain."""

import random
from dataclasses import dataclass, fields, replace

from fuzz.toolchains import PLAIN, Toolchain, draw_toolchain
from snugnet.boards import Board
from snugnet.memory import ConstantPool, WorkspacePool
from snugnet.options import GOALS
from snugnet.packages.kinds import KINDS
from snugnet.targets.host.cpu import CPUS

TARGETS = {
    "generic": 26,
    "host": 18,
    "cortex-m0plus": 13,
    "cortex-m3": 8,
    "cortex-m4": 18,
    "cortex-m7": 3,
    "cortex-m33": 3,
    "cortex-m55": 13,
    "rv32imc": 13,
    "esp32": 10,
    "esp32-s3": 16,
    "opencl": 1,
    "cuda": 1,
}
"""How often each is drawn."""


@dataclass(frozen=True)
class Setup:
    target: str = "generic"
    cpu: str | None = None
    """What the host target is tuned for, if not this machine."""
    toolchain: Toolchain = PLAIN
    optimize: str | None = None
    ram: int | None = None
    """Where the model does not fit, the size that the refusal names is used."""
    flash_saved: float = 0
    """The share of its flash that the build must give up, as far as it can."""
    flash_is_dear: bool = False
    """Kernels give up any speed for flash, which few layers of a small graph would."""
    board: Board | None = None
    keep_inputs: bool = False
    stream_input: bool = False
    integer_io: bool = False
    """Left out with a hop, and where the model has no conversion at its ends."""
    hop: int | None = None
    """The nearest that suits the model is used, and none if its window cannot slide."""
    rewrites: int | None = None
    """A seed for turning the graph and recomputing parts of it, whether or not that saves RAM."""
    threads: int = 1
    step_cycles: int | None = None
    """The length of a step, if the runs are made again in steps, with some abandoned."""
    saves: bool = False
    """Write the reports too."""
    package: str | None = None
    """Save as this kind of package, whose example must then compile."""

    @property
    def programs(self):
        """Those that must be installed."""
        return {"opencl": ["oclgrind"], "cuda": ["g++"]}.get(self.target, self.toolchain.programs)

    def __str__(self):
        changes = _changes(self)
        if self.board:
            changes["board"] = _changes(self.board) | {
                kind: list(map(_changes, getattr(self.board, kind)))
                for kind in ("workspace", "constants")
            }
        return str(changes)

    def simpler(self):
        """Each setup with one change less."""
        for name in _changes(self):
            related = {"cpu": None, "threads": 1, "toolchain": PLAIN} if name == "target" else {}
            yield replace(self, **{name: getattr(Setup, name)}, **related)


def _changes(record):
    """The fields of a dataclass that do not have their defaults."""
    values = {field: getattr(record, field.name) for field in fields(record)}
    return {field.name: value for field, value in values.items() if value != field.default}


def draw_setup(seed, input_count, only_target=None):
    rng = random.Random(f"setup {seed}")
    (target,) = rng.choices(list(TARGETS), list(TARGETS.values()))
    target = only_target or target
    if target in ("opencl", "cuda"):
        return Setup(target, saves=rng.random() < 0.1, integer_io=rng.random() < 0.5)

    cpu = rng.choice([None, None, rng.choice(CPUS).name]) if target == "host" else None
    toolchain = draw_toolchain(rng, target, cpu)
    memory = rng.choice(["any", "limited", "board", "board"])
    inputs = rng.choice(["overwritten", "overwritten", "kept", "streamed", "streamed"])
    return Setup(
        target,
        cpu,
        toolchain,
        optimize=rng.choice([None, *GOALS]),
        ram=draw_size(rng) if memory == "limited" else None,
        board=with_demands(draw_board(rng), seed) if memory == "board" else None,
        keep_inputs=inputs == "kept",
        stream_input=inputs == "streamed" and input_count == 1,
        threads=rng.choice([1, 2, 3]) if target == "host" else rng.choice([1, 1, 2]),
        saves=rng.random() < 0.1,
        integer_io=rng.random() < 0.5,
        package=draw_package(random.Random(f"package {seed}"), target),
        flash_saved=rng.choice([0] * 12 + [0.1, 0.3, 1]),
        flash_is_dear=random.Random(f"flash {seed}").random() < 0.25,
        step_cycles=draw_step_cycles(random.Random(f"steps {seed}")),
        rewrites=random.Random(seed).getrandbits(32) if rng.random() < 0.6 else None,
    )


def with_hop(setup, seed, chance):
    rng = random.Random(f"hop {seed}")
    if rng.random() >= chance:
        return setup
    hop = rng.choice([1, 1, 1, 2, 2, 3, 4, 6, rng.randint(1, 40)])
    return replace(setup, hop=hop, stream_input=False)


def draw_package(rng, target):
    kinds = [name for name, kind in KINDS.items() if target in kind.targets]
    return rng.choice(kinds) if kinds and rng.random() < 0.1 else None


def draw_step_cycles(rng):
    return int(2 ** rng.uniform(6, 14)) if rng.random() < 0.4 else None


def draw_size(rng):
    return int(2 ** rng.uniform(6, 14))


def with_demands(board, seed):
    """The last workspace pool has no limit, so inputs and outputs always have a place."""
    rng, limited = random.Random(f"chip {seed}"), [pool.name for pool in board.workspace[:-1]]
    roomy = [pool.name for pool in board.workspace[:-1] if pool.size_bytes >= 8192]
    return replace(
        board,
        stack=rng.choice([None, *roomy]),
        cache_line=rng.choice([1, 1, 32]),
        without_dma=tuple(name for name in limited if rng.random() < 0.5),
        flash_cache=draw_size(rng),
        flash_cycles_per_byte=rng.choice([0, 0, 7]),
    )


def draw_board(rng):
    """The last pool of each kind is slow and has no limit."""

    def pools(kind, name, count):
        for number in range(count):
            yield kind(
                f"{name}{number}",
                size_bytes=draw_size(rng) if number < count - 1 else None,
                alignment=rng.choice([1, 1, 1, 4, 16, 64]),
                owner=rng.choice(["generated", "generated", "caller"]),
                read_latency_cycles=number * rng.choice([0, 5, 20]),
            )

    workspace = tuple(pools(WorkspacePool, "ram", rng.choice([1, 2, 2, 3])))
    return Board(None, workspace, tuple(pools(ConstantPool, "rom", rng.choice([0, 1, 2]))))
