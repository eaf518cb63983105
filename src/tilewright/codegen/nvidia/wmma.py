"""`gpu.subgroup_mma_*` as NVIDIA's WMMA intrinsics. A matrix's parts are one lane's registers.

PTX does not say which elements they hold, so nothing here moves an element between registers.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

from xdsl.dialects.builtin import f16, f32, f64, i32
from xdsl.ir import Attribute, BlockArgument, Operation, SSAValue

from tilewright.codegen import writer
from tilewright.codegen.gpu.memory import WORKGROUP, is_private
from tilewright.codegen.memory import address_of
from tilewright.codegen.symbols import Unsupported
from tilewright.codegen.writer import Handler, Part, Parts, Writer
from tilewright.dialects import gpu, scf
from tilewright.dialects.gpu import SI8, UI8, Elementwise, MmaMatrixType, Role
from tilewright.dialects.gpu.mma import matrix_type
from tilewright.ir import types
from tilewright.isa.nvidia.mma_sync import LANES

# In bytes, of a matrix in memory: of its first element, and of each row.
START_ALIGNMENT, ROW_ALIGNMENT = 32, 16

_SHAPES = (16, 16, 16), (32, 8, 16), (8, 32, 16)
# The factors' type, the sums' types, and M, N and K.
_PRODUCTS = (
    (f16, (f16, f32), _SHAPES),
    (SI8, (i32,), _SHAPES),
    (UI8, (i32,), _SHAPES),
    (f32, (f32,), ((16, 16, 8),)),
    (f64, (f64,), ((8, 8, 4),)),
)
_NAMES = {f16: "f16", f32: "f32", f64: "f64", i32: "s32", SI8: "s8", UI8: "u8"}
_REGISTERS = {
    **{"f16": "<2 x half>", "f32": "float", "tf32": "float", "f64": "double"},
    **{"s32": "i32", "s8": "<4 x i8>", "u8": "<4 x i8>"},
}
_ELEMENTWISE = {
    **{f"{name}f": f"f{name} {{0}}, {{1.text}}" for name in ("add", "sub", "mul", "div")},
    **{f"{name}i": f"{name} {{0}}, {{1.text}}" for name in ("add", "sub", "mul")},
    **{f"div{sign}": f"{sign}div {{0}}, {{1.text}}" for sign in "su"},
    **{f"{end}f": f"call {{0.type}} @llvm.{end}imum({{0}}, {{1}})" for end in ("min", "max")},
    "negatef": "fneg {0}",
    "negates": "sub {0.type} zeroinitializer, {0.text}",
}


@dataclass(frozen=True)
class Fragment:
    geometry: str  # such as m16n16k16
    element: str  # as PTX spells it
    count: int  # of registers
    is_extended: bool = False  # a factor of f32, which stays in the f16 that it was extended from

    @property
    def registers(self) -> list[str]:
        return [_REGISTERS[self.element]] * self.count

    @property
    def passed(self) -> str:
        """A register's type in the intrinsics."""
        return "i32" if self.element in ("tf32", "s8", "u8") else _REGISTERS[self.element]


@cache
def fragments() -> dict[Attribute, Fragment]:
    """By the type of the matrix."""
    found: dict[Attribute, Fragment] = {}
    for factor, totals, shapes in _PRODUCTS:
        for m, n, k in shapes:
            geometry, name = f"m{m}n{n}k{k}", "tf32" if factor == f32 else _NAMES[factor]
            for role, shape in ((Role.A, (m, k)), (Role.B, (k, n))):
                count = 8 if factor == f16 else _register_count(shape, factor)
                found[MmaMatrixType.of(shape, factor, role)] = Fragment(geometry, name, count)
                if factor == f16:
                    found[MmaMatrixType.of(shape, f32, role)] = Fragment(geometry, name, 8, True)
            for total in totals:
                sums = Fragment(geometry, _NAMES[total], _register_count((m, n), total))
                found.setdefault(MmaMatrixType.of((m, n), total, Role.C), sums)
    return found


def _register_count(shape: tuple[int, int], element: Attribute) -> int:
    return shape[0] * shape[1] * min(types.bits_of(element), 32) // (32 * LANES)


