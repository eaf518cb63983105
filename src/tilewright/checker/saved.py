"""A mismatch as a JSON file: both programs, the function, and its input bit for bit."""

import json
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from math import prod
from typing import Any

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType, UnrankedMemRefType, UnrankedTensorType
from xdsl.ir import Attribute

from tilewright.checker.execution import Version
from tilewright.checker.functions import argument_lanes, is_kernel
from tilewright.checker.globals import variable_type
from tilewright.checker.inputs import (
    Answers,
    Elements,
    Inputs,
    Memory,
    element_shape,
    held_as,
    kind_in,
    static_shape,
)
from tilewright.checker.numbers import Flavour
from tilewright.checker.strides import layout_for
from tilewright.checker.verdicts import Finding
from tilewright.errors import Error
from tilewright.formats.dtypes import Array
from tilewright.interpreter.core.faults import Unsupported
from tilewright.ir.diagnostics import Source
from tilewright.ir.layouts import may_be_equal

_FORMAT, _VERSION = "tilewright-check", 1


def to_json(finding: Finding, before: Source, after: Source) -> str:
    assert finding.inputs is not None
    inputs = finding.inputs
    record = {
        "format": _FORMAT,
        "version": _VERSION,
        "function": finding.function,
        "verdict": finding.kind,
        "reason": finding.reason,
        "vscale": inputs.vscale,
        "launch": list(inputs.launch),
        "arguments": [_argument_record(inputs, i) for i in range(len(inputs.arguments))],
        "globals": {
            name: {"type": str(each.type), **_array_record(each.data)}
            for name, each in inputs.globals.items()
        },
        **({"answers": _answers_record(inputs.answers)} if inputs.answers else {}),
        **{
            key: {"name": source.name, "first_line": source.first_line, "text": source.text}
            for key, source in (("before", before), ("after", after))
        },
    }
    return json.dumps(record, indent=1) + "\n"


def _answers_record(answers: Answers) -> dict[str, Any]:
    return asdict(answers) | {"flavour": answers.flavour.name}


def _answers(record: Any) -> Answers:
    seed = _numbers(record["seed"])
    least, most, extent = _numbers([record[key] for key in ("least", "most", "extent")])
    _require(least <= most and min(extent, *seed, 0) >= 0, "the outside world")
    flavour, is_wild = Flavour[record["flavour"]], _of(bool, record["is_wild"])
    constants = tuple(_of(int, each) for each in _of(list, record["constants"]))
    return Answers(seed, flavour, least, most, is_wild, extent, constants)


def _argument_record(inputs: Inputs, position: int) -> dict[str, Any]:
    argument = inputs.arguments[position]
    record: dict[str, Any] = {"type": str(argument.type)}
    if isinstance(argument, Memory):
        record |= {key: getattr(argument, key) for key in ("owner", "base", "offset")}
        record |= {"sizes": argument.sizes, "strides": argument.strides}
    if (data := inputs.arrays().get(position)) is not None:
        record |= _array_record(data)
    return record


def _array_record(data: Array) -> dict[str, Any]:
    size = data.itemsize
    packed = zlib.compress(data.view(f"u{size}").astype(f"<u{size}").tobytes())
    return {"shape": data.shape, "data": b64encode(packed).decode()}


class _Damaged(Exception):
    pass


_DAMAGE = (_Damaged, KeyError, TypeError, ValueError, RecursionError, zlib.error, Unsupported)


