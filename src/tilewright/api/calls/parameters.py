"""Arrays and numbers as a compiled function takes them. The rules are those of `tw.run`."""

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType, TensorType, VectorType
from xdsl.ir import Attribute, SSAValue

from tilewright.dialects.func import FuncOp
from tilewright.dialects.linalg import DestinationOp
from tilewright.errors import Error
from tilewright.formats.arrays import address, as_array, dense
from tilewright.formats.dtypes import U8, Array
from tilewright.formats.float_mode import default_float_mode
from tilewright.formats.torch_tensors import is_tensor
from tilewright.interpreter import exchange
from tilewright.interpreter.calling import located_at
from tilewright.interpreter.core.kinds import kind_of
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.options import Options
from tilewright.ir import types
from tilewright.ir.diagnostics import IRError
from tilewright.ir.layouts import is_row_major, layout_of, may_be_equal, packed_strides

_VIEWS = {f"memref.{n}" for n in ("subview", "cast", "collapse_shape", "expand_shape", "transpose")}
_READ_THEIR_FIRST = {
    *("memref.load", "memref.dim", "memref.copy", "affine.load", "affine.vector_load"),
    *("vector.load", "vector.maskedload", "vector.gather", "vector.transfer_read"),
}


class Port:
    """An argument or a result."""

    def __init__(self, function: FuncOp, type: Attribute, what: str) -> None:
        element = types.element_of(type)
        is_shaped = isinstance(type, TensorType | MemRefType | VectorType)
        is_strided = not isinstance(type, MemRefType) or layout_of(type) is not None
        if not (is_shaped or type == element) or types.is_scalable(type) or not is_strided:
            raise IRError(function, f"{what} is a {type}, which Python cannot pass")
        with located_at(function):
            self.kind = kind_of(type)
        self.type, self.what, self.dtype = type, what, self.kind.dtype
        self.is_number = not is_shaped
        self.shape = (*types.shape_of(type), *types.shape_of(element))
        self.dynamic = [axis for axis, size in enumerate(self.shape) if size == DYNAMIC_INDEX]
        self.layout = None
        if isinstance(type, MemRefType) and not is_row_major(type):
            self.layout = layout_of(type)
            if element != self.kind.type:
                raise IRError(function, f"{what} is a {type}, which Python cannot pass")

    def finished(self, array: Array) -> Any:
        """From its bits in memory, to what `tw.run` would give."""
        kind = self.kind
        if kind.is_unsigned:
            array = array.view(f"u{array.itemsize}")
        elif not (kind.is_float or kind.fills_bytes):
            array = kind.from_bits(array.view(f"u{array.itemsize}"))
        return array[()] if self.is_number else array