def multiplies(a: Attribute, b: Attribute, c: MmaMatrixType) -> bool:
    first, second = fragments().get(a), fragments().get(b)
    if first is None or second is None or c not in fragments():
        return False
    totals = {"f16": (f16, f32), "tf32": (f32,), "f64": (f64,)}.get(first.element, (i32,))
    is_alike = (first.geometry, first.element) == (second.geometry, second.element)
    return is_alike and c.element_type in totals


def registers(w: Writer, type: MmaMatrixType) -> list[str]:
    """A lane's fragment. It is empty for an unsupported matrix, whose op is then refused."""
    return fragments()[type].registers if type in fragments() else []


def _fragment(op: Operation, value: SSAValue, *, may_be_extended: bool = False) -> Fragment:
    fragment = fragments().get(value.type)
    if fragment is None:
        raise Unsupported(op, f"no WMMA instruction takes {value.type}")
    if fragment.is_extended and not may_be_extended:
        raise Unsupported(op, f"{value.type} can only be the extf of an f16 matrix")
    return fragment


def _passed(w: Writer, fragment: Fragment, parts: Parts) -> list[Part]:
    return [w.convert("bitcast", part, fragment.passed) for part in parts]


def _layout(op: Any) -> str:
    return "row" if op.transpose is None else "col"


def _place(w: Writer, op: Any, matrix: SSAValue) -> tuple[Part, Part]:
    """The address, and the stride between rows."""
    lead = op.lead_dimension.value.data
    size = types.bits_of(matrix_type(matrix).element_type) // 8
    if lead * size % ROW_ALIGNMENT or not 0 <= lead < 2**31:
        reason = f"rows must lie a multiple of {ROW_ALIGNMENT} bytes apart, and under 2^31 elements"
        raise Unsupported(op, reason)
    if is_private(op.memref):
        raise Unsupported(op, "tensor cores cannot reach a thread's private memory")
    address = address_of(w, op, op.memref, op.indices)
    space = WORKGROUP if gpu.is_workgroup_memory(op.memref.type) else 0
    return w.in_space(address, space), writer.i32(lead)


def _load(w: Writer, op: gpu.SubgroupMmaLoadMatrixOp) -> Sequence[Parts]:
    f, role = _fragment(op, op.result), op.result.type.role.value[0].lower()
    name = f"llvm.nvvm.wmma.{f.geometry}.load.{role}.{_layout(op)}.stride.{f.element}"
    place = _place(w, op, op.result)
    if f.count == 1:
        loaded = [w.call(f.passed, name, place)]
    else:
        loaded = w.invoke_for_struct([f.passed] * f.count, f"@{name}", place)
    return [[w.convert("bitcast", part, f.registers[0]) for part in loaded]]


def _store(w: Writer, op: gpu.SubgroupMmaStoreMatrixOp) -> Sequence[Parts]:
    f, (address, lead) = _fragment(op, op.value), _place(w, op, op.value)
    name = f"llvm.nvvm.wmma.{f.geometry}.store.d.{_layout(op)}.stride.{f.element}"
    w.call("void", name, [address, *w.parts[op.value], lead])
    return []


def _sources(value: SSAValue) -> Iterator[SSAValue]:
    """The matrices whose registers it may hold, or is computed from."""
    owner = value.owner.parent_op() if isinstance(value, BlockArgument) else value.owner
    if isinstance(owner, scf.ForOp | scf.IfOp):
        index = value.index - isinstance(value, BlockArgument)  # type: ignore[attr-defined]
        yield from (list(region.block.ops)[-1].operands[index] for region in owner.regions)
        yield from owner.iter_args[index : index + 1] if isinstance(owner, scf.ForOp) else ()
    elif owner is value.owner and isinstance(owner, Operation) and not owner.regions:
        yield from (each for each in owner.operands if isinstance(each.type, MmaMatrixType))
    elif isinstance(owner, Operation):
        raise Unsupported(owner, "only scf.for and scf.if can pass on the factors of a product")


