"""`pin_model`: what `snugnet pin` does."""

import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace

from snugnet.importers.refusals import damaged
from snugnet.importers.tflite.file import read_tflite
from snugnet.memory import Request, WorkspacePool, plan
from snugnet.memory.packing.native import filled, ints
from snugnet.memory.packing.occupancy import Occupancy
from snugnet.memory.pieces import lay_out
from snugnet.memory.table import RequestTable
from snugnet.pin.embedding import with_metadata
from snugnet.pin.lifetimes import tensor_requests
from snugnet.support.arguments import expect
from snugnet.support.errors import UnsupportedError
from snugnet.support.files import refuse_to_overwrite, write_files
from snugnet.support.model_files import GivenModel, model_file, read_model

_METADATA_NAME = "OfflineMemoryAllocation"
_FORMAT_VERSION = 1
_LEFT_TO_THE_RUNTIME = -1

# A model is pinned once, so its plan is worth a longer search than a build's.
_EFFORT = 20


@dataclass(frozen=True)
class Pinned:
    """Bytes of tensors in the arena. Kernels' scratch and the runtime's own records are extra.

    Attributes:
        unpinned_bytes: What placing the largest tensor first takes, as the runtime does.
    """

    tensors: int
    tensor_bytes: int
    unpinned_bytes: int
    lower_bound: int


def pin_model(model: GivenModel, output: str | os.PathLike[str]) -> Pinned:
    """Write a copy of a .tflite file that tells TensorFlow Lite Micro where each tensor goes."""
    source, output = model_file(model), expect.path("the output", output)
    file = read_tflite(source, read_model(source))
    refuse_to_overwrite(output, file.sources)

    entries = tensor_requests(file)
    requests = [request for request in entries if request is not None]
    unpinned = _runtime_offsets(requests)
    hinted = [replace(request, hint=unpinned[request.name]) for request in requests]
    result = plan(hinted, [WorkspacePool("arena")], effort=_EFFORT)
    if result.used_bytes("arena") >= 2**31:
        raise UnsupportedError(f"{source}: its tensors take 2 GiB or more, which no arena holds.")

    offsets = [
        _LEFT_TO_THE_RUNTIME if request is None else result.placements[request.name].offset
        for request in entries
    ]
    words = [_FORMAT_VERSION, len(file.subgraphs), len(offsets), *offsets]
    try:
        content = with_metadata(file, _METADATA_NAME, struct.pack(f"<{len(words)}i", *words))
    except (struct.error, IndexError, OverflowError, TypeError, AssertionError):
        raise damaged(source, "its metadata points outside the file") from None
    write_files({output: content})

    return Pinned(
        tensors=len(requests),
        tensor_bytes=result.used_bytes("arena"),
        unpinned_bytes=max((unpinned[r.name] + r.size for r in requests), default=0),
        lower_bound=result.lower_bound,
    )


def _runtime_offsets(requests: Sequence[Request]) -> dict[str, int]:
    """The runtime's own plan: first fit, largest first, and of equals the last first."""
    layout = lay_out(RequestTable.of(requests))
    offsets = filled(len(requests))
    order = sorted(range(len(requests)), key=lambda at: (requests[at].size, at), reverse=True)
    Occupancy(layout).fill(ints(order), offsets)
    return {request.name: offset for request, offset in zip(requests, offsets, strict=True)}
