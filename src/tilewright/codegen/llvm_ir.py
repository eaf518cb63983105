"""A lowered module as LLVM IR. It is text, since `llvmlite.ir` lacks bfloat and scalable types."""

from collections.abc import Mapping

from xdsl.dialects.builtin import MemRefType, ModuleOp
from xdsl.ir import Attribute

from tilewright.codegen import arithmetic, control, memory, vectors
from tilewright.codegen.writer import Part, Unsupported, Writer
from tilewright.dialects.func import FuncOp

_HANDLERS = {**arithmetic.HANDLERS, **control.HANDLERS, **memory.HANDLERS, **vectors.HANDLERS}

# "no-builtins" keeps copy loops from becoming calls, so that an object needs no library.
_ATTRIBUTES = 'nounwind "no-builtins"'


def to_llvm_ir(module: ModuleOp, floats: Mapping[Attribute, str]) -> str:
    """Each memref argument becomes one pointer. `floats` is as for `Writer`."""
    functions = []
    for op in module.ops:
        if not isinstance(op, FuncOp) or op.function_type.outputs:
            raise Unsupported(op, "only functions with no results can stand in a module")
        functions.append(_function(Writer(_HANDLERS, floats), op))
    return "\n".join(functions)


def _function(w: Writer, op: FuncOp) -> str:
    parameters = []
    for argument in op.body.block.args:
        type, name = argument.type, w.fresh(f"%{argument.name_hint or 'arg'}.")
        if isinstance(type, MemRefType):
            parameters.append(Part("ptr", name))
            w.parts[argument] = memory.bare_memref(parameters[-1], type)
        else:
            (scalar,) = w.part_types(type)
            parameters.append(Part(scalar, name))
            w.parts[argument] = parameters[-1:]
    w.start("entry")
    w.write_block(op.body.block)
    w.do("ret void")
    head = f"define void @{op.sym_name.data}({', '.join(map(str, parameters))}) {_ATTRIBUTES} {{"
    return "\n".join([head, *w.lines, "}", ""])
