"""Writing a file or a folder whole or not at all."""

import errno
import os
import shutil
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from tilewright.errors import Error

_OWN_FILES = Path("/proc/self/fd")
_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """`atomic_write` for a file that the user named, which leaves no trace if it fails.

    It follows a symbolic link, and keeps the old file's owner and permissions.
    """
    try:
        if path.exists() and not path.is_file():  # a device or a pipe must not be replaced
            with path.open("wb") as file:
                yield file
            return
        final = Path(os.path.realpath(path))
        old = None
        with suppress(FileNotFoundError):
            old = final.stat()
        # Renaming needs only the folder's permission, and root needs none at all.
        if old and not (old.st_mode & 0o222 and os.access(final, os.W_OK)):
            raise PermissionError(errno.EACCES, "it is read-only")
        draft = final.with_name(f".tilewright-{os.urandom(6).hex()}")
        mode = 0o600 if old else 0o666
        with _removed_on_signals(draft), atomic_write(final, draft, mode, like=old) as file:
            yield file
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror or error}") from None


@contextmanager
def replacing_folder(path: Path, marker: str, outdated: Iterable[str]) -> Iterator[Path]:
    """Gives a folder to fill, which then becomes `path` by one rename.

    If `path` exists, the files move into it, and those that match a glob of `outdated` go. The file
    `marker` is absent meanwhile, so that a mix of old and new is never taken for a whole.
    """
    try:
        if path.exists() and not path.is_dir():
            raise NotADirectoryError(errno.ENOTDIR, "it is not a folder")
        is_new = not path.exists()
        draft = (path.parent if is_new else path) / f".tilewright-{os.urandom(6).hex()}"
        with _removed_on_signals(draft):
            try:
                draft.mkdir(parents=True)
                yield draft
                files = sorted(draft.iterdir(), key=lambda file: file.name == marker)
                for file in files:
                    with file.open("rb") as written:
                        os.fsync(written.fileno())
                if is_new:
                    draft.rename(path)
                    return
                for old in [path / marker, *(old for glob in outdated for old in path.glob(glob))]:
                    old.unlink(missing_ok=True)
                for file in files:
                    file.replace(path / file.name)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror or error}") from None


@contextmanager
def atomic_write(
    path: Path, draft: Path, mode: int, *, like: os.stat_result | None = None
) -> Iterator[BinaryIO]:
    """Writes `draft`, and renames it to `path` once it is complete.

    `like` is the status of an old file at `path`, whose owner and permissions are to be kept.
    """
    try:
        with _creating(draft, mode) as file:
            if like:
                _take_owner(file, like)
            yield file
            file.flush()
            os.fsync(file.fileno())
        if like and path.exists():
            shutil.copystat(path, draft)  # with its access control list
            os.utime(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


@contextmanager
def _creating(path: Path, mode: int) -> Iterator[BinaryIO]:
    """Where the system allows it, the file has no name until the end: SIGKILL leaves nothing."""
    nameless = None
    if hasattr(os, "O_TMPFILE") and _OWN_FILES.is_dir():
        with suppress(OSError):  # NFS, for one, has no such files
            nameless = os.open(path.parent, os.O_TMPFILE | os.O_WRONLY, mode)
    if nameless is None:
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
        return
    with os.fdopen(nameless, "wb") as file:
        yield file
        # Only with a `src_dir_fd` does Python call linkat, which can follow the link.
        os.link(_OWN_FILES / str(nameless), path, src_dir_fd=nameless)


def _take_owner(file: BinaryIO, old: os.stat_result) -> None:
    new = os.fstat(file.fileno())
    if (new.st_uid, new.st_gid) != (old.st_uid, old.st_gid):
        try:
            os.fchown(file.fileno(), old.st_uid, old.st_gid)
        except PermissionError:
            message = (
                "replacing it would change its owner or group: remove it, or name another file"
            )
            raise PermissionError(errno.EPERM, message) from None


@contextmanager
def _removed_on_signals(path: Path) -> Iterator[None]:
    """A signal that ends the process skips `finally`. A program's own handlers stay."""

    def end(number: int, frame: object) -> None:
        shutil.rmtree(path, ignore_errors=True)  # if it is a folder
        path.unlink(missing_ok=True)
        signal.signal(number, signal.SIG_DFL)
        signal.raise_signal(number)

    is_main = threading.current_thread() is threading.main_thread()
    numbers = [n for n in _ENDING_SIGNALS if is_main and signal.getsignal(n) == signal.SIG_DFL]
    for number in numbers:
        signal.signal(number, end)
    try:
        yield
    finally:
        for number in numbers:
            signal.signal(number, signal.SIG_DFL)
