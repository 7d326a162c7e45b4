"""Static memory planning: pools, requests and planners. None of it needs the compiler."""

from snugnet.memory.algorithms import register_algorithm
from snugnet.memory.claims import BumpPlanner, ByteRange, ClaimPlanner, FirstFitPlanner, WICPlanner
from snugnet.memory.planning import plan
from snugnet.memory.pools import ConstantEntry, ConstantPool, Pool, PoolProperties, WorkspacePool
from snugnet.memory.request import Gap, Request
from snugnet.memory.result import Placement, Plan
from snugnet.memory.shortfall import ShortfallError
from snugnet.memory.trace.planning import plan_trace

__all__ = [
    "BumpPlanner",
    "ByteRange",
    "ClaimPlanner",
    "ConstantEntry",
    "ConstantPool",
    "FirstFitPlanner",
    "Gap",
    "Placement",
    "Plan",
    "Pool",
    "PoolProperties",
    "Request",
    "ShortfallError",
    "WICPlanner",
    "WorkspacePool",
    "plan",
    "plan_trace",
    "register_algorithm",
]
