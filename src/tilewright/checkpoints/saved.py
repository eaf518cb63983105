"""Our own checkpoints: ordinary safetensors, laid out as docs/checkpoints.md says."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from math import prod
from os import PathLike
from pathlib import Path
from typing import BinaryIO

import numpy as np

from tilewright.checkpoints.tensors import (
    DTYPES,
    Shape,
    Stored,
    Tensor,
    constant,
    held_as,
    missing,
    plain,
    refused,
    regroup,
    scaled,
)
from tilewright.errors import Error
from tilewright.files.reading import as_path, parse_json, printable
from tilewright.files.writing import replacing
from tilewright.formats.arrays import is_whole, row_chunks
from tilewright.formats.catalog import FORMATS
from tilewright.formats.dtypes import I32, U8, Array
from tilewright.formats.float_mode import default_float_mode
from tilewright.formats.panels import PANEL, in_matrix_order, unpack
from tilewright.formats.parts import by_tiles
from tilewright.formats.record import WHOLE, Format
from tilewright.formats.weights import Weights, panels_of

VERSION_KEY = "tilewright_format_version"
VERSION = "2"
_READABLE_VERSIONS = ("1", VERSION)  # version 1 has no record among its arrays
_REFUSALS_KEY = "tilewright_refusals"
_ELEMENTS = ":elements"
_FORMAT_IN_NAME = re.compile(rf"(.*):({'|'.join(FORMATS)}){_ELEMENTS}", re.DOTALL)
_DTYPE_NAMES = {dtype: name for name, dtype in DTYPES.items()}
_LARGEST_HEADER = 100_000_000  # bytes; safetensors' readers refuse more
OTHER_SUFFIXES = (".npy", ".npz", ".gguf", ".json")  # `load` takes these at their word


@dataclass(frozen=True)
class Entry:
    """Weights to be written. They are made only when their turn comes."""

    format: Format
    shape: Shape  # [N, K], or [E, N, K]
    matrices: Iterable[Weights] = ()
    has_g_idx: bool = False


def entry_of(weights: Weights) -> Entry:
    panels = panels_of(weights)
    return Entry(panels.format, panels.shape, [weights], panels.order is not None)


@default_float_mode()
def save(path: str | PathLike[str], tensors: Mapping[str, Weights]) -> None:
    """Write weights to a safetensors file, from which `load` gives them back bit for bit.

    The file is replaced whole or not at all.
    """
    if not isinstance(tensors, Mapping):
        raise Error(f"tensors must map names to Weights, not be a {type(tensors).__name__}")
    entries = {}
    for name, weights in tensors.items():
        if not isinstance(weights, Weights):
            raise Error(
                f"tensor {name!r} is a {type(weights).__name__}, not Weights: make them with "
                "quantize, which has the formats f32, f16 and bf16 too"
            )
        entries[name] = entry_of(weights)
    write(as_path(path), entries)


def layout(name: str, entry: Entry) -> dict[str, tuple[str, Shape]]:
    """The dtype and shape of each array. Codes are U8, since some readers have no 8-bit floats."""
    format, (*stack, n, k) = entry.format, entry.shape
    if format.is_plain:
        return {name: (format.name.upper(), entry.shape)}
    arrays = {name + _ELEMENTS: ("U8", (*stack, n, -(-k * format.bits // 8)))}
    for plane in format.side_planes:
        dtype = "U8" if plane.type.itemsize == 1 else _DTYPE_NAMES[plane.type]
        arrays[f"{name}:{plane.name}"] = dtype, (*stack, *plane.shape(n, k))
    return arrays | ({f"{name}:g_idx": ("I32", (*stack, k))} if entry.has_g_idx else {})


def record(entry: Entry) -> str:
    """It lists the optional arrays, so that a lost one is noticed."""
    fields = {"format": entry.format.name, "shape": entry.shape}
    optional = [plane.name for plane in entry.format.side_planes if plane.default is not None]
    optional += ["g_idx"] * entry.has_g_idx
    return json.dumps(fields | ({"with": optional} if optional else {}))


def record_array(name: str, entry: Entry) -> Stored:
    """The record of scaled weights is an array too, under their own name.

    So it survives where a header does not, as in a state dict. And a loader that expects floats
    there fails on its shape, where it would take a missing name for a layer to initialize.
    """
    return constant(name, np.frombuffer(record(entry).encode(), U8))


def stored_rows(entry: Entry, weights: Weights, rows: slice) -> list[Array]:
    """Some rows of each array of `layout`. What is not in rows comes with row 0."""
    panels, format, k = panels_of(weights), entry.format, weights.shape[1]
    parts = unpack(panels, rows)
    if format.is_plain:
        return [parts["elements"]]
    codes = in_matrix_order(panels, parts["elements"]).view(U8)
    arrays = [regroup(codes, format.bits, 8, -(-k * format.bits // 8))]
    for plane in format.side_planes:
        tiles = by_tiles(plane, parts[plane.name], rows.start)
        tiles = panels.exact[plane.name] if plane.rows == WHOLE and not rows.start else tiles
        arrays.append(tiles.view(U8) if plane.type.itemsize == 1 else tiles)
    if entry.has_g_idx:
        groups = in_matrix_order(panels, np.arange(k, dtype=I32)[None] // format.block)
        arrays.append(groups[: 1 - bool(rows.start)])
    return arrays


def write(path: Path, tensors: Mapping[str, Entry | Tensor]) -> None:
    """One matrix at a time. The library's writer needs every array in memory at once.

    A `Tensor`'s arrays are copied as they are.
    """
    if path.suffix.lower() in OTHER_SUFFIXES:
        raise Error(f"{path} would be a safetensors file, so its name may not end in {path.suffix}")
    copied = {name: tensor for name, tensor in tensors.items() if isinstance(tensor, Tensor)}
    metadata = {VERSION_KEY: VERSION} | _header_of_copies(copied)
    reserved = {"__metadata__", _REFUSALS_KEY, *metadata}
    arrays: dict[str, tuple[str, Shape, int]] = {}
    whole: list[Stored] = []
    for name, tensor in tensors.items():
        if not isinstance(name, str) or name.encode(errors="ignore").decode() != name:
            raise Error(f"a tensor's name must be text, not {name!r}")
        if isinstance(tensor, Tensor):
            own, parts = {}, tensor.parts
        else:
            own = {
                key: (dtype, shape, prod(shape) * DTYPES[dtype].itemsize)
                for key, (dtype, shape) in layout(name, tensor).items()
            }
            metadata[next(iter(own))] = record(tensor)
            parts = () if tensor.format.is_plain else (record_array(name, tensor),)
        own |= {part.name: (part.dtype, part.shape, part.nbytes) for part in parts}
        if clash := [key for key in own if key in arrays or key in reserved]:
            raise Error(f"tensor {name!r} cannot be saved: the name {clash[0]!r} is taken")
        arrays |= own
        whole += parts

    header, positions = _header(arrays, metadata)
    with replacing(path) as file:
        file.write(header)
        for part in whole:
            _append(file, positions, part.name, part.read())
        for name, tensor in tensors.items():
            if isinstance(tensor, Tensor):
                continue
            keys = layout(name, tensor)
            for weights in tensor.matrices:
                for rows in [*row_chunks(weights.shape, PANEL, 1 << 20)] or [slice(0, 0)]:
                    for key, array in zip(keys, stored_rows(tensor, weights, rows), strict=True):
                        _append(file, positions, key, array)
                del weights  # before the next is made


def _header_of_copies(tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """Why tensors were refused, which their arrays alone may not show; and torchao's records."""
    refusals = {name: (t.kind, t.problem) for name, t in tensors.items() if t.problem}
    torchao = {
        name: first.metadata[name]
        for name in refusals
        if name in (first := tensors[name].parts[0]).metadata and first.name.endswith("_qdata")
    }
    lists = {_REFUSALS_KEY: refusals, "tensor_names": list(torchao)}
    return torchao | {key: json.dumps(value) for key, value in lists.items() if value}


