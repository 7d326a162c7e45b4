"""Reading users' files, and writing results so that a failure leaves earlier ones whole."""

import os
import shutil
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple

from snugnet.support import limits
from snugnet.support.errors import InputError
from snugnet.support.signals import stop_signals_deferred

if sys.platform != "win32":
    import fcntl

_DRAFT = ".snugnet-{}.draft"
_LOCK_SECONDS = 10
_MOST_LINKS = 40
_TOO_LARGE = "Check the path, or split the file"


def read_file(path: Path, limit: limits.Limit = limits.FILE_BYTES) -> bytes:
    """The bytes of a file that must exist and hold something."""
    try:
        with path.open("rb") as file, limits.of_file(path):
            size = os.fstat(file.fileno()).st_size
            limit.check(size, "it has", _TOO_LARGE)

            # A pipe does not tell its size.
            content = file.read(size or limit.most + 1)
            limit.check(len(content), "it has", _TOO_LARGE)
    except FileNotFoundError:
        raise InputError(f"{path}: there is no such file. Check the path.") from None
    except OSError as error:
        if os.path.isdir(path):  # noqa: PTH112 (it never raises)
            raise InputError(f"{path}: this is a folder. Name a file.") from None
        raise InputError(f"{path}: cannot read it: {error.strerror}.") from None

    if not content:
        raise InputError(f"{path}: the file is empty. Save or copy it again.")
    return content


def refuse_to_overwrite(output: Path, inputs: Iterable[Path]) -> None:
    """Refuse an output that is an input under any name, through a symbolic or a hard link too."""
    place = _place_of(output)
    for source in inputs if os.path.lexists(place) else ():
        with suppress(OSError):
            if place.samefile(source):
                raise InputError(f"{output}: this is also an input. Choose another output path.")


def check_writable(path: Path) -> None:
    """Refuse now a place that `write_files` would refuse later. It leaves no new folder behind."""
    with ExitStack() as stack, _blaming(path):
        if not (path.is_fifo() or path.is_char_device()):
            _prepare(path, stack)


def write_files(
    contents: Mapping[Path, bytes],
    remove: Iterable[Path] = (),
    meanwhile: tuple[Path, bytes] | None = None,
) -> None:
    """Write and remove all of the files, or after an error none of them.

    Each file is first written in full, as a draft beside its place. Only a kill can stop the
    renames that follow halfway. `meanwhile` is what one file holds until the last rename.
    """
    with ExitStack() as stack:
        changes: list[tuple[Path, bytes | None]] = []
        for path, content in contents.items():
            with _blaming(path):
                if stream := _opened_stream(path):
                    with stream:
                        stream.write(content)
                else:
                    _prepare(path, stack)
                    changes.append((path, content))
        for folder in sorted({_place_of(path).parent for path, _ in changes}):
            _lock(folder, stack)

        changes += [(path, None) for path in remove]
        if meanwhile is not None and meanwhile[0] in dict(changes):
            changes = [meanwhile, *sorted(changes, key=lambda change: change[0] == meanwhile[0])]

        with stop_signals_deferred(), ExitStack() as drafts:
            _apply([_drafted(path, content, drafts) for path, content in changes])


class _Change(NamedTuple):
    """Renaming the draft `new` to `place` makes it, and `old` undoes it. None means no file."""

    place: Path
    new: Path | None
    old: Path | None


def _drafted(path: Path, content: bytes | None, drafts: ExitStack) -> _Change:
    place = path if content is None else _place_of(path)
    new, old = (place.with_name(_DRAFT.format(os.urandom(8).hex())) for _ in range(2))
    drafts.callback(_discard, [new, old])
    exists = os.path.lexists(place)

    with _blaming(path):
        if content is not None:
            with new.open("xb") as file:
                with suppress(OSError):
                    shutil.copymode(place, new)
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
        if exists:
            try:
                os.link(place, old, follow_symlinks=False)
            except (OSError, NotImplementedError):  # A memory card has no hard links.
                shutil.copy2(place, old, follow_symlinks=False)
    return _Change(place, None if content is None else new, old if exists else None)


def _apply(changes: list[_Change]) -> None:
    made: list[_Change] = []
    try:
        for change in changes:
            with _blaming(change.place):
                _replace(change.place, change.new)
            made.append(change)
    except BaseException:
        # If a file cannot be put back, neither are those before it: `meanwhile` must stay.
        with suppress(OSError):
            for change in reversed(made):
                _replace(change.place, change.old)
        raise


def _replace(place: Path, draft: Path | None) -> None:
    if draft is None:
        place.unlink(missing_ok=True)
    else:
        draft.replace(place)

    # Flush the folder, so that after a power cut no rename has overtaken an earlier one.
    with suppress(OSError), ExitStack() as stack:
        os.fsync(_opened_folder(place.parent, stack))


def _place_of(path: Path) -> Path:
    """A symbolic link stays, and the file behind it is replaced."""
    return Path(os.path.realpath(path))


def _opened_stream(path: Path) -> BinaryIO | None:
    """A pipe, a device or an open descriptor is written to and never replaced."""
    link = path
    for _ in range(_MOST_LINKS):
        # Opening /dev/stdout anew would empty the file that a shell appends it to.
        if _place_of(link.parent) == _place_of(Path("/dev/fd")) and link.name.isdecimal():
            return os.fdopen(int(link.name), "wb", closefd=False) if link.exists() else None
        if not link.is_symlink():
            break
        link = link.parent / link.readlink()
    return path.open("wb") if path.is_fifo() or path.is_char_device() else None


def _prepare(path: Path, stack: ExitStack) -> None:
    place = _place_of(path)
    if place.is_dir():
        raise InputError(f"{path}: this is a folder, so a file cannot be written there.")
    if os.path.lexists(place) and not (place.is_file() and os.access(place, os.W_OK)):
        raise InputError(f"{path}: this is no file that may be written. Choose another path.")

    for folder in reversed(place.parents):
        if not folder.is_dir():
            folder.mkdir(exist_ok=True)
            stack.callback(_remove_if_empty, folder)


def _lock(folder: Path, stack: ExitStack) -> None:
    """Wait for other writers. Any draft that is there then was left by one that was killed."""
    if sys.platform == "win32":
        return
    deadline = time.monotonic() + _LOCK_SECONDS

    # Some file systems have no locks, and another program may hold this one for good.
    with suppress(OSError):
        handle = _opened_folder(folder, stack)
        while time.monotonic() < deadline:
            with suppress(BlockingIOError):
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
                _discard(folder.glob(_DRAFT.format("[0-9a-f]" * 16)))
                return
            time.sleep(0.01)


def _opened_folder(folder: Path, stack: ExitStack) -> int:
    handle = os.open(folder, os.O_RDONLY)
    stack.callback(os.close, handle)
    return handle


def _discard(drafts: Iterable[Path]) -> None:
    for draft in drafts:
        with suppress(OSError):
            draft.unlink()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (FileExistsError, NotADirectoryError):
        raise InputError(f"{path.parent}: a file is in the way of this folder.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot write it: {error.strerror}.") from None