@dataclass(frozen=True)
class Saved:
    name: str
    function: str
    before: Source
    after: Source
    _record: dict[str, Any]

    @classmethod
    def read(cls, name: str, data: bytes) -> "Saved":
        try:
            record = json.loads(data)
        except (ValueError, RecursionError):
            raise Error(f"{name} is not a saved difference: it is not valid JSON") from None
        if not isinstance(record, dict) or record.get("format") != _FORMAT:
            raise Error(f"{name} is not a difference that `tilewright check --save` wrote")
        if record.get("version") != _VERSION:
            found = record.get("version")
            raise Error(f"{name} has version {found}, and this release reads version {_VERSION}")
        try:
            before, after = (
                Source(_of(str, each["name"]), _of(str, each["text"]), _of(int, each["first_line"]))
                for each in (record["before"], record["after"])
            )
            return cls(name, _of(str, record["function"]), before, after, record)
        except _DAMAGE as error:
            raise _damaged(name, error) from None

    def inputs(self, versions: tuple[Version, Version], max_memory: int) -> Inputs:
        function = versions[0].function
        types = function.function_type.inputs.data
        try:
            records = self._record["arguments"]
            if [each["type"] for each in records] != list(map(str, types)):
                raise Error(f"{self.name} was saved for another signature of {self.function}")
            vscale = self._record["vscale"]
            launch = _numbers(self._record["launch"])
            _require(vscale is None or 1 <= _of(int, vscale) <= 2**16, "vscale")
            _require(len(launch) == 6 * is_kernel(function), "the launch")
            _require(all(0 < size <= 2**16 for size in launch), "the launch")
            arguments: list[Elements | Memory] = []
            buffers: dict[int, Array] = {}
            for position, (type, record) in enumerate(zip(types, records, strict=True)):
                if isinstance(held_as(type), MemRefType | UnrankedMemRefType):
                    if record["owner"] == position:
                        buffers[position] = _array(record, type, max_memory).ravel()
                    arguments.append(_memory(record, type, buffers, vscale or 1))
                else:
                    data = _array(record, type, max_memory)
                    _require(
                        data.ndim > 0 and len(data) in (1, argument_lanes(function)), "the lanes"
                    )
                    shape = static_shape(type, vscale or 1) + element_shape(type, vscale or 1)
                    is_unranked = isinstance(type, UnrankedTensorType)
                    _require(is_unranked or may_be_equal(data.shape[1:], shape), "a shape")
                    arguments.append(Elements(type, data))
            state = dict(self._globals(versions, max_memory))
            answers = _answers(self._record["answers"]) if "answers" in self._record else None
        except _DAMAGE as error:
            raise _damaged(self.name, error) from None
        return Inputs(tuple(arguments), buffers, vscale, launch, state, answers)

    def _globals(
        self, versions: tuple[Version, Version], max_memory: int
    ) -> Iterator[tuple[str, Elements]]:
        for name, record in _of(dict, self._record.get("globals", {})).items():
            type, other = (variable_type(each.symbols.get(name)) for each in versions)
            if type is None or type != other or str(type) != record["type"]:
                raise Error(f"{self.name} was saved for another definition of {name}")
            data = _array(record, type, max_memory)
            _require(data.shape == (1, *static_shape(type, 1), *element_shape(type, 1)), "a shape")
            yield name, Elements(type, data)


def _memory(record: Any, type: Attribute, buffers: dict[int, Array], vscale: int) -> Memory:
    owner, base, offset = _numbers([record[key] for key in ("owner", "base", "offset")])
    memory = Memory(
        type, owner, base, offset, _numbers(record["sizes"]), _numbers(record["strides"])
    )
    _require(len(memory.sizes) == len(memory.strides), "a rank")
    _require(min(memory.sizes, default=0) >= 0 and DYNAMIC_INDEX not in memory.strides, "a size")
    if isinstance(type, MemRefType):
        layout = layout_for(type)
        _require(may_be_equal(memory.sizes, type.get_shape()), "a shape")
        stated = layout.offset, *layout.strides
        _require(may_be_equal((offset, *memory.strides), stated), "a layout")
    (first, end), cells = memory.reach(), buffers[owner]
    _require(cells.dtype == kind_in(type).dtype, "a buffer's type")
    _require(
        first >= 0 and end * prod(element_shape(type, vscale)) <= len(cells), "a buffer's size"
    )
    return memory


def _array(record: Any, type: Attribute, max_memory: int) -> Array:
    kind, shape = kind_in(type), _numbers(record["shape"])
    size = prod(shape) * kind.dtype.itemsize
    _require(min(shape, default=0) >= 0, "a shape")
    if size > max_memory:
        raise Error(f"the saved input passes the memory limit of {max_memory} bytes")
    stream = zlib.decompressobj()
    data = stream.decompress(b64decode(record["data"], validate=True), size + 1)
    _require(len(data) == size and stream.eof, "the length of some data")
    return kind.from_bits(np.frombuffer(data, f"<u{kind.dtype.itemsize}")).reshape(shape)


def _of(type: type, value: Any) -> Any:
    _require(isinstance(value, type), f"the value {value!r:.40}")
    return value


def _numbers(values: Any) -> tuple[int, ...]:
    _require(all(abs(_of(int, value)) < 2**62 for value in _of(list, values)), "a number")
    return tuple(values)


def _require(holds: bool, what: str) -> None:
    if not holds:
        raise _Damaged(f"{what} is wrong")


def _damaged(name: str, error: Exception) -> Error:
    return Error(
        f"{name} is damaged: {f'it lacks {error}' if isinstance(error, KeyError) else error}"
    )
