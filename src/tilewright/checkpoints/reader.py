"""`tw.open` and `tw.load`."""

from collections.abc import Iterator
from contextlib import ExitStack
from difflib import get_close_matches
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import BinaryIO, Self

from tilewright.checkpoints.config import read_config
from tilewright.checkpoints.containers import (
    Shards,
    find_shards,
    in_other_shards,
    read_safetensors,
)
from tilewright.checkpoints.grouping import logical_tensors
from tilewright.checkpoints.orientation import deciding_prefix
from tilewright.checkpoints.saved import check_version
from tilewright.checkpoints.tensors import Shape, Stored, Tensor, plain
from tilewright.errors import Error
from tilewright.files.reading import as_path, open_data, printable, read_npy, reading
from tilewright.formats.arrays import dense, plain_format
from tilewright.formats.float_mode import default_float_mode
from tilewright.formats.weights import Weights


class Checkpoint:
    """An open checkpoint. Iterating gives its tensors' logical names. Made by `open`.

    The files stay open until `close`, so that replacing one does not disturb its reader.
    """

    def __init__(self, path: Path, prefix: str = "") -> None:
        """Only the arrays whose names start with `prefix` are looked at."""
        self.path, self.closed = path, False
        with ExitStack() as files:
            if _is_npy(path):
                self.files, self.tensors = [path], {path.stem: _npy_tensor(path)}
            else:
                shards = find_shards(path, prefix)
                found = _arrays_of_shards(shards, files)
                arrays = {name: found[name] for name in found if name.startswith(prefix)}
                self.files = list(shards)
                elsewhere = (name for name in in_other_shards(path) if name.startswith(prefix))
                self.tensors = logical_tensors(arrays, lambda: read_config(path, arrays), elsewhere)
            self._files = files.pop_all()

    @default_float_mode()
    def load(self, name: str | None = None, *, expert: int | None = None) -> Weights:
        """Read one matrix, as [N, K]. `expert` picks a matrix of a stack."""
        if self.closed:
            raise Error(f"the checkpoint {self.path} has been closed")
        name = self._find(name)
        return self.tensors[name].matrix(expert, f"tensor {name!r} of {self.path}")

    def shape(self, name: str) -> Shape | None:
        """[N, K] for a matrix, [E, N, K] for a stack, or None if its packing is unknown."""
        return self.tensors[self._find(name)].shape

    def close(self) -> None:
        self.closed = True
        self._files.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[str]:
        return iter(self.tensors)

    def __len__(self) -> int:
        return len(self.tensors)

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and name in self.tensors

    def __repr__(self) -> str:
        return f"<Checkpoint {self.path}, {len(self)} tensors>"

    def _find(self, name: str | None) -> str:
        _check_name(name)
        tensors = self.tensors
        if name is None and len(tensors) == 1:
            return next(iter(tensors))
        if name is None:
            examples = "".join(f", such as {first!r}" for first in list(tensors)[:1])
            raise Error(f"{self.path} holds {len(tensors)} tensors: name one{examples}")
        if name not in tensors:
            owners = [key for key in tensors if any(p.name == name for p in tensors[key].parts)]
            near = " or ".join(map(repr, owners or get_close_matches(name, tensors)))
            hint = near and f": did you mean {near}?"
            raise Error(f"{self.path} has no tensor {name!r}{hint}")
        return name


def open(path: str | PathLike[str]) -> Checkpoint:
    """Read a checkpoint's headers once, to load many of its tensors. Use it in a `with` statement.

    `path` is a safetensors, GGUF or .npy file, an index of shards, or their folder.
    """
    return Checkpoint(as_path(path))


def load(
    path: str | PathLike[str], name: str | None = None, *, expert: int | None = None
) -> Weights:
    """Read one matrix of a checkpoint, as [N, K]. To read many, use `open`.

    `path` is a safetensors, GGUF or .npy file, an index of shards, or their folder. `name` is a
    logical name, as `tilewright inspect` lists them. `expert` picks a matrix of a stack.
    """
    file = as_path(path)
    _check_name(name)
    if name is not None:
        if _is_npy(file):
            raise Error(f"{file} holds one unnamed array, so it has no tensor {name!r}")
        # All that bears on a tensor is named like this, so other shards need not even exist.
        with Checkpoint(file, deciding_prefix(name)) as near:
            if name in near:
                return near.load(name, expert=expert)
    with Checkpoint(file) as checkpoint:
        return checkpoint.load(name, expert=expert)


def _check_name(name: object) -> None:
    if name is not None and not isinstance(name, str):
        raise Error(f"name must be a str, not {type(name).__name__}")


def _is_npy(path: Path) -> bool:
    return path.suffix.lower() in (".npy", ".npz")  # the second only to be told why not


def _npy_tensor(path: Path) -> Tensor:
    array = read_npy(path)
    element = (format := plain_format(array, str(path))).element
    dtype, nbytes = format.name.upper(), array.size * element.itemsize
    stored = Stored(path.stem, dtype, array.shape, nbytes, lambda: dense(array, element))
    return plain(stored, (dtype,))


def _arrays(path: Path, file: BinaryIO) -> dict[str, Stored]:
    with reading(path, "checkpoint"):
        is_gguf = path.suffix.lower() == ".gguf" or file.read(4) == b"GGUF"
        file.seek(0)
        if is_gguf:
            if find_spec("gguf") is None:
                raise Error(f"reading {printable(path)} needs the gguf package: pip install gguf")
            from tilewright.checkpoints.gguf import read_gguf

            return read_gguf(path, file)
    arrays = read_safetensors(path, file)
    for stored in list(arrays.values())[:1]:
        check_version(path, stored.metadata)
    return arrays


def _arrays_of_shards(shards: Shards, files: ExitStack) -> dict[str, Stored]:
    present: dict[str, Stored] = {}
    listed: dict[str, Stored] = {}
    for shard, names in shards.items():
        with reading(shard, "checkpoint"):
            file = files.enter_context(open_data(shard))
        found, place = _arrays(shard, file), printable(shard)
        present |= found
        for name in found if names is None else names:
            if name not in found:
                raise Error(f"the index places {name!r} in {place}, which does not hold it")
            if name in listed:
                raise Error(
                    f"{name!r} is in {place} and in another file of its folder: give one file, "
                    "or an index"
                )
            listed[name] = found[name]
    return present | listed  # what an index leaves out may still bear on a weight
