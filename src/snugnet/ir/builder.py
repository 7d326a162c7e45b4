"""The Builder, put together from its families of frames."""

from snugnet.ir.building.blocks import Blocks
from snugnet.ir.building.control import Control
from snugnet.ir.building.functions import Functions
from snugnet.ir.building.loops import Loops
from snugnet.ir.building.storage import Storage


class Builder(Functions, Blocks, Loops, Control, Storage):
    """Writes one function, or one module of them. Its `with` blocks open and close frames.

    A statement joins the innermost open frame, and a frame that an exception leaves builds
    nothing. Builders share no state, so any number may be at work, in any threads.
    """
