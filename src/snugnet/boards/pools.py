"""A board of pools that a program gives as objects."""

from snugnet.boards.board import Board, pool_faults
from snugnet.memory import ConstantPool, Pool, WorkspacePool
from snugnet.support import limits
from snugnet.support.arguments import expect
from snugnet.support.errors import InputError
from snugnet.support.text import quoted


def board_of(given: object) -> Board:
    """The pools must keep the rules of a board file, since they too end up in C."""
    pools = expect.each("pools", given, Pool, "a WorkspacePool or a ConstantPool")
    limits.BOARD_POOLS.check(len(pools), "there are", "Merge some")
    for number, pool in enumerate(pools):
        if not isinstance(pool, WorkspacePool | ConstantPool):
            expect.refuse("each of pools", pool, "a WorkspacePool or a ConstantPool")
        if isinstance(pool, ConstantPool) and pool.entries:
            raise InputError(f"pool {quoted(pool.name)} has entries already. Give an empty one.")
        for _, fault in pool_faults(pool, pools[:number]):
            raise InputError(fault)

    workspace = tuple(pool for pool in pools if isinstance(pool, WorkspacePool))
    if not workspace:
        raise InputError("there is no WorkspacePool among the pools. Add one.")
    return Board(None, workspace, tuple(p for p in pools if isinstance(p, ConstantPool)))
