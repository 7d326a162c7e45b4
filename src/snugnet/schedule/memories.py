"""The pools that a build may use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from snugnet.boards import Board
from snugnet.memory import ConstantPool, Pool, WorkspacePool
from snugnet.schedule.workspace import WORKSPACE
from snugnet.support.errors import InputError
from snugnet.support.text import nearest, quoted, suggestion
from snugnet.targets.names import TARGET_NAMES

CONSTANTS = ConstantPool("constants")
STATE = WorkspacePool("state", owner="caller")

_SPARE_SHARE = 0.25

_Pool = TypeVar("_Pool", bound=Pool)


@dataclass(frozen=True)
class Memories:
    workspace: Sequence[WorkspacePool] = (WORKSPACE,)
    constants: Sequence[ConstantPool] = (CONSTANTS,)
    board: Board | None = None

    @staticmethod
    def of(board: Board | None, ram: int | None, target: str) -> "Memories":
        if board is None:
            return Memories([WorkspacePool(WORKSPACE.name, size_bytes=ram)])

        for described in board.pools:
            _refuse_misspelt_targets(board, described)

        workspace = _seen_by(target, board.workspace)
        constants = _seen_by(target, board.constants)
        if not workspace or (board.constants and not constants):
            kind = "constants" if workspace else "workspace"
            raise InputError(
                f"no {kind} pool of the board lists {target} among its targets. Add it."
            )

        memories = Memories(workspace, constants or [CONSTANTS], board)
        if not memories.with_dma:
            raise InputError(
                f"DMA reaches no workspace pool of the board that {target} can use, so there is no "
                "place for the inputs and outputs. Remove dma = false from one."
            )

        own = [pool.name for pool in (memories.state, None if constants else CONSTANTS) if pool]
        for pool in (*workspace, *constants):
            if pool.name.lower() in own:
                raise InputError(
                    f"snugnet adds a pool {quoted(pool.name)} here. Rename the board's."
                )
        return memories

    def with_room_for_constants(self) -> "Memories":
        return replace(self, constants=[replace(pool, size_bytes=None) for pool in self.constants])

    @property
    def with_dma(self) -> list[WorkspacePool]:
        """The pools for inputs and outputs."""
        unreached = self.board.without_dma if self.board else ()
        return [pool for pool in self.workspace if pool.name not in unreached]

    @property
    def stack_pool(self) -> WorkspacePool | None:
        """The pool that must leave room for the stack."""
        return _limited(self.workspace, self.board and self.board.stack)

    @property
    def code_pool(self) -> ConstantPool | None:
        """The pool that must leave room for the code."""
        return _limited(self.constants, self.board and self.board.code)

    @property
    def state(self) -> WorkspacePool | None:
        """A caller's pools may be lent to others between runs, so state then has one of its own."""
        pools: list[Pool] = [*self.workspace, *self.constants]
        return STATE if any(pool.owner == "caller" for pool in pools) else None

    @property
    def spare_bytes(self) -> int:
        """The RAM that a model may take unasked, if that saves real time. Only a board tells."""
        size = self.workspace[0].size_bytes if self.board else None
        return int((size or 0) * _SPARE_SHARE)

    @property
    def limit(self) -> float:
        """The bytes of all workspace pools together."""
        return sum(self.capacities)

    @property
    def capacities(self) -> list[float]:
        return [float("inf") if p.size_bytes is None else p.size_bytes for p in self.workspace]


ONE_OF_EACH = Memories()


def smaller_by(pool: _Pool, reserved: int) -> _Pool:
    if pool.size_bytes is None or not reserved:
        return pool
    return replace(pool, size_bytes=max(pool.size_bytes - reserved, 0))


def _limited(pools: Sequence[_Pool], name: object) -> _Pool | None:
    return next((p for p in pools if p.name == name and p.size_bytes is not None), None)


def _seen_by(target: str, pools: Sequence[_Pool]) -> list[_Pool]:
    """The pools that a target can reach, each with that target's burst size."""
    return [replace(p, burst_bytes=p.burst_for(target)) for p in pools if p.serves(target)]


def _refuse_misspelt_targets(board: Board, pool: Pool) -> None:
    """A name that is like none of ours is taken for another processor of the chip."""
    bursts = pool.burst_bytes if isinstance(pool.burst_bytes, Mapping) else {}
    for name in (*pool.targets, *bursts):
        if nearest(name, TARGET_NAMES, cutoff=0.8) not in (None, name):
            raise board.error_at(
                name,
                f"the board's pool {quoted(pool.name)} names {quoted(name)}, which is no target. "
                f"{suggestion(name, TARGET_NAMES)}",
            )
