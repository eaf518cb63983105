"""Arrays of terms that pass for NumPy's, so that the interpreter's own code can run on them.

Whatever they cannot do exactly raises `Unprovable`.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from itertools import accumulate, product
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tilewright.checker.proof.terms import core, integers
from tilewright.checker.proof.terms.core import Number, Term, Unprovable, bounds, choose, not_
from tilewright.checker.proof.terms.integers import at_most, equal, less, wrap
from tilewright.formats.dtypes import Array, DType

_BOOL, _FLOAT64 = np.dtype(bool), np.dtype(np.float64)
# For what the interpreter holds as Python's integers or as whole float64s, such as doubts.
EXACT = np.dtype(object)


class NotConstant(Unprovable):
    pass


def _shift(function: Callable[..., Number]) -> Callable[..., Number]:
    """NumPy shifts every bit out if the amount is too large, or negative."""
    return lambda x, amount: function(x, integers.minimum(wrap(amount, 64, signed=False), 64))


_PREDICATES: dict[Any, Callable[..., Number]] = {
    np.equal: equal,
    np.not_equal: lambda a, b: not_(equal(a, b)),
    np.less: less,
    np.less_equal: at_most,
    np.greater: lambda a, b: less(b, a),
    np.greater_equal: lambda a, b: at_most(b, a),
    np.isinf: lambda x: 0,
}
_ON_INTEGERS: dict[np.ufunc, Callable[..., Number]] = _PREDICATES | {
    np.add: core.add,
    np.subtract: core.subtract,
    np.multiply: core.multiply,
    np.negative: partial(core.subtract, 0),
    np.positive: lambda x: x,
    np.absolute: integers.absolute,
    np.minimum: integers.minimum,
    np.maximum: integers.maximum,
    np.floor_divide: integers.floor_divide,
    np.remainder: integers.modulo,
    np.fmod: integers.remainder,
    np.left_shift: _shift(integers.shift_left),
    np.right_shift: _shift(integers.shift_right),
    np.bitwise_and: integers.bitwise_and,
    np.bitwise_or: integers.bitwise_or,
    np.bitwise_xor: integers.bitwise_xor,
    np.invert: partial(core.subtract, -1),
    np.bitwise_count: lambda x: integers.count_ones(integers.absolute(x)),
}
_ON_CONDITIONS: dict[Any, Callable[..., Number]] = {
    **_PREDICATES,
    np.bitwise_and: core.and_,
    np.logical_and: core.and_,
    np.bitwise_or: core.or_,
    np.logical_or: core.or_,
    np.bitwise_xor: _PREDICATES[np.not_equal],
    np.invert: not_,
}
# These only move elements.
_MOVING_FUNCTIONS = {np.broadcast_to, np.expand_dims, np.moveaxis, np.ravel, np.repeat}
_MOVING_METHODS = {"copy", "ravel", "repeat", "reshape", "swapaxes", "transpose"}


def _holds_bits(dtype: DType) -> bool:
    return dtype.kind not in "biuO"


def _cast(x: Number, dtype: DType) -> Number:
    if dtype.kind in "bO":
        return x if dtype == EXACT else not_(equal(x, 0))
    return wrap(x, 8 * dtype.itemsize, signed=dtype.kind == "i")


def each(function: Callable[..., Number], *arrays: Any) -> Array:
    """Elementwise, on plain arrays of numbers and terms."""
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


class TermArray(NDArrayOperatorsMixin):
    """`items` holds each element of a `dtype` array: an integer's value, or a float's bits."""

    def __init__(self, items: Any, dtype: DType) -> None:
        self.items: Array = np.asarray(items, object)
        self.dtype = dtype

    def __getattr__(self, name: str) -> Any:
        if name in ("shape", "ndim", "size"):
            return getattr(self.items, name)
        if name in _MOVING_METHODS:
            return lambda *a, **k: TermArray(getattr(self.items, name)(*a, **k), self.dtype)
        if name.startswith("__"):
            raise AttributeError(name)
        raise Unprovable(f"there is no model of an array's {name}")

    def __len__(self) -> int:
        return len(self.items)

    def __iter__(self) -> Iterator["TermArray"]:
        return (self[i] for i in range(len(self)))

    @property
    def is_constant(self) -> bool:
        return not any(isinstance(x, Term) for x in self.items.flat)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Array:
        if not self.is_constant:
            raise NotConstant("a number that varies is used where only a constant is modelled")
        if self.dtype == EXACT:
            return self.items
        word = f"u{self.dtype.itemsize}" if _holds_bits(self.dtype) else self.dtype
        return self.items.astype(word).view(self.dtype)

    def __bool__(self) -> bool:
        return bool(np.asarray(self))

    def __int__(self) -> int:
        return int(self.item())

    def item(self) -> Any:
        return np.asarray(self).item()

    # The interpreter asks these two in order to skip work, as it would of a value with many lanes.

    def any(self, axis: int | None = None) -> Any:
        """Without an axis: whether one may be true."""
        if axis is not None:
            return np.logical_or.reduce(self.astype(bool), axis)
        return any(x != 0 for x in self.items.flat)

    def all(self) -> bool:
        """Whether all are surely true."""
        return all(isinstance(x, int) and x != 0 for x in self.items.flat)

    def min(self, axis: int) -> Any:
        return np.minimum.reduce(self, axis)

    def clip(self, low: int, high: int) -> Any:
        return np.minimum(np.maximum(self, low), high)

    def astype(self, dtype: Any, copy: bool = True) -> "TermArray":
        dtype = EXACT if np.dtype(dtype) == _FLOAT64 else np.dtype(dtype)
        if _holds_bits(self.dtype) or _holds_bits(dtype):
            raise Unprovable("there is no model of this use of floats")
        return self._as(dtype)

    def view(self, dtype: Any) -> "TermArray":
        if EXACT in (self.dtype, dtype) or np.dtype(dtype).itemsize != self.dtype.itemsize:
            raise Unprovable("there is no model of this view of an array")
        return self._as(np.dtype(dtype))

    def _as(self, dtype: DType) -> "TermArray":
        if dtype in (self.dtype, EXACT):
            return TermArray(self.items, dtype)
        return TermArray(each(partial(_cast, dtype=dtype), self.items), dtype)

    def __getitem__(self, key: Any) -> "TermArray":
        if (indices := _symbolic(key)) is None:
            return TermArray(self.items[_plain(key)], self.dtype)
        found = np.empty(indices[0].shape + self.shape[len(indices) :], object)
        for place in np.ndindex(indices[0].shape):
            (_, first), *others = _candidates([index[place] for index in indices], self.shape)
            part = self.items[first]
            for is_it, at in others:
                part = each(choose, is_it, self.items[at], part)
            found[(*place, ...)] = part
        return TermArray(found, self.dtype)

    def __setitem__(self, key: Any, value: Any) -> None:
        parts = lifted(value, self.dtype).items
        if (indices := _symbolic(key)) is None:
            self.items[_plain(key, keeps_array=True)] = parts
            return
        parts = np.broadcast_to(parts, indices[0].shape + self.shape[len(indices) :])
        for place in np.ndindex(indices[0].shape):
            for is_it, at in _candidates([index[place] for index in indices], self.shape):
                self.items[_plain(at, keeps_array=True)] = each(
                    choose, is_it, parts[place], self.items[at]
                )

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        if method == "__call__" and not options:
            if ufunc is np.divmod:
                return np.floor_divide(*inputs), np.remainder(*inputs)
            return _applied(ufunc, inputs)
        if (
            method not in ("reduce", "accumulate")
            or set(options) != {"axis"}
            or options["axis"] is None
        ):
            raise Unprovable(f"there is no model of {ufunc.__name__}.{method}")
        terms: Any = self
        if ufunc in (np.add, np.multiply) and self.dtype != EXACT:  # NumPy widens them
            terms = self.astype(np.uint64 if self.dtype.kind == "u" else np.int64)
        rows = np.moveaxis(terms, options["axis"], 0)
        if method == "reduce":
            return reduce(ufunc, rows)
        return np.stack(list(accumulate(rows, ufunc)), options["axis"])

    def __array_function__(self, function: Any, types: Any, args: Any, options: Any) -> Any:
        first, *rest = args
        if function in _MOVING_FUNCTIONS and first is self:
            return TermArray(function(self.items, *rest, **options), self.dtype)
        if function in (np.concatenate, np.stack):
            items = [lifted(part, self.dtype).items for part in first]
            return TermArray(function(items, *rest, **options), self.dtype)
        if function not in _FUNCTIONS or options:
            raise Unprovable(f"there is no model of {function.__name__}")
        return _FUNCTIONS[function](*args)


def lifted(array: Any, dtype: DType | None = None) -> TermArray:
    """Without a `dtype` that says otherwise, float64s are numbers and not bits."""
    if isinstance(array, TermArray):
        found = array
    elif (array := np.asarray(array)).dtype == _FLOAT64 and (dtype is None or dtype != _FLOAT64):
        found = TermArray(each(_whole, array), EXACT)
    else:
        word = f"u{array.itemsize}" if _holds_bits(array.dtype) else array.dtype
        found = TermArray(each(int, array.view(word)), array.dtype)
    if dtype is None or dtype == found.dtype:
        return found
    if dtype != EXACT and not np.can_cast(found.dtype, dtype):
        raise Unprovable(f"there is no model of mixing {found.dtype} with {dtype}")
    return found.astype(dtype)


def _whole(number: float) -> int:
    if not number.is_integer():
        raise Unprovable("there is no model of this use of floats")
    return int(number)


def _common_type(operands: Sequence[Any]) -> DType:
    """As in NumPy, a Python integer takes the type of the other operands."""
    found = np.result_type(*(x.dtype if isinstance(x, TermArray) else x for x in operands))
    has_bits = any(isinstance(x, TermArray) and _holds_bits(x.dtype) for x in operands)
    return EXACT if found == _FLOAT64 and not has_bits else found


def _applied(ufunc: np.ufunc, inputs: Sequence[Any]) -> TermArray:
    dtype = _common_type(inputs)
    table = _ON_CONDITIONS if dtype == _BOOL else _ON_INTEGERS
    if _holds_bits(dtype) or ufunc not in table:
        raise Unprovable(f"there is no model of {ufunc.__name__} on {dtype}")
    function, operands = table[ufunc], [lifted(x, EXACT).items for x in inputs]
    if ufunc in _PREDICATES or dtype.kind in "bO":
        return TermArray(each(function, *operands), _BOOL if ufunc in _PREDICATES else dtype)
    dtype = np.dtype(np.uint8) if ufunc is np.bitwise_count else dtype
    return TermArray(each(lambda *xs: _cast(function(*xs), dtype), *operands), dtype)


def _where(condition: Any, a: Any, b: Any) -> TermArray:
    """A side that is never chosen may hold anything, such as an infinite doubt."""
    dtype, condition = _common_type((a, b)), lifted(condition, _BOOL)
    if not condition.any():
        a = np.zeros(a.shape if hasattr(a, "shape") else (), np.uint8)
        sides = [lifted(a), lifted(b, dtype if _holds_bits(dtype) else None)]
    else:
        sides = [lifted(side, dtype if _holds_bits(dtype) else EXACT) for side in (a, b)]
    return TermArray(each(choose, condition.items, *(side.items for side in sides)), dtype)


def _broadcast(*arrays: Any) -> list[Any]:
    shape = np.broadcast_shapes(*(array.shape for array in arrays))
    return [np.broadcast_to(array, shape) for array in arrays]


_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.where: _where,
    np.broadcast_arrays: _broadcast,
    np.cumsum: lambda array, axis: np.add.accumulate(array, axis),
    np.isin: lambda array, options: reduce(
        np.logical_or, (array == each for each in options), np.zeros(array.shape, bool)
    ),
}


def _symbolic(key: Any) -> Sequence[Any] | None:
    """The indices along the first axes, in one shape, if any depends on the inputs."""
    parts = key if isinstance(key, tuple) else (key,)
    if all(not isinstance(part, TermArray) or part.is_constant for part in parts):
        return None
    if not all(hasattr(part, "dtype") and part.dtype.kind == "i" for part in parts):
        raise Unprovable("there is no model of this way to index an array")
    return np.broadcast_arrays(*(lifted(part).items for part in parts))


def _plain(key: Any, keeps_array: bool = False) -> tuple[Any, ...]:
    """With an ellipsis, even one element is an array, and so is copied rather than nested."""
    parts = key if isinstance(key, tuple) else (key,)
    plain = tuple(np.asarray(part) if isinstance(part, TermArray) else part for part in parts)
    return (*plain, ...) if keeps_array and not any(part is ... for part in plain) else plain


def _candidates(
    indices: Sequence[Number], shape: Sequence[int]
) -> Iterator[tuple[Number, tuple[int, ...]]]:
    """Each place that the indices may name, after the condition that they do."""
    ranges = [range(low, high + 1) for low, high in map(bounds, indices)]
    if any(each.start < 0 or each.stop > size for each, size in zip(ranges, shape, strict=False)):
        raise Unprovable("an index may lie outside its array")
    for at in product(*ranges):
        yield core.all_of(map(equal, indices, at)), at
