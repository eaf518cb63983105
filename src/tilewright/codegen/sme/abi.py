"""Streaming functions, and the two routines of Arm's SME ABI that LLVM calls in them.

Older C libraries lack the routines, so each object has its own. They are machine words, since LLVM
cannot define a function that keeps as many registers as they must: all but x14 to x17.
"""

from xdsl.ir import Attribute, Operation

from tilewright.codegen import functions
from tilewright.codegen.symbols import Unsupported
from tilewright.codegen.writer import Writer
from tilewright.dialects import arm_sme
from tilewright.dialects.func import FuncOp
from tilewright.ir import types
from tilewright.ir.traversal import nested_ops

# A caller that has data in ZA points TPIDR2_EL0 at a block: a buffer's address, a 16-bit count of
# ZA's rows, and six reserved bytes.
ROUTINES = {
    "__arm_tpidr2_save": (
        (0xD53BD0B0, "mrs x16, tpidr2_el0"),
        (0xB4000190, "cbz x16, 2f"),
        (0xF940060E, "ldr x14, [x16, #8]"),
        (0xD350FDCF, "lsr x15, x14, #16"),
        (0xB500014F, "cbnz x15, 3f"),  # a later version of the ABI
        (0xF9400210, "ldr x16, [x16]"),
        (0xB40000F0, "cbz x16, 2f"),
        (0x6B0E01FF, "1: cmp w15, w14"),
        (0x540000A2, "b.hs 2f"),
        (0xE1206200, "str za[w15, 0], [x16]"),
        (0x04305830, "addsvl x16, x16, #1"),
        (0x110005EF, "add w15, w15, #1"),
        (0x17FFFFFB, "b 1b"),
        (0xD65F03C0, "2: ret"),
        (0xD4200020, "3: brk #1"),
    ),
    # It sees only this object's blocks, which cover every row.
    "__arm_tpidr2_restore": (
        (0xF9400010, "ldr x16, [x0]"),
        (0x7940100E, "ldrh w14, [x0, #8]"),
        (0x5280000F, "mov w15, #0"),
        (0xE1006200, "1: ldr za[w15, 0], [x16]"),
        (0x04305830, "addsvl x16, x16, #1"),
        (0x110005EF, "add w15, w15, #1"),
        (0x6B0E01FF, "cmp w15, w14"),
        (0x54FFFF83, "b.lo 1b"),
        (0xD65F03C0, "ret"),
    ),
}


def _routine(name: str) -> str:
    words = [f"i32 u0x{word:08X}" for word, _ in ROUTINES[name]]
    code = f"[{len(words)} x i32] [{', '.join(words)}]"
    return f"define internal void @{name}() naked nounwind prologue {code} {{ unreachable }}"


# LLVM adds its calls too late for the optimizer to see them.
_KEPT = ", ".join(f"ptr @{name}" for name in ROUTINES)
_SUPPORT = (
    *map(_routine, ROUTINES),
    f'@llvm.compiler.used = appending global [2 x ptr] [{_KEPT}], section "llvm.metadata"',
)


def _types_in(op: Operation) -> list[Attribute]:
    arguments = (type for region in op.regions for b in region.blocks for type in b.arg_types)
    return [*op.result_types, *arguments]


def define(w: Writer, op: FuncOp) -> str:
    """Streaming mode and ZA start and end inside a function, so its callers know of neither."""
    if op.sym_name.data in ROUTINES:
        raise Unsupported(op, "the SME ABI reserves its name")
    ops, attributes = [op, *nested_ops(op)], functions.default_attributes(w)
    if any(types.is_scalable(type) for each in ops for type in _types_in(each)):
        attributes += ' "aarch64_pstate_sm_body" noinline vscale_range(1,16)'
    if any(isinstance(each, arm_sme.TileOp) for each in ops):
        # Without a frame record, a leaf loses its return address when it calls the first routine.
        attributes += ' "aarch64_new_za" "frame-pointer"="all"'
        if _SUPPORT[0] not in w.symbols.lines:
            w.symbols.lines += _SUPPORT
    return functions.define(w, op, attributes)
