"""Static memory planning: pools, requests and planners. It works without the compiler."""

from snugnet.memory.algorithms import register_algorithm
from snugnet.memory.planning import plan
from snugnet.memory.pools import ConstantEntry, ConstantPool, Pool, PoolProperties, WorkspacePool
from snugnet.memory.request import Gap, Request
from snugnet.memory.result import Placement, Plan
from snugnet.memory.shortfall import ShortfallError

__all__ = [
    "ConstantEntry",
    "ConstantPool",
    "Gap",
    "Placement",
    "Plan",
    "Pool",
    "PoolProperties",
    "Request",
    "ShortfallError",
    "WorkspacePool",
    "plan",
    "register_algorithm",
]
