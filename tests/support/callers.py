"""A `@main` that calls `@f` on constants, and prints what it gives and what it leaves in memory."""

from xdsl.dialects.builtin import MemRefType, TensorType

from tilewright.ir.parsing import parse
from tilewright.ir.types import element_of, shape_of, vector

from support.programs.writer import joined


def with_main(text, literals):
    """Each literal is as MLIR writes it, and an array's is what `dense<...>` would hold."""
    signature = parse(text).body.block.first_op.function_type
    arguments = {f"%a{i}": type for i, type in enumerate(signature.inputs)}
    results = {f"%r{i}": type for i, type in enumerate(signature.outputs)}
    globals, lines = [], ["%c0 = arith.constant 0 : index"]
    for (name, type), literal in zip(arguments.items(), literals, strict=True):
        if isinstance(type, MemRefType):
            globals.append(f'memref.global "private" @{name[1:]} : {type} = dense<{literal}>')
            lines.append(f"{name} = memref.get_global @{name[1:]} : {type}")
        else:
            value = literal if element_of(type) == type else f"dense<{literal}>"
            lines.append(f"{name} = arith.constant {value} : {type}")
    assigned = f"{joined(results)} = " if results else ""
    lines.append(f"{assigned}func.call @f({joined(arguments)}) : {signature}")
    in_memory = {name: type for name, type in arguments.items() if isinstance(type, MemRefType)}
    for name, type in (results or in_memory).items():
        lines += _printing(name, type)
    return "\n".join([text, *globals, "func.func @main() {", *lines, "return", "}"])


def _printing(name, type):
    if not isinstance(type, MemRefType | TensorType):
        return [f"vector.print {name} : {type}"]
    element, shape = element_of(type), shape_of(type)
    if not shape:
        return [f"{name}.x = memref.load {name}[] : {type}", f"vector.print {name}.x : {element}"]
    whole, start = vector(element, *shape), joined(["%c0"] * len(shape))
    return [
        f"{name}.pad = ub.poison : {element}",
        f"{name}.x = vector.transfer_read {name}[{start}], {name}.pad : {type}, {whole}",
        f"vector.print {name}.x : {whole}",
    ]
