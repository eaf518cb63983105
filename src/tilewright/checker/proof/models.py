"""Which ops the prover covers, and how.

Most run by the interpreter's own meaning. An op belongs in that list if its meaning keeps no state
of its own on the machine, and reports undefined behaviour through `Machine.faults`.
"""

from functools import partial
from math import prod
from typing import Any, cast

import numpy as np
from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Operation

from tilewright.checker.proof import branches, floats, loops, tensor_ops
from tilewright.checker.proof.elements import elements_of, numbers, only
from tilewright.checker.proof.machine import Checkpoint, Model, SymbolicMachine
from tilewright.checker.proof.memory import SymbolicView
from tilewright.checker.proof.terms.arrays import EXACT, lifted
from tilewright.checker.proof.terms.core import Unprovable
from tilewright.dialects import func, memref
from tilewright.interpreter.core import layouts
from tilewright.interpreter.core.meanings import meaning_of
from tilewright.interpreter.core.memory import View
from tilewright.interpreter.core.operands import mixed, require_sizes
from tilewright.interpreter.core.values import Value, derived, where
from tilewright.interpreter.numerics import casts, elementwise, integers
from tilewright.ir.layouts import is_row_major


def _named(**dialects: str) -> list[str]:
    return [f"{dialect}.{name}" for dialect, names in dialects.items() for name in names.split()]


_SHARED = [
    *integers.OPERATIONS,
    *(f"index.{name[6:-1]}" for name in integers.OPERATIONS),
    *_named(
        arith="""constant cmpi extsi extui trunci index_cast index_castui bitcast addui_extended
            mulsi_extended mului_extended""",
        index="casts castu cmp constant bool.constant sizeof",
        math="absi ctlz cttz ctpop",
        affine="""apply min max load store vector_load vector_store prefetch delinearize_index
            linearize_index""",
        tensor="""from_elements generate pad rank bitcast concat collapse_shape expand_shape""",
        ub="poison",
        builtin="unrealized_conversion_cast",
        memref="""load store copy prefetch dealloc cast
            memory_space_cast assume_alignment rank dim extract_strided_metadata subview
            reinterpret_cast transpose collapse_shape expand_shape view""",
        vector="""load store maskedload maskedstore expandload compressstore type_cast
            constant_mask create_mask vscale step broadcast from_elements to_elements
            extract insert extract_strided_slice insert_strided_slice scalable.extract
            scalable.insert transpose shape_cast shuffle interleave deinterleave bitcast""",
    ),
]
# These only pass their operands on.
_CONTROL = _named(
    affine="for if yield",
    scf="for if index_switch execute_region yield condition reduce forall.in_parallel",
    cf="br assert",
    func="return",
    gpu="return",
    memref="alloca_scope alloca_scope.return",
    tensor="yield",
    vector="mask yield",
)
_ON_MATRICES = _named(
    gpu="subgroup_mma_load_matrix subgroup_mma_store_matrix subgroup_mma_constant_matrix"
)
_FLOAT_OPS = [
    *elementwise.OPERATIONS,
    *casts.CASTS,
    *_named(
        arith="cmpf scaling_extf scaling_truncf",
        math="""absf acos acosh asin asinh atan atan2 atanh cbrt ceil clampf copysign cos cosh erf
            erfc exp exp2 expm1 floor fma fpowi isfinite isinf isnan isnormal log log10 log1p log2
            powf round roundeven rsqrt sin sinh sqrt tan tanh trunc""",
        vector="fma",
    ),
]
_COMBINING = _named(vector="reduction multi_reduction scan contract outerproduct")
_OF_A_WAVE = _named(amdgpu="mfma scaled_mfma wmma", nvgpu="mma.sync")


def _shared(m: SymbolicMachine, op: Operation) -> Any:
    return meaning_of(op.name)(m, op)


def _on_matrices(m: SymbolicMachine, op: Operation) -> Any:
    if m.lanes > 1:
        raise Unprovable(f"there is no model of {op.name} where lanes may disagree")
    return _shared(m, op)


def _select(m: SymbolicMachine, op: Operation) -> Any:
    """As the interpreter's, which also weighs how rounding may tip the condition."""
    condition, first, second = m.values(op.operands)
    if not isinstance(first, Value) or first.shape != second.shape:
        return branches.joined(only(m.known(condition, "a choice")), first, second)
    if condition.shape not in ((), first.shape):
        raise Unprovable("the operands of a select differ in shape")
    chosen = where(condition.data, first, second)
    return derived(chosen.data, chosen.kind, condition, chosen)


def _scatter(m: SymbolicMachine, op: Operation) -> Any:
    if op.results:
        raise Unprovable("there is no model of a scatter into a tensor")
    return _shared(m, op)


def _call(m: SymbolicMachine, op: func.CallOp) -> Any:
    if not func.function_named(op.callee, op).body.blocks:
        raise Unprovable(f"{op.callee} is only declared")
    return _shared(m, op)


def _allocate(m: SymbolicMachine, op: Operation) -> Any:
    type = cast(MemRefType[Any], op.results[0].type)
    if not op.operands or not is_row_major(type):
        return _shared(m, op)
    require_sizes(m, sizes := mixed(m, type.get_shape(), iter(op.operands)))
    kind, inner, (zero, one) = m.kind(op.results[0]), layouts.element_shape(m, type), numbers(0, 1)
    length = prod((lifted(size, EXACT) for size in sizes), start=np.array([prod(inner)], object))
    buffer = m.allocate(op, kind, only(length))
    if op.name == "memref.alloca":
        buffer.cannot_free = "it is on the stack"
        m.stack.append(buffer)
    return SymbolicView(buffer, kind, zero, sizes, tuple(layouts.row_major(sizes, one)), inner)


def _get_global(m: SymbolicMachine, op: memref.GetGlobalOp) -> View:
    return m.globals[op.definition()]


def _print(m: SymbolicMachine, op: Operation) -> None:
    values = m.values(op.operands)
    for value in values:
        m.require_defined(value, "a printed value")
    elements = [element for value in values for element in elements_of(value)]
    m.checkpoints.append(Checkpoint((op.properties, op.operand_types), m.path, elements, []))


def _unreachable(m: SymbolicMachine, op: Operation) -> None:
    m.forbid(1)


MODELS: dict[str, Model] = {
    **dict.fromkeys(_FLOAT_OPS, partial(tensor_ops.by_elements, floats.elementwise)),
    **dict.fromkeys(_SHARED, partial(tensor_ops.by_elements, _shared)),
    **dict.fromkeys(_CONTROL, _shared),
    **dict.fromkeys(_ON_MATRICES, _on_matrices),
    **dict.fromkeys(_COMBINING, floats.combining),
    **dict.fromkeys(_OF_A_WAVE, floats.of_a_wave),
    **tensor_ops.MODELS,
    "vector.gather": partial(tensor_ops.by_elements, tensor_ops.gather),
    "vector.scatter": partial(tensor_ops.by_elements, _scatter),
    "arith.select": partial(tensor_ops.by_elements, _select),
    "func.call": _call,
    "memref.alloc": _allocate,
    "memref.alloca": _allocate,
    "memref.get_global": _get_global,
    **dict.fromkeys(("scf.parallel", "scf.forall", "affine.parallel"), loops.parallel),
    "scf.while": branches.while_,
    "cf.cond_br": branches.conditional_branch,
    "cf.switch": branches.switch,
    "vector.print": _print,
    "ub.unreachable": _unreachable,
}
