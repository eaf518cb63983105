"""Object files, kept between processes in the user's cache folder.

An entry is a digest and then the object file. Whatever goes wrong with one, it is compiled again.
"""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path

import llvmlite
from llvmlite import binding as llvm
from platformdirs import user_cache_path

from tilewright.runtime.cpu_caches import host_caches
from tilewright.runtime.cpu_features import host_features
from tilewright.version import IMPORTED_AT, __version__

MOST_ENTRIES = 512

_PACKAGE = Path(__file__).parent.parent
_DIGEST_BYTES = sha256().digest_size


def cached_object(description: str, compile: Callable[[], bytes]) -> bytes:
    """What `compile` gives, now or in an earlier process with the same compiler and CPU."""
    key = sha256(f"{_compiler()}\n{description}".encode()).hexdigest()
    with suppress(OSError):
        if (found := _read(_folder() / key)) is not None:
            return found
    object_file = compile()
    with suppress(OSError):
        if not _source_has_changed():
            _write(_folder() / key, object_file)
    return object_file


def _folder() -> Path:
    """Always absolute: platformdirs ignores a relative `XDG_CACHE_HOME` or `HOME`."""
    try:
        return user_cache_path("tilewright")
    except RuntimeError:
        raise FileNotFoundError("this user has no home folder") from None


def _source_files() -> list[Path]:
    return sorted(_PACKAGE.rglob("[!.]*.py"))  # an editor's lock files start with a dot


def _source_has_changed() -> bool:
    """After an edit or an upgrade, the modules in memory are not the ones that the key names."""
    return any(IMPORTED_AT < path.stat().st_ctime <= time.time() for path in _source_files())


@cache
def _compiler() -> str:
    """All that decides the code, but for what is compiled."""
    source = sha256()
    for path in _source_files():
        source.update(path.read_bytes() + b"\0")
    versions = __version__, source.hexdigest(), llvmlite.__version__, llvm.llvm_version_info
    return repr(
        (
            versions,
            llvm.get_process_triple(),
            llvm.get_host_cpu_name(),
            host_features(),
            host_caches(),
        )
    )


def _digest(entry: Path, object_file: bytes) -> bytes:
    """It covers the name, so that one kernel's entry is no good for another."""
    return sha256(entry.name.encode() + object_file).digest()


def _read(entry: Path) -> bytes | None:
    with entry.open("rb") as file:
        owner = os.fstat(file.fileno()).st_uid
        if hasattr(os, "geteuid") and owner not in (os.geteuid(), 0):  # we are about to run it
            return None
        digest, object_file = file.read(_DIGEST_BYTES), file.read()
    if digest != _digest(entry, object_file):
        return None
    with suppress(OSError):
        os.utime(entry)  # those that were used last are dropped last
    return object_file


def _write(entry: Path, object_file: bytes) -> None:
    from tilewright.files.writing import atomic_write  # which a warm start does without

    entry.parent.mkdir(0o700, parents=True, exist_ok=True)
    draft = entry.with_suffix(f".{os.urandom(8).hex()}")
    with atomic_write(entry, draft, 0o644) as file:
        file.write(_digest(entry, object_file) + object_file)
    # This also takes the drafts of writers that were killed.
    entries = list(entry.parent.glob("[0-9a-f]" * len(entry.name) + "*"))
    if len(entries) > MOST_ENTRIES:
        for old in sorted(entries, key=lambda path: path.lstat().st_mtime)[:-MOST_ENTRIES]:
            old.unlink(missing_ok=True)
