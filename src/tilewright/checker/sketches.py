"""Reading ops that we do not define, by what their syntaxes have in common.

    %r = name  operands, keywords and numbers  {attributes}  :  types

An operand's type is known from its definition. So all that a table must say is which of the types
are the results'. Nothing is verified, and the op stays unregistered.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from xdsl.dialects.builtin import (
    DenseArrayBase,
    FunctionType,
    IntegerAttr,
    StringAttr,
    SymbolRefAttr,
    UnregisteredOp,
    i32,
    i64,
)
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.utils.mlir_lexer import MLIRTokenKind as Kind

from tilewright.dialects.arith import CmpfOp, CmpiOp
from tilewright.dialects.llvm.aggregates import fields_of
from tilewright.ir import types

_SEPARATORS = (",", "->", "to", "into", "from")
_BRACKETS = {"(": 1, "[": 1, ")": -1, "]": -1}


@dataclass
class Sketch:
    operands: list[SSAValue] = field(default_factory=list)
    words: list[str] = field(default_factory=list)  # all else before the types, but attributes
    types: list[Attribute] = field(default_factory=list)
    results: list[Attribute] = field(default_factory=list)
    properties: dict[str, Attribute] = field(default_factory=dict)

    @property
    def numbers(self) -> list[int]:
        pairs = zip(["", *self.words], self.words, strict=False)
        return [-int(word) if sign == "-" else int(word) for sign, word in pairs if word.isdigit()]


def _last(op: Sketch) -> None:
    last = op.types[-1]
    op.results = list(last.outputs) if isinstance(last, FunctionType) else [last]


def _none(op: Sketch) -> None:
    op.results = []


def _each(op: Sketch) -> None:
    op.results = op.types


def _with_validity(op: Sketch) -> None:
    op.results = [op.types[0], types.integer(1)]


def _element(op: Sketch) -> None:
    op.results = [types.element_of(op.types[0])]


def _insert_element(op: Sketch) -> None:
    value, vector, position = op.operands
    op.operands, op.results = [vector, value, position], op.types


def _shuffle(op: Sketch) -> None:
    vector: Any = op.types[0]
    op.properties["mask"] = DenseArrayBase.from_list(i32, op.numbers)
    op.results = [type(vector)(vector.element_type, [len(op.numbers)], vector.scalable_dims)]


def _extract_value(op: Sketch) -> None:
    op.properties["position"], op.results = DenseArrayBase.from_list(i64, op.numbers), op.types
    for position in op.numbers:
        op.results = [fields_of(op.results[0])[position]]


def _insert_value(op: Sketch) -> None:
    op.properties["position"] = DenseArrayBase.from_list(i64, op.numbers)
    op.operands, op.results = op.operands[::-1], op.types


def _extract_part(op: Sketch) -> None:
    op.properties["pos"], op.results = IntegerAttr(op.numbers[0], 64), op.types[:1]


def _insert_part(op: Sketch) -> None:
    op.properties["pos"] = IntegerAttr(op.numbers[0], 64)
    op.operands, op.results = op.operands[::-1], op.types[1:]


def _compare(op: Sketch) -> None:
    names = (CmpiOp if types.is_integer(op.types[0]) else CmpfOp).PREDICATES
    op.properties["predicate"] = IntegerAttr(names.index(op.words[0].strip('"_')), 64)
    op.results = [types.with_element(op.types[0], types.integer(1))]


def _offset(op: Sketch) -> None:
    stated = op.numbers + [-(2**31)] * len(op.operands[1:])
    op.properties["rawConstantIndices"] = DenseArrayBase.from_list(i32, stated)
    op.properties["elem_type"] = op.types.pop()
    _last(op)


def _call(op: Sketch) -> None:
    (name,) = (word for word in op.words if word.startswith("@"))
    op.properties["callee"] = SymbolRefAttr(name[1:].strip('"'))
    _last(op)


def _named(dialect: str, rule: Callable[[Sketch], None], names: str) -> dict[str, Any]:
    return {f"{dialect}.{name}": rule for name in names.split()}


_RULES: dict[str, Callable[[Sketch], None]] = {
    **_named(
        "llvm",
        _last,
        """add sub mul sdiv udiv srem urem and or xor shl lshr ashr fadd fsub fmul fdiv frem fneg
        sext zext trunc fpext fptrunc sitofp uitofp fptosi fptoui bitcast addrspacecast ptrtoint
        inttoptr select load mlir.zero mlir.undef mlir.poison mlir.addressof""",
    ),
    **_named("llvm", _none, "store intr.masked.store intr.masked.scatter intr.assume"),
    "llvm.extractelement": _element,
    "llvm.insertelement": _insert_element,
    "llvm.shufflevector": _shuffle,
    "llvm.extractvalue": _extract_value,
    "llvm.insertvalue": _insert_value,
    "llvm.intr.vector.extract": _extract_part,
    "llvm.intr.vector.insert": _insert_part,
    **_named("llvm", _compare, "icmp fcmp"),
    "llvm.getelementptr": _offset,
    "llvm.call": _call,
    **_named(
        "amdgpu",
        _last,
        """dpp swizzle_bitmode permlane_swap sparse_mfma scaled_wmma transpose_load make_dma_base
        make_gather_dma_base make_dma_descriptor make_gather_dma_descriptor""",
    ),
    **_named("amdgpu", _none, "tensor_load_to_lds tensor_store_from_lds"),
    **_named("amdgpu", _none, "sched_barrier memory_counter_wait"),
    **_named("nvgpu", _last, "mma.sp.sync rcp"),
    "amdgpu.gather_to_lds": lambda op: op.properties.update(transferType=op.types[0]),
    "gpu.rotate": _with_validity,
    "gpu.subgroup_broadcast": _last,
    "gpu.set_default_device": _none,
    "memref.distinct_objects": _each,
    "rocdl.cvt.pkrtz": _last,
    **_named("test", _last, "with_bounds reflect_bounds increment"),
    "test.value_with_bounds": lambda op: op.results.append(types.INDEX),
    **_named("test", _none, "buffer_based copy"),
}
# These end with their line.
_UNTYPED = (
    *("amdgpu.sched_barrier", "amdgpu.memory_counter_wait", "gpu.set_default_device"),
    *("test.value_with_bounds", "test.buffer_based", "test.copy"),
)


def is_sketched(name: str) -> bool:
    return name in _RULES or name.startswith("llvm.intr.")


def parse_sketch(parser: Any) -> Operation:
    """From the op's name on. Raises `ParseError`, `LookupError` or `ValueError` if it cannot."""
    token, op, depth = parser._consume_token(), Sketch(), 0
    name, attributes, text = token.text, dict[str, Attribute](), parser.source.text
    while (ahead := parser._current_token).kind is not Kind.EOF:
        if not depth and name in _UNTYPED and "\n" in text[token.end : ahead.start]:
            break
        if not depth and name not in _UNTYPED and parser.parse_optional_punctuation(":"):
            op.types.append(parser.parse_type())
            while any(map(parser.parse_optional_characters, _SEPARATORS)):
                op.types.append(parser.parse_type())
            break
        token = ahead
        if ahead.kind is Kind.PERCENT_IDENT:
            operand = parser.parse_unresolved_operand()
            op.operands.append(parser.ssa_values[operand.span.text[1:]][operand.index])
        elif ahead.text == "{" and name != "nvgpu.rcp":
            attributes |= parser.parse_optional_attr_dict()
        else:
            depth += _BRACKETS.get(ahead.text, 0)
            op.words.append(parser._consume_token().text)
    _RULES.get(name, _last)(op)
    if not (op.properties or name.startswith("test.")):  # these tell it from others of its name
        attributes["words"] = StringAttr("".join(op.words))
    return UnregisteredOp.with_name(name).create(
        operands=op.operands,
        result_types=op.results,
        properties=op.properties,
        attributes=attributes,
    )
