"""Workgroup, private and global memory, for any GPU."""

from collections.abc import Iterator, Sequence
from math import gcd, prod
from typing import Any

from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType
from xdsl.ir import Attribute, Operation, SSAValue

from tilewright.codegen import constants, memory
from tilewright.codegen.symbols import Unsupported
from tilewright.codegen.views import UNKNOWN, advance, element_bytes, known, row_major, view_of
from tilewright.codegen.writer import Handler, Part, Parts, Writer, i64, pointer_type
from tilewright.dialects import gpu
from tilewright.ir import types
from tilewright.ir.layouts import is_row_major, is_workgroup_memory, memref_type

GLOBAL, WORKGROUP = 1, 3  # the address spaces, which NVIDIA and AMD number alike
_BUFFER_ALIGNMENT = 32  # what a matrix load needs
_SWIZZLE_ALIGNMENT = 1024  # and a swizzled tile


def _bytes_of(op: Operation, type: Any) -> int:
    if not is_row_major(type) or DYNAMIC_INDEX in type.get_shape():
        raise Unsupported(op, "its buffers must be row-major and of a static size")
    return int(prod(type.get_shape()) * element_bytes(type))


def _shared_types(kernel: gpu.FuncOp) -> Iterator[Attribute]:
    yield from (buffer.type for buffer in kernel.workgroup_buffers)
    declared: dict[object, Any] = {
        op.properties.get("name", op): op.results[0].type
        for op in kernel.walk()
        if op.name in ("memref.alloc", "memref.alloca", "memref.get_global")
    }
    yield from filter(is_workgroup_memory, declared.values())


def static_shared_bytes(kernel: gpu.FuncOp) -> int:
    sizes = (_bytes_of(kernel, type) for type in _shared_types(kernel))
    return sum(size + -size % _BUFFER_ALIGNMENT for size in sizes)


def is_private(memref: SSAValue) -> bool:
    """Whether it is plainly a view of memory of which each thread has its own."""
    while isinstance(op := memref.owner, Operation) and op.operands:
        if not isinstance(op.operands[0].type, MemRefType):
            break
        memref = op.operands[0]
    if isinstance(op, Operation):
        return op.name == "memref.alloca" and not is_workgroup_memory(memref_type(memref))
    return isinstance(kernel := op.parent_op(), gpu.FuncOp) and memref in kernel.private_buffers


def _whole(w: Writer, pointer: Part, type: Attribute) -> Parts:
    return row_major(w, w.in_space(pointer), list(map(i64, types.shape_of(type)))).parts


def shared_definition(op: Operation, type: Attribute) -> str:
    alignment = max(constants.alignment_of(op, type), _BUFFER_ALIGNMENT)
    content = f"[{max(_bytes_of(op, type), 1)} x i8] undef"
    return f"internal addrspace({WORKGROUP}) global {content}, align {alignment}"


def shared_buffer(w: Writer, op: Operation, type: Attribute) -> Parts:
    name = w.symbols.variable("shared", shared_definition(op, type))
    return _whole(w, Part(pointer_type(WORKGROUP), name), type)


def private_buffer(w: Writer, op: Operation, type: Attribute) -> Parts:
    pointer = w.allocate(f"[{_bytes_of(op, type)} x i8], align {_BUFFER_ALIGNMENT}")
    return _whole(w, pointer, type)


def _allocate(w: Writer, op: Any) -> Sequence[Parts]:
    type = op.results[0].type
    if is_workgroup_memory(type):
        return [shared_buffer(w, op, type)]
    if op.name == "memref.alloc":
        raise Unsupported(op, "a GPU has no heap: use memref.alloca, or workgroup memory")
    _bytes_of(op, type)
    return memory.HANDLERS[op.name](w, op)


def _deallocate(w: Writer, op: Any) -> Sequence[Parts]:
    if not is_workgroup_memory(op.operands[0].type):
        raise Unsupported(op, "a GPU has no heap")
    return []


def _get_global(w: Writer, op: Any) -> Sequence[Parts]:
    type, name = op.results[0].type, w.symbols[op.properties["name"].root_reference.data]
    space = WORKGROUP if is_workgroup_memory(type) else GLOBAL
    return [_whole(w, Part(pointer_type(space), name), type)]


def _dynamic_shared_memory(w: Writer, op: Operation) -> Sequence[Parts]:
    name = "@__tilewright_dynamic_shared"
    line = f"{name} = external addrspace({WORKGROUP}) global [0 x i8], align {_SWIZZLE_ALIGNMENT}"
    if line not in w.symbols.lines:
        w.symbols.lines.append(line)
    return [row_major(w, w.in_space(Part(pointer_type(WORKGROUP), name)), [UNKNOWN]).parts]


def assume_aligned(w: Writer, pointer: Part, alignment: int) -> None:
    w.do(f'call void @llvm.assume(i1 true) ["align"({pointer}, {i64(gcd(alignment, 256))})]')


def _assume_alignment(w: Writer, op: Any) -> Sequence[Parts]:
    """It lets LLVM widen accesses that state no alignment of their own."""
    source: SSAValue = op.operands[0]
    view = view_of(w, source)
    first = advance(w, view.pointer, types.element_of(source.type), known(op, view.offset))
    assume_aligned(w, first, op.alignment.value.data)
    return [w.parts[source]]


def _address(w: Writer, op: Any) -> Sequence[Parts]:
    """An address in workgroup memory counts from the workgroup's first byte."""
    space = WORKGROUP if is_workgroup_memory(op.source.type) else 0
    return [[w.convert("ptrtoint", w.in_space(view_of(w, op.source).pointer, space), "i64")]]


HANDLERS: dict[str, Handler] = {
    "gpu.dynamic_shared_memory": _dynamic_shared_memory,
    "memref.alloc": _allocate,
    "memref.alloca": _allocate,
    "memref.assume_alignment": _assume_alignment,
    "memref.dealloc": _deallocate,
    "memref.extract_aligned_pointer_as_index": _address,
    "memref.get_global": _get_global,
    "memref.prefetch": lambda w, op: [],
}
