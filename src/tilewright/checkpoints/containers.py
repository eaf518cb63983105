"""Finding a checkpoint's files, and the arrays in those that are safetensors."""

import json
import re
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import BinaryIO

from safetensors import SafetensorError, safe_open

from tilewright.checkpoints.tensors import Stored, mapped
from tilewright.errors import Error
from tilewright.files.reading import open_data, printable, reading

Shards = dict[Path, list[str] | None]  # the names that an index places in each file

_INDEX = ".safetensors.index.json"
_NUMBERED = re.compile(r"(.*)-\d+-of-(\d{1,9})\.\w+")
_LARGEST_JSON = 100 << 20  # bytes; about as for a safetensors header
_PICKLE_STARTS = (b"PK\x03\x04", *(bytes([0x80, protocol]) for protocol in range(2, 6)))


def find_shards(path: Path, prefix: str) -> Shards:
    """The files of a checkpoint. An index leaves out those with no name that starts so."""
    with reading(path, "checkpoint"):
        files = _files_of_folder(path) if path.is_dir() else _with_its_splits(path)
    if files[0].suffix.lower() != ".json":
        return dict.fromkeys(files)
    index = _index(files[0])
    return {
        file: names for file, names in index.items() if any(n.startswith(prefix) for n in names)
    }


def in_other_shards(path: Path) -> list[str]:
    """If this file is one shard of several, the names that their index places in the others."""
    if shard := _NUMBERED.fullmatch(path.name):
        with suppress(Error):  # it needs no index
            index = _index(path.with_name(shard[1] + _INDEX))
            if index.pop(path, None):
                return [name for names in index.values() for name in names]
    return []


def _files_of_folder(folder: Path) -> list[Path]:
    present = sorted(file for file in folder.iterdir() if not file.name.startswith("."))
    for ending in _INDEX, ".safetensors", ".gguf":
        if files := [file for file in present if file.name.lower().endswith(ending)]:
            break
    else:
        raise Error(
            f"the directory {folder} holds no .safetensors or .gguf file. "
            "Pickled checkpoints, such as .bin and .pt, are never read"
        )
    if ending == _INDEX and len(files) > 1:
        names = ", ".join(printable(file.name) for file in files)
        raise Error(f"{folder} holds several indexes, so give one of them: {names}")
    return _complete(folder, files)


def _with_its_splits(path: Path) -> list[Path]:
    """A split GGUF goes by the name of one file, though a weight's scale may be in the next."""
    if path.suffix.lower() != ".gguf" or not (split := _NUMBERED.fullmatch(path.name)):
        return [path]
    names = (_NUMBERED.fullmatch(file.name) for file in path.parent.glob(f"*{path.suffix}"))
    files = {path.with_name(name[0]) for name in names if name and name.groups() == split.groups()}
    return _complete(path.parent, sorted(files)) or [path]


def _complete(folder: Path, files: list[Path]) -> list[Path]:
    series = [found.groups() for file in files if (found := _NUMBERED.fullmatch(file.name))]
    for (stem, total), count in Counter(series).items():
        if count < int(total):
            raise Error(f"{folder} holds only {count} of the {int(total)} shards of {stem!r}")
    return files


def read_json(path: Path, kind: str) -> object:
    with reading(path, kind), open_data(path) as file:
        if path.stat().st_size > _LARGEST_JSON:
            raise ValueError(f"it is larger than {_LARGEST_JSON >> 20} MiB")
        return json.loads(file.read(path.stat().st_size))


def _index(path: Path) -> dict[Path, list[str]]:
    content = read_json(path, "safetensors index")
    with reading(path, "safetensors index"):
        places = content.get("weight_map") if isinstance(content, dict) else None
        if not isinstance(places, dict) or not all(isinstance(p, str) for p in places.values()):
            raise ValueError("it has no weight_map from tensor names to file names")
    by_place: dict[str, list[str]] = {}
    for name, place in places.items():
        by_place.setdefault(place, []).append(name)
    shards: dict[Path, list[str]] = {}
    for place, names in by_place.items():
        # Links are not resolved: Hugging Face's cache is made of links that leave the folder.
        spelling = PureWindowsPath(place)  # which knows both separators
        if spelling.anchor or ".." in spelling.parts or not place.isprintable():
            raise Error(f"{path} names the shard {place!r}, which is outside its folder")
        shards.setdefault(path.parent / place, []).extend(names)
    return shards


def read_safetensors(path: Path, file: BinaryIO) -> dict[str, Stored]:
    """The library checks the file, but cannot give NumPy 8-bit floats, so we map the arrays."""
    with reading(path, "safetensors"):
        start = file.read(9)
        try:
            with safe_open(path, framework="numpy", backend="pread"):
                pass
        except FileNotFoundError:  # the library's word for any failure to open
            path.open("rb").close()
            raise
        except SafetensorError as error:
            if start.startswith(_PICKLE_STARTS) and not start.endswith(b"{"):
                raise Error(
                    f"{printable(path)} is a pickle or a zip archive, as torch.save writes, and "
                    "nothing is ever unpickled: convert it to safetensors"
                ) from None
            raise ValueError(error) from None
        length = int.from_bytes(start[:8], "little")
        file.seek(8)
        header = json.loads(file.read(length))
        metadata = header.pop("__metadata__", None) or {}
        arrays = {}
        for name, entry in header.items():
            dtype, shape = entry["dtype"], tuple(entry["shape"])
            first, end = entry["data_offsets"]
            read = partial(mapped, file, 8 + length + first, end - first, dtype, shape)
            arrays[name] = Stored(name, dtype, shape, end - first, read, metadata)
    return arrays
