"""Elementwise ops that are one LLVM instruction or intrinsic."""

from collections.abc import Sequence
from typing import Any

from xdsl.dialects.builtin import MemRefType, UnrankedMemRefType, bf16
from xdsl.ir import Operation, SSAValue

from tilewright.codegen.symbols import Unsupported, global_name
from tilewright.codegen.writer import Handler, Part, Parts, Writer
from tilewright.dialects.arith import TruncFOp
from tilewright.dialects.llvm import CallIntrinsicOp, StructType
from tilewright.ir import types

_BINARY = {
    **{"addi": "add", "subi": "sub", "muli": "mul", "andi": "and", "ori": "or", "xori": "xor"},
    **{"divsi": "sdiv", "divui": "udiv", "remsi": "srem", "remui": "urem"},
    **{"shli": "shl", "shrsi": "ashr", "shrui": "lshr"},
    **{"addf": "fadd", "subf": "fsub", "mulf": "fmul", "divf": "fdiv"},
}
_CASTS = {
    **{"arith.extsi": "sext", "arith.extui": "zext", "arith.trunci": "trunc", "llvm.zext": "zext"},
    **{"arith.extf": "fpext", "arith.truncf": "fptrunc"},
    **{f"arith.{name}": name for name in ("sitofp", "uitofp", "fptosi", "fptoui")},
    **{f"{dialect}.bitcast": "bitcast" for dialect in ("arith", "vector", "llvm")},
}
_INTRINSICS = {
    **{
        f"arith.{end}{sign}i": f"{sign}{end}({{0}}, {{1}})"
        for end in ("min", "max")
        for sign in "su"
    },
    **{f"arith.{name}f": f"{name}({{0}}, {{1}})" for name in ("minimum", "maximum")},
    **{f"arith.{name}numf": f"{name}imumnum({{0}}, {{1}})" for name in ("min", "max")},
    **{f"math.{name}": f"{name}({{0}})" for name in ("ceil", "floor", "trunc", "sqrt", "ctpop")},
    **{f"math.{name}": f"{name}({{0}})" for name in ("round", "roundeven")},
    **{f"math.{name}": f"{name}({{0}}, i1 false)" for name in ("ctlz", "cttz")},
    **dict.fromkeys(("math.fma", "vector.fma"), "fma({0}, {1}, {2})"),
    "math.absf": "fabs({0})",
    "math.absi": "abs({0}, i1 false)",
    "math.copysign": "copysign({0}, {1})",
    # A bit for each class: 2 of NaN, then inf, normal, subnormal and 0 from negative to positive.
    "math.isnan": "is.fpclass({0}, i32 3)",
    "math.isinf": "is.fpclass({0}, i32 516)",
    "math.isnormal": "is.fpclass({0}, i32 264)",
    "math.isfinite": "is.fpclass({0}, i32 504)",
}
# Numbers stand for the operands, with their types.
_INSTRUCTIONS = {
    **{
        f"arith.{name}": f"{instruction} {{0}}, {{1.text}}" for name, instruction in _BINARY.items()
    },
    **{name: f"{instruction} {{0}} to {{type}}" for name, instruction in _CASTS.items()},
    **{name: f"call {{type}} @llvm.{call}" for name, call in _INTRINSICS.items()},
    "arith.negf": "fneg {0}",
}


def by_rows(w: Writer, op: Operation, template: str) -> Sequence[Parts]:
    row_types = w.part_types(op.results[0].type)
    # A scalar, such as the condition of a select, serves every row.
    operands = [[*w.parts[v]] * (len(row_types) // (len(w.parts[v]) or 1)) for v in op.operands]
    rows = zip(row_types, *operands, strict=True)
    return [[w.compute(type, template.format(*row, type=type)) for type, *row in rows]]


def require_numbers(w: Writer, op: Operation) -> None:
    for value in (*op.operands, *op.results):
        if isinstance(value.type, MemRefType | UnrankedMemRefType):
            raise Unsupported(op, "its operand is a memref")
        element = types.element_of(value.type)
        if not (types.is_integer(element) or element in w.floats or op.name.endswith(".bitcast")):
            raise Unsupported(op, f"this target has no arithmetic on {element}")


def elementwise(w: Writer, op: Operation) -> Sequence[Parts]:
    require_numbers(w, op)
    if isinstance(op, TruncFOp) and op.roundingmode is not None and op.roundingmode.value.data:
        raise Unsupported(op, "this target rounds only to the nearest even value")
    return by_rows(w, op, _INSTRUCTIONS[op.name])


def _compare(w: Writer, op: Any) -> Sequence[Parts]:
    require_numbers(w, op)
    instruction = "icmp" if types.is_integer(op.lhs.type) else "fcmp"
    return by_rows(w, op, f"{instruction} {op.predicate_name} {{0}}, {{1.text}}")


def _resizing(extension: str) -> Handler:
    def resize(w: Writer, op: Operation) -> Sequence[Parts]:
        require_numbers(w, op)
        source, target = op.operands[0], op.results[0].type
        instruction = extension if types.bits_of(source.type) < types.bits_of(target) else "trunc"
        return [[w.convert(instruction, row, w.part_types(target)[0]) for row in w.parts[source]]]

    return resize


def _retype(w: Writer, op: Operation) -> Sequence[Parts]:
    """Such as `i8` to `ui8`: the parts stay as they are."""

    def layout(type: Any) -> object:
        return type if isinstance(type, MemRefType | UnrankedMemRefType) else w.part_types(type)

    if list(map(layout, op.operand_types)) != list(map(layout, op.result_types)):
        raise Unsupported(op, "its operands and results are not held alike")
    return [w.parts[operand] for operand in op.operands]


def _as_argument(w: Writer, value: SSAValue, part: Part) -> Part:
    """On a CPU, bf16 is bits everywhere else."""
    if types.element_of(value.type) != bf16 or "bfloat" in part.type:
        return part
    return w.convert("bitcast", part, part.type.replace("i16", "bfloat"))


def _intrinsic(w: Writer, op: CallIntrinsicOp) -> Sequence[Parts]:
    if op.result is not None and isinstance(op.result.type, StructType):
        fields = w.part_types(op.result.type)
        return [w.invoke_for_struct(fields, global_name(op.intrin.data), w.flattened(op.args))]
    type, *more = ["void"] if op.result is None else w.part_types(op.result.type)
    if more:
        raise Unsupported(op, "its result is not one LLVM value")
    arguments = [_as_argument(w, value, part) for value in op.args for part in w.parts[value]]
    result = w.invoke(type, global_name(op.intrin.data), arguments)
    return [[result] for _ in op.results]


HANDLERS: dict[str, Handler] = {
    **dict.fromkeys(_INSTRUCTIONS, elementwise),
    **dict.fromkeys(("arith.cmpi", "arith.cmpf", "index.cmp"), _compare),
    **dict.fromkeys(("arith.index_cast", "index.casts"), _resizing("sext")),
    **dict.fromkeys(("arith.index_castui", "index.castu"), _resizing("zext")),
    "arith.select": lambda w, op: by_rows(w, op, "select {0}, {1}, {2}"),
    "builtin.unrealized_conversion_cast": _retype,
    "llvm.call_intrinsic": _intrinsic,
    "llvm.extractvalue": lambda w, op: [[w.parts[op.container][op.index]]],
}