class Parameter(Port):
    def __init__(self, function: FuncOp, number: int) -> None:
        argument = function.body.blocks[0].args[number]
        super().__init__(function, argument.type, f"argument {number} of @{function.sym_name.data}")
        self.name, self.is_memory = f"arg{number}", isinstance(self.type, MemRefType)
        self.may_change = self.is_memory and _may_be_written(argument)
        kind, offset = self.kind, self.layout.offset if self.layout else 0
        self._offset = 0 if offset == DYNAMIC_INDEX else offset
        self._fits_dtype = kind.fills_bytes or kind.is_float or kind.bits == 1  # all of its values
        # Whether any dense array of the dtype is read as it lies.
        self.is_simple = self.layout is None and self._fits_dtype

    def convert(
        self, given: object, changed: list[tuple["Parameter", Array, Array]], *, is_dense: bool
    ) -> Array:
        """If the program may change a copy in place of the array, that is added to `changed`."""
        array = as_array(given, self.what)
        if not self.is_memory:
            is_ready = array.dtype == self.dtype and self._fits_dtype
            return dense(array if is_ready else self._converted(array), self.dtype)
        if not (isinstance(given, np.ndarray) or is_tensor(given)):
            raise Error(f"{self.what} must be a NumPy array, not {given.__class__.__name__}")
        self.check_shape(array.shape)
        exchange.check_dtype(array, self.kind, self.what)
        is_locked = not array.flags.writeable or (is_tensor(given) and given.is_neg())  # type: ignore[attr-defined]
        is_plain = array.dtype.isnative and array.flags.aligned and self._fits_dtype
        can_lie = not is_dense or (array.flags.c_contiguous and not self._offset)
        if is_plain and can_lie and self._allows(array) and not (is_locked and self.may_change):
            return array
        copy = np.array(array, array.dtype.type, order="C")
        self.check_dense(copy.shape, may_move=not is_dense)
        if self.may_change:
            changed.append((self, copy, array))
        return copy

    @default_float_mode()
    @np.errstate(all="ignore")
    def _converted(self, array: Array) -> Array:
        value = exchange.value_argument(Machine(Options()), array, self.type, self.what, 1)
        return value.data[0, ...]

    def bring_back(self, copy: Array, array: Array) -> None:
        if array.dtype == self.dtype:
            copy = self.finished(copy).view(self.dtype)
        axes = zip(array.shape, array.strides, strict=True)
        is_broadcast = any(size > 1 and not stride for size, stride in axes)
        if array.flags.writeable and not is_broadcast:
            array[...] = copy
        elif copy.tobytes() != array.astype(copy.dtype).tobytes():
            why = "broadcast" if array.flags.writeable else "read-only"
            raise Error(f"{self.what} is {why}, but the program writes it")

    def check_shape(self, shape: tuple[int, ...]) -> None:
        if not may_be_equal(shape, self.shape):
            raise Error(f"{self.what} has type {self.type}, but was given shape {shape}")

    def check_dense(self, shape: tuple[int, ...], *, may_move: bool = False) -> None:
        """That the type allows a dense array. `may_move` is whether a pointer can lie before it."""
        self.check_shape(shape)
        if not self._allows_strides(shape, packed_strides(shape)) or (
            self._offset and not may_move
        ):
            raise Error(f"{self.what} has type {self.type}, and the array does not lie that way")

    def fields(self, shape: Sequence[int], strides: Sequence[int] | None = None) -> dict[str, int]:
        """What follows its pointer, by the names in the header. Strides count elements."""
        fields = {f"{self.name}_size{axis}": shape[axis] for axis in self.dynamic}
        if self.layout is not None:
            for axis, stride in enumerate(strides or packed_strides(shape)):
                if self.layout.strides[axis] == DYNAMIC_INDEX:
                    fields[f"{self.name}_stride{axis}"] = stride
            if self.layout.offset == DYNAMIC_INDEX:
                fields[f"{self.name}_offset"] = 0
        return fields

    def words(self, array: Array) -> list[int]:
        """For the host."""
        if self.is_number:
            return [word_of(array)]
        if self.layout is None:
            return [address(array), *[array.shape[axis] for axis in self.dynamic]]
        fields = self.fields(array.shape, [stride // array.itemsize for stride in array.strides])
        return [address(array) - self._offset * array.itemsize, *fields.values()]

    def _allows(self, array: Array) -> bool:
        if self.layout is None or not array.size:
            return bool(array.flags.c_contiguous)
        strides = (stride // array.itemsize for stride in array.strides)
        return self._allows_strides(array.shape, strides)

    def _allows_strides(self, shape: Sequence[int], strides: Iterable[int]) -> bool:
        stated = self.layout.strides if self.layout and all(shape) else ()
        axes = zip(shape, stated, strides, strict=False)
        return all(size == 1 or stride in (DYNAMIC_INDEX, own) for size, stride, own in axes)


def word_of(number: Array) -> int:
    """Its bits. Those of an integer are its signed value."""
    return int(number.view(f"i{number.itemsize}"))


def as_bytes(array: Array) -> Array:
    return array.reshape(-1).view(U8)


def as_torch(result: Any) -> Any:
    """A number, or an array of a type that torch lacks, stays as it is."""
    torch = sys.modules["torch"]
    if not isinstance(result, np.ndarray) or not hasattr(torch, result.dtype.name):
        return result
    bits = torch.from_numpy(result.view(f"i{result.itemsize}"))
    return bits.view(getattr(torch, result.dtype.name))


def _may_be_written(argument: SSAValue) -> bool:
    views = [argument]
    for view in views:
        for use in view.uses:
            op = use.operation
            if op.name in _VIEWS:
                views += op.results
            elif isinstance(op, DestinationOp):
                if use.index >= len(op.ins):
                    return True
            elif op.name == "bufferization.to_tensor":
                if "writable" in op.properties:
                    return True
            elif use.index or op.name not in _READ_THEIR_FIRST:
                return True
    return False
