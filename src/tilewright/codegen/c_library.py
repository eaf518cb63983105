"""Ops that need the C library: the heap, printing, failing and most of `math`."""

from collections.abc import Sequence
from math import prod
from typing import Any

from xdsl.dialects.builtin import IntegerType, Signedness, VectorType, f32, f64
from xdsl.ir import Operation

from tilewright.codegen import arithmetic
from tilewright.codegen.constants import alignment_of
from tilewright.codegen.memory import load, store
from tilewright.codegen.symbols import Unsupported, encoded
from tilewright.codegen.views import advance, element_bytes, row_major, sizes_of, view_of
from tilewright.codegen.writer import Handler, Part, Parts, Writer, i64, stored_bytes
from tilewright.dialects.vector import PrintOp, PrintPunctuation
from tilewright.ir import types
from tilewright.ir.diagnostics import IRError

_MALLOC_ALIGNMENT = 16

FUNCTIONS = {
    **{f"math.{name}": name for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p")},
    **{f"math.{name}": name for name in ("atan2", "cbrt", "erf", "erfc")},
    **{
        f"math.{a}{f}{h}": a + f + h
        for a in ("", "a")
        for f in ("sin", "cos", "tan")
        for h in ("", "h")
    },
    "math.powf": "pow",
    "arith.remf": "fmod",
}
# Instructions on most CPUs, and calls on the others.
_MAY_CALL = {
    **{f"math.{name}": name for name in ("ceil", "floor", "trunc", "round", "roundeven", "fma")},
    "vector.fma": "fma",
}
_PUNCTUATION = {
    PrintPunctuation.NO_PUNCTUATION: "",
    PrintPunctuation.NEWLINE: "\n",
    PrintPunctuation.COMMA: ", ",
    PrintPunctuation.OPEN: "( ",
    PrintPunctuation.CLOSE: " )",
}


def _call(w: Writer, op: Operation, type: str, name: str, *arguments: Part) -> Part:
    callee = w.symbols.library(name, type, ", ".join(each.type for each in arguments), op)
    return w.invoke(type, callee, arguments)


def _for_precision(op: Operation, name: str) -> str:
    element = types.element_of(op.results[0].type)
    if element not in (f32, f64):
        raise Unsupported(op, f"the C library has no function for {element}")
    return f"{name}f" if element == f32 else name


def _math(w: Writer, op: Operation) -> Sequence[Parts]:
    type = op.results[0].type
    name, scalar = _for_precision(op, FUNCTIONS[op.name]), w.scalar_type(type)
    if not isinstance(type, VectorType):
        return [[_call(w, op, scalar, name, *w.flattened(op.operands))]]
    # A loop over the stack: LLVM is slow to compile many calls among long vectors.
    count, element = prod(type.get_shape()), type.element_type
    arrays = [w.scratch(count * stored_bytes(type)) for _ in op.operands]
    for operand, array in zip(op.operands, arrays, strict=True):
        store(w, w.parts[operand], array, type)
    with w.loop(i64(count)) as index:
        places = [advance(w, array, element, index) for array in arrays]
        value = _call(w, op, scalar, name, *(load(w, place, element)[0] for place in places))
        store(w, [value], places[0], element)
    return [load(w, arrays[0], type)]


def _may_call(w: Writer, op: Operation) -> Sequence[Parts]:
    w.symbols.reserve(_for_precision(op, _MAY_CALL[op.name]), op)
    return arithmetic.elementwise(w, op)


def _require(w: Writer, op: Operation, condition: Part, message: str) -> None:
    """Unless the condition holds, write a located error to standard error and abort."""
    holds, fails = w.branch(condition)
    w.start(fails)
    w.symbols.failures.append(failure := IRError(op, message))
    if w.backend.fail is not None:
        w.backend.fail(w, len(w.symbols.failures))
    else:
        text = f"{failure}\n"
        where = Part("ptr", w.symbols.string(text))
        _call(w, op, "i32", "fflush", Part("ptr", "null"))
        _call(w, op, "i64", "write", Part("i32", "2"), where, i64(len(encoded(text))))
        _call(w, op, "void", "abort")
    w.do("unreachable")
    w.start(holds)


def _assert(w: Writer, op: Any) -> Sequence[Parts]:
    _require(w, op, w.one(op.arg), op.msg.data)
    return []


def _alloc(w: Writer, op: Operation) -> Sequence[Parts]:
    type: Any = op.results[0].type
    sizes, alignment = (
        sizes_of(w, op, type, op.operands),
        max(alignment_of(op, type), _MALLOC_ALIGNMENT),
    )
    # Saturating, so that too large a size fails and doesn't wrap. No size is 0.
    total = i64(element_bytes(type))
    for size in sizes:
        total = w.call("i64", "llvm.umul.fix.sat", [total, size, Part("i32", "0")])
    total = w.call("i64", "llvm.umax", [total, i64(1)])
    total = w.call("i64", "llvm.uadd.sat", [total, i64(alignment - 1)])
    total = w.compute("i64", f"and {total}, {-alignment}")
    pointer = _call(w, op, "ptr", "aligned_alloc", i64(alignment), total)
    _require(w, op, w.compare("ne", pointer, Part("ptr", "null")), "out of memory")
    return [row_major(w, pointer, sizes).parts]


def _dealloc(w: Writer, op: Operation) -> Sequence[Parts]:
    _call(w, op, "void", "free", view_of(w, op.operands[0]).pointer)
    return []


def _print(w: Writer, op: PrintOp) -> Sequence[Parts]:
    format, values = _PUNCTUATION[op.punctuation.data], []
    if op.string_literal is not None:
        format, values = "%s", [Part("ptr", w.symbols.string(op.string_literal.data))]
    elif op.source is not None:
        type = op.source.type
        if type in w.floats:
            format, values = f"%g{format}", [w.convert("fpext", w.one(op.source), "double")]
        elif isinstance(type, VectorType) or not types.is_integer(type):
            raise Unsupported(op, f"this target cannot print {type}")
        else:
            is_signed = (
                isinstance(type, IntegerType)
                and type.signedness.data is not Signedness.UNSIGNED
                and type.bitwidth > 1
            )
            format = ("%lld" if is_signed else "%llu") + format
            values = [w.convert("sext" if is_signed else "zext", w.one(op.source), "i64")]
    printf = w.symbols.library("printf", "i32", "ptr, ...", op)
    w.invoke("i32 (ptr, ...)", printf, [Part("ptr", w.symbols.string(format)), *values])
    return []


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(FUNCTIONS, _math),
    **dict.fromkeys(_MAY_CALL, _may_call),
    "cf.assert": _assert,
    "memref.alloc": _alloc,
    "memref.dealloc": _dealloc,
    "vector.print": _print,
}
