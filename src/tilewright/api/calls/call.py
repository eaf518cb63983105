"""What every way of calling shares: arguments, their checks, errors and the disk cache."""

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import ModuleOp

from tilewright.api.calls.parameters import Parameter, Port, as_torch, word_of
from tilewright.dialects.func import FuncOp
from tilewright.errors import Error
from tilewright.formats.dtypes import Array
from tilewright.formats.torch_tensors import is_tensor
from tilewright.ir.diagnostics import LocatedError, Position, position_of
from tilewright.runtime.cache import cached_object
from tilewright.runtime.programs.sizes import Sizes
from tilewright.targets.target import Target


class Call(ABC):
    """`function` is as the user wrote it, and stays so. `module` gives a copy to lower."""

    needs_dense = False
    plan: Mapping[str, Any]

    def __init__(self, function: FuncOp, module: Callable[[], ModuleOp], target: Target) -> None:
        position = position_of(function)
        assert position is not None
        self.function, self.module, self.target = function, module, target
        self.name, self.source = function.sym_name.data, position.source
        type = function.function_type
        self.parameters = [Parameter(function, i) for i in range(len(type.inputs))]
        self.results = [
            Port(function, each, f"result {i} of @{self.name}")
            for i, each in enumerate(type.outputs)
        ]

    def __call__(self, args: Sequence[Any], threads: int | None) -> Any:
        self.check_count(args)
        arrays, changed, is_torch = [], list[tuple[Parameter, Array, Array]](), False
        for each, given in zip(self.parameters, args):  # noqa: B905
            if (
                type(given) is np.ndarray
                and given.dtype is each.dtype
                and each.is_simple
                and given.flags.carray
            ):
                arrays.append(given)
            else:
                is_torch |= is_tensor(given)
                arrays.append(each.convert(given, changed, is_dense=self.needs_dense))
        results = self.run(arrays, threads)
        for each, copy, array in changed:
            each.bring_back(copy, array)
        return packed([*map(as_torch, results)] if is_torch else results)

    @abstractmethod
    def run(self, arrays: Sequence[Array], threads: int | None) -> list[Any]: ...

    def check_count(self, args: Sequence[Any]) -> None:
        if len(args) != len(self.parameters):
            listed = ", ".join(str(each.type) for each in self.parameters)
            raise Error(f"@{self.name} takes ({listed}), but was given {len(args)} arguments")

    def checked_sizes(self, arrays: Sequence[Any]) -> Sizes:
        """Raises unless these fit the signature and each other."""
        fields: dict[str, int] = {}
        for each, array in zip(self.parameters, arrays, strict=True):
            each.check_shape(tuple(array.shape))
            fields |= {each.name: word_of(array)} if each.is_number else each.fields(array.shape)
        sizes = Sizes(self.plan["sizes"], fields)
        for check in self.plan["checks"]:
            if not sizes[check["holds"]]:
                compared = " with ".join(map(str, sizes.of(check["compared"])))
                shapes = ", ".join(
                    str(array[()] if each.is_number else tuple(array.shape))
                    for each, array in zip(self.parameters, arrays, strict=True)
                )
                message = f"@{self.name} cannot take {shapes}: {check['message']}"
                raise self.error(check, message + f" (it compared {compared})" * bool(compared))
        return sizes

    def error(self, place: Mapping[str, Any], message: str) -> Error:
        if "line" not in place:
            return Error(message)
        before = self.source.text.split("\n")[: place["line"] - 1]
        offset = sum(map(len, before)) + len(before) + place["column"] - 1
        return LocatedError(Position(self.source, offset), message)

    def cached(self, compile: Callable[[], tuple[object, bytes]]) -> tuple[Any, bytes]:
        """A description, and machine code."""

        def joined() -> bytes:
            description, code = compile()
            return json.dumps(description).encode() + b"\0" + code

        key = self.target.description, self.target.machine, self.name, self.source.text
        description, _, code = cached_object(f"program {key!a}", joined).partition(b"\0")
        return json.loads(description), code


def packed(results: Sequence[Any]) -> Any:
    return tuple(results) if len(results) > 1 else results[0] if results else None
