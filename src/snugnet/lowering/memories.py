"""The pools that a build may use."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from typing import TypeVar

from snugnet.boards import Board
from snugnet.errors import InputError
from snugnet.memory import ConstantPool, Pool, WorkspacePool
from snugnet.schedule.storage import WORKSPACE
from snugnet.targets.names import TARGET_NAMES
from snugnet.text import quoted

CONSTANTS = ConstantPool("constants")
STATE = WorkspacePool("state", owner="caller")

_Pool = TypeVar("_Pool", bound=Pool)


@dataclass(frozen=True)
class Memories:
    workspace: Sequence[WorkspacePool] = (WORKSPACE,)
    constants: Sequence[ConstantPool] = (CONSTANTS,)
    is_from_board: bool = False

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

        memories = Memories(workspace, constants or [CONSTANTS], is_from_board=True)
        own = [pool.name for pool in (memories.state, None if constants else CONSTANTS) if pool]
        for pool in (*workspace, *constants):
            if pool.name.lower() in own:
                raise InputError(
                    f"snugnet adds a pool {quoted(pool.name)} here. Rename the board's."
                )
        return memories

    @property
    def state(self) -> WorkspacePool | None:
        """A caller's pools may be lent to others between runs, so state then has one of its own."""
        pools: list[Pool] = [*self.workspace, *self.constants]
        return STATE if any(pool.owner == "caller" for pool in pools) else None

    @property
    def limit(self) -> float:
        """Of all workspace pools together."""
        return sum(self.capacities)

    @property
    def capacities(self) -> list[float]:
        return [float("inf") if p.size_bytes is None else p.size_bytes for p in self.workspace]


def _seen_by(target: str, pools: Sequence[_Pool]) -> list[_Pool]:
    """Those that it can reach, with its own bursts."""
    return [replace(p, burst_bytes=p.burst_for(target)) for p in pools if p.serves(target)]


def _refuse_misspelt_targets(board: Board, pool: Pool) -> None:
    """A name that is like none of ours is taken for another processor of the chip."""
    bursts = pool.burst_bytes if isinstance(pool.burst_bytes, Mapping) else {}
    for name in (*pool.targets, *bursts):
        nearest = get_close_matches(name, TARGET_NAMES, n=1, cutoff=0.8)
        if nearest and nearest[0] != name:
            raise board.error_at(
                name,
                f"the board's pool {quoted(pool.name)} names {quoted(name)}, which is no target. "
                f"Did you mean {nearest[0]}?",
            )
