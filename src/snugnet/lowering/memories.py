"""The pools that a build may use."""

from collections.abc import Sequence
from dataclasses import dataclass

from snugnet.boards import Board
from snugnet.errors import InputError
from snugnet.memory import ConstantPool, Pool, WorkspacePool
from snugnet.schedule.storage import WORKSPACE
from snugnet.text import quoted

CONSTANTS = ConstantPool("constants")
STATE = WorkspacePool("state", owner="caller")


@dataclass(frozen=True)
class Memories:
    workspace: Sequence[WorkspacePool] = (WORKSPACE,)
    constants: Sequence[ConstantPool] = (CONSTANTS,)
    is_from_board: bool = False

    @staticmethod
    def of(board: Board | None, ram: int | None, target: str) -> "Memories":
        if board is None:
            return Memories([WorkspacePool(WORKSPACE.name, size_bytes=ram)])

        workspace = [pool for pool in board.workspace if pool.serves(target)]
        constants = [pool for pool in board.constants if pool.serves(target)]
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
