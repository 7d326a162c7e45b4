"""The Builder, put together from its families of frames."""

from snugnet.ir.building.blocks import BlockBuilder
from snugnet.ir.building.control import ControlBuilder
from snugnet.ir.building.functions import FunctionBuilder
from snugnet.ir.building.loops import LoopBuilder
from snugnet.ir.building.storage import StorageBuilder
from snugnet.support.defaults import none_is_default


@none_is_default
class Builder(FunctionBuilder, BlockBuilder, LoopBuilder, ControlBuilder, StorageBuilder):
    """Writes one function, or one module of them. Its `with` blocks open and close frames.

    A statement joins the innermost open frame, and a frame that an exception leaves builds
    nothing. Builders share no state, so any number may be at work, in any threads.
    """