def _loaded_layout(op: Operation, factor: SSAValue) -> str:
    """The layout that a factor was loaded with. WMMA needs it, and passes set no such flag."""
    found, seen, layouts = [factor], {factor}, set()
    for value in found:
        if isinstance(value.owner, gpu.SubgroupMmaLoadMatrixOp):
            layouts.add(_layout(value.owner))
        found += [each for each in _sources(value) if each not in seen]
        seen.update(_sources(value))
    if len(layouts) > 1:
        raise Unsupported(op, "a factor mixes matrices that are loaded with and without transpose")
    return layouts.pop() if layouts else "row"


def _compute(w: Writer, op: gpu.SubgroupMmaComputeOp) -> Sequence[Parts]:
    a, b, c = (_fragment(op, each, may_be_extended=True) for each in op.operands)
    if not multiplies(op.a.type, op.b.type, matrix_type(op.c)):
        raise Unsupported(op, "no WMMA instruction multiplies these types")
    sums = op.c
    if a.element == "f16" and _is_extension(sums.owner):  # the instruction can extend these too
        sums = sums.owner.operands[0]  # type: ignore[union-attr]
    kinds = f"{c.element}.{_fragment(op, sums).element}" if a.element == "f16" else a.element
    layouts = f"{_loaded_layout(op, op.a)}.{_loaded_layout(op, op.b)}"
    operands = [*_passed(w, a, w.parts[op.a]), *_passed(w, b, w.parts[op.b]), *w.parts[sums]]
    name = f"@llvm.nvvm.wmma.{a.geometry}.mma.{layouts}.{kinds}"
    return [w.invoke_for_struct(c.registers, name, operands)]


def _constant(w: Writer, op: gpu.SubgroupMmaConstantMatrixOp) -> Sequence[Parts]:
    registers, scalar = _fragment(op, op.result).registers, w.one(op.value)
    if (type := registers[0]) != scalar.type:
        first = w.compute(type, f"insertelement {type} poison, {scalar}, i32 0")
        mask = f"{type.partition(' x ')[0]} x i32> zeroinitializer"
        scalar = w.compute(type, f"shufflevector {first}, {first}, {mask}")
    return [[scalar] * len(registers)]


def _is_extension(op: object) -> bool:
    return isinstance(op, gpu.SubgroupMmaElementwiseOp) and op.kind.data == Elementwise.EXTF


def _extend(w: Writer, op: gpu.SubgroupMmaElementwiseOp) -> Sequence[Parts]:
    source, type = op.args[0], op.result.type
    result = _fragment(op, op.result, may_be_extended=True)
    if source.type != MmaMatrixType.of(type.shape, f16, type.role) or type.element_type != f32:
        raise Unsupported(op, "a matrix can only be extended from f16 to f32, in the same role")
    if result.is_extended:
        return [w.parts[source]]
    # PTX leaves open whether sums of f16 and of f32 lie alike, so 0 × 0 + C converts them.
    zeros = [Part(_REGISTERS["f16"], "zeroinitializer")] * 16
    name = f"@llvm.nvvm.wmma.{result.geometry}.mma.row.col.f32.f16"
    return [w.invoke_for_struct(result.registers, name, [*zeros, *w.parts[source]])]


def _each_element(w: Writer, op: gpu.SubgroupMmaElementwiseOp) -> Sequence[Parts]:
    if _is_extension(op):
        return _extend(w, op)
    fragment = _fragment(op, op.result, may_be_extended=op.kind.data == Elementwise.NEGATEF)
    if any(each.type != op.result.type for each in op.args):
        raise Unsupported(op, "its operands and its result must have one type")
    template, rows = _ELEMENTWISE[op.kind.data], zip(*(w.parts[a] for a in op.args), strict=True)
    return [[w.compute(fragment.registers[0], template.format(*row)) for row in rows]]


HANDLERS: dict[str, Handler] = {
    "gpu.subgroup_mma_compute": _compute,
    "gpu.subgroup_mma_constant_matrix": _constant,
    "gpu.subgroup_mma_elementwise": _each_element,
    "gpu.subgroup_mma_load_matrix": _load,
    "gpu.subgroup_mma_store_matrix": _store,
}
