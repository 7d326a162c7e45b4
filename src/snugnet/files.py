"""Reading users' files, and writing results so that a failure leaves earlier ones whole."""

import os
import shutil
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from snugnet import limits
from snugnet.errors import InputError
from snugnet.signals import stop_signals_deferred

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
    except IsADirectoryError:
        raise InputError(f"{path}: this is a folder. Name a file.") from None
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}.") from None

    if not content:
        raise InputError(f"{path}: the file is empty. Save or copy it again.")
    return content


def refuse_to_overwrite(output: Path, inputs: Iterable[Path]) -> None:
    """Under whatever name: links of either kind count."""
    place = _place_of(output)
    for source in inputs if os.path.lexists(place) else ():
        with suppress(OSError):
            if place.samefile(source):
                raise InputError(f"{output}: this is also an input. Choose another output path.")


def write_files(
    contents: Mapping[Path, bytes],
    remove: Iterable[Path] = (),
    meanwhile: tuple[Path, bytes] | None = None,
) -> None:
    """Write and remove all of the files, or after an error none of them.

    Each is first written in full beside its place. Only a kill can stop the renames that follow
    halfway. `meanwhile` gives what one of the files holds from the first rename until the last.
    """
    places = {path: _place_of(path) for path in contents}
    with ExitStack() as stack:
        for path in [path for path in contents if _is_stream(path)]:
            with _blaming(path), _opened_stream(path) as stream:
                stream.write(contents[path])
            del places[path]
        for path, place in places.items():
            with _blaming(path):
                _prepare(path, place, stack)
        for folder in sorted({place.parent for place in places.values()}):
            _take_turn(folder, stack)

        changes: list[tuple[Path, bytes | None]] = [(path, contents[path]) for path in places]
        changes += [(path, None) for path in remove]
        if meanwhile is not None and meanwhile[0] in places:
            changes.sort(key=lambda change: change[0] == meanwhile[0])
            changes.insert(0, meanwhile)

        with stop_signals_deferred(), ExitStack() as drafts:
            _apply([_Change(path, content, drafts) for path, content in changes])


class _Change:
    """One file's new content, or its removal, ready to be made and undone by renaming."""

    def __init__(self, path: Path, content: bytes | None, drafts: ExitStack) -> None:
        self.path, self._drafts = path, drafts
        self.place = path if content is None else _place_of(path)
        with _blaming(path):
            self._new = None if content is None else self._written(content)
            self._old = self._kept() if os.path.lexists(self.place) else None

    def make(self) -> None:
        with _blaming(self.path):
            self._put(self._new)

    def undo(self) -> None:
        self._put(self._old)

    def _put(self, draft: Path | None) -> None:
        if draft is None:
            self.place.unlink(missing_ok=True)
        else:
            draft.replace(self.place)

    def _written(self, content: bytes) -> Path:
        draft = self._draft()
        with draft.open("xb") as file:
            with suppress(OSError):
                shutil.copymode(self.place, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        return draft

    def _kept(self) -> Path:
        draft = self._draft()
        try:
            os.link(self.place, draft, follow_symlinks=False)
        except (OSError, NotImplementedError):  # A memory card has no hard links.
            shutil.copy2(self.place, draft, follow_symlinks=False)
        return draft

    def _draft(self) -> Path:
        draft = self.place.with_name(_DRAFT.format(os.urandom(8).hex()))
        self._drafts.callback(_discard, draft)
        return draft


def _apply(changes: list[_Change]) -> None:
    made: list[_Change] = []
    try:
        for change in changes:
            change.make()
            made.append(change)
            _flush(change.place.parent)
    except BaseException:
        # If a file cannot be put back, neither are those before it: `meanwhile` must stay.
        with suppress(OSError):
            for change in reversed(made):
                change.undo()
        raise


def _place_of(path: Path) -> Path:
    """A symbolic link stays, and the file behind it is replaced."""
    return Path(os.path.realpath(path))


def _is_stream(path: Path) -> bool:
    """A pipe, a device or an open file, which is written to and never replaced."""
    with _blaming(path):
        return path.is_fifo() or path.is_char_device() or _descriptor_of(path) is not None


def _opened_stream(path: Path) -> BinaryIO:
    """Opening /dev/stdout anew would empty the file that a shell appends it to."""
    descriptor = _descriptor_of(path)
    return path.open("wb") if descriptor is None else os.fdopen(descriptor, "wb", closefd=False)


def _descriptor_of(path: Path) -> int | None:
    """For /dev/fd/1, and any link to such a name."""
    for _ in range(_MOST_LINKS):
        if path.name.isdecimal() and _place_of(path.parent) == _place_of(Path("/dev/fd")):
            return int(path.name) if path.exists() else None
        if not path.is_symlink():
            break
        path = path.parent / path.readlink()
    return None


def _prepare(path: Path, place: Path, stack: ExitStack) -> None:
    if place.is_dir():
        raise InputError(f"{path}: this is a folder, so a file cannot be written there.")
    if os.path.lexists(place) and not (place.is_file() and os.access(place, os.W_OK)):
        raise InputError(f"{path}: this is no file that may be written. Choose another path.")

    for folder in reversed(place.parents):
        if not folder.is_dir():
            folder.mkdir(exist_ok=True)
            stack.callback(_remove_if_empty, folder)


def _take_turn(folder: Path, stack: ExitStack) -> None:
    """Wait for other writers. Any draft that is there then was left by one that was killed."""
    if sys.platform == "win32":
        return
    deadline = time.monotonic() + _LOCK_SECONDS

    # Some file systems have no locks, and another program may hold this one for good.
    with suppress(OSError):
        handle = os.open(folder, os.O_RDONLY)
        stack.callback(os.close, handle)
        while time.monotonic() < deadline:
            try:
                fcntl.flock(handle, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.01)
            else:
                for draft in folder.glob(_DRAFT.format("[0-9a-f]" * 16)):
                    _discard(draft)
                return


def _flush(folder: Path) -> None:
    """So that after a power cut no rename has overtaken an earlier one."""
    with suppress(OSError), ExitStack() as stack:
        handle = os.open(folder, os.O_RDONLY)
        stack.callback(os.close, handle)
        os.fsync(handle)


def _discard(draft: Path) -> None:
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