def _header(
    arrays: dict[str, tuple[str, Shape, int]], metadata: dict[str, str]
) -> tuple[bytes, dict[str, int]]:
    """The start of the file, and where each array begins. The widest go first, to be aligned."""
    fields: dict[str, object] = {"__metadata__": metadata}
    offsets, end = {}, 0
    widths = {name: nbytes // max(1, prod(shape)) for name, (_, shape, nbytes) in arrays.items()}
    for name in sorted(arrays, key=lambda name: -widths[name]):
        dtype, shape, nbytes = arrays[name]
        offsets[name], end = end, end + nbytes
        fields[name] = {"dtype": dtype, "shape": shape, "data_offsets": (offsets[name], end)}
    text = json.dumps(fields, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > _LARGEST_HEADER:
        raise Error(
            f"these tensors need a header of {len(text):,} bytes, and safetensors allows "
            f"{_LARGEST_HEADER:,}: save them in several files, or under shorter names"
        )
    header = len(text).to_bytes(8, "little") + text
    return header, {name: len(header) + offset for name, offset in offsets.items()}


def _append(file: BinaryIO, positions: dict[str, int], name: str, array: Array) -> None:
    file.seek(positions[name])
    file.write(np.ascontiguousarray(array).reshape(-1).view(U8).data)
    positions[name] += array.nbytes


def check_version(path: Path, metadata: Mapping[str, str]) -> None:
    if (version := metadata.get(VERSION_KEY, VERSION)) not in _READABLE_VERSIONS:
        raise Error(
            f"{printable(path)} is in version {version!r} of Tilewright's format, and this release "
            f"reads up to version {VERSION}: upgrade Tilewright"
        )


def own_tensors(arrays: Mapping[str, Stored], k: int | None = None) -> dict[str, Tensor]:
    """Those that `write` or a swapped layer's state dict laid out.

    The first release's state dicts have the format in their names, and no record. Their rows have
    `k` elements, or else as many as fit.
    """
    tensors = {}
    for key, stored in arrays.items():
        stem = name = key.removesuffix(_ELEMENTS)
        if VERSION_KEY in stored.metadata and key in stored.metadata:
            text = stored.metadata[key]
        elif stem != key and stem in arrays and _is_record(arrays[stem]):
            text = arrays[stem].read().tobytes().decode(errors="replace")
        elif found := _FORMAT_IN_NAME.fullmatch(key):
            name, format = found[1], FORMATS[found[2]]
            columns = k or prod(stored.shape[-1:]) * 8 // format.bits
            text = record(Entry(format, (*stored.shape[:-1], columns)))
        else:
            continue
        if (known := _record(text)) and known.format.is_plain:
            stem = name = key
        tensors[name] = _own_tensor(stem, text, stored, arrays)
    return tensors


def _is_record(stored: Stored) -> bool:
    return stored.dtype == "U8" and len(stored.shape) == 1


def _own_tensor(name: str, text: str, first: Stored, arrays: Mapping[str, Stored]) -> Tensor:
    entry = _record(text)
    keys = [first.name, name, *(layout(name, entry) if entry else ())]
    parts = tuple(arrays[key] for key in dict.fromkeys(keys) if key in arrays)
    try:
        if entry is None:
            raise Error(f"its record gives no known format and shape: {text[:200]!r}")
        if not entry.format.is_plain and name in arrays and not _is_record(arrays[name]):
            raise Error(f"it is stored twice, as {first} and {arrays[name]}")
        return replace(_from_arrays(name, entry, arrays), parts=parts)
    except Error as error:
        return refused(parts, error)


def restore_refusals(tensors: dict[str, Tensor]) -> None:
    """A tensor that was refused stays so when its arrays have been copied into our file."""
    for name, tensor in tensors.items():
        if text := tensor.parts[0].metadata.get(_REFUSALS_KEY):
            match parse_json(text).get(name):
                case [str(kind), str(problem)]:
                    tensors[name] = Tensor(tensor.parts, None, kind, problem=printable(problem))


def _from_arrays(name: str, entry: Entry, arrays: Mapping[str, Stored]) -> Tensor:
    format, shape = entry.format, entry.shape
    for key in layout(name, entry):
        if key not in arrays:
            raise missing(key)
    sides = {plane.name: arrays[f"{name}:{plane.name}"] for plane in format.side_planes}
    with suppress(Error):  # the check below says more
        format = format.variant(held_as(format, key, shape, side) for key, side in sides.items())
    for key, (dtype, sizes) in layout(name, replace(entry, format=format)).items():
        part = arrays[key]
        if part.shape != sizes or (part.dtype != dtype and (part.dtype, dtype) != ("F32", "F64")):
            raise Error(
                f"its parts do not match: {format.name} weights {list(shape)} need "
                f"{dtype} {list(sizes)}, not {part}"
            )
    if format.is_plain:
        return plain(arrays[name], (arrays[name].dtype,))
    g_idx = arrays[f"{name}:g_idx"] if entry.has_g_idx else None
    return scaled(format, shape[-1], arrays[name + _ELEMENTS], sides, g_idx=g_idx)


def _record(text: str) -> Entry | None:
    try:
        fields = json.loads(text)
        format, shape = FORMATS[fields["format"]], tuple(fields["shape"])
        optional = set(fields.get("with", ()))
    except (LookupError, RecursionError, TypeError, ValueError):
        return None
    if len(shape) < 2 or not all(is_whole(size) and size >= 0 for size in shape):
        return None
    if not optional <= {"g_idx", *format.planes}:
        return None
    held = (p for p in format.side_planes if p.default is None or p.name in optional)
    return Entry(format.variant(held), shape, has_g_idx="g_idx" in optional)
