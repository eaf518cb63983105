"""Ops that need the C library: the heap, printing, failing and most of `math`."""

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import IntegerType, Signedness, VectorType, f32, f64
from xdsl.ir import Operation

from tilewright.codegen import arithmetic
from tilewright.codegen.constants import alignment_of
from tilewright.codegen.symbols import Unsupported, encoded
from tilewright.codegen.views import element_bytes, row_major, sizes_of, view_of
from tilewright.codegen.writer import Handler, Part, Parts, Writer, i64
from tilewright.dialects import types
from tilewright.dialects.diagnostics import IRError
from tilewright.dialects.vector import PrintOp, PrintPunctuation

_MALLOC_ALIGNMENT = 16

_FUNCTIONS = {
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
    name, scalar = _for_precision(op, _FUNCTIONS[op.name]), w.scalar_type(type)
    if not isinstance(type, VectorType):
        return [[_call(w, op, scalar, name, *w.flattened(op.operands))]]
    results = []
    for rows in zip(*(w.parts[operand] for operand in op.operands), strict=True):
        result = rows[0]
        for lane in range((type.get_shape() or (1,))[-1]):
            inputs = [w.compute(scalar, f"extractelement {row}, i64 {lane}") for row in rows]
            value = _call(w, op, scalar, name, *inputs)
            result = w.compute(result.type, f"insertelement {result}, {value}, i64 {lane}")
        results.append(result)
    return [results]


def _may_call(w: Writer, op: Operation) -> Sequence[Parts]:
    w.symbols.reserve(_for_precision(op, _MAY_CALL[op.name]), op)
    return arithmetic.elementwise(w, op)


def _require(w: Writer, op: Operation, condition: Part, message: str) -> None:
    """Otherwise write a located error to standard error, and abort."""
    holds, fails = w.branch(condition)
    w.start(fails)
    w.symbols.failures.append(failure := IRError(op, message))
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
    **dict.fromkeys(_FUNCTIONS, _math),
    **dict.fromkeys(_MAY_CALL, _may_call),
    "cf.assert": _assert,
    "memref.alloc": _alloc,
    "memref.dealloc": _dealloc,
    "vector.print": _print,
}
