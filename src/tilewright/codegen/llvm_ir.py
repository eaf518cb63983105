"""A lowered module as LLVM IR. It is text, since `llvmlite.ir` lacks bfloat and scalable types."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from tilewright.codegen import arithmetic, constants, control, functions, memory, vectors, views
from tilewright.codegen.symbols import Symbols, Unsupported
from tilewright.codegen.writer import Backend, Handler, Writer
from tilewright.dialects.diagnostics import IRError
from tilewright.dialects.func import FuncOp

# What holds for every target. A target's own table adds to this one, or overrides it.
HANDLERS: dict[str, Handler] = {
    name: handler
    for module in (arithmetic, constants, control, functions, memory, vectors, views)
    for name, handler in module.HANDLERS.items()
}


@dataclass(frozen=True)
class LlvmModule:
    text: str
    failures: Sequence[IRError]  # what it may write to standard error before it aborts


def to_llvm_ir(module: ModuleOp, backend: Backend) -> LlvmModule:
    symbols, pieces = Symbols(module), []
    for op in module.ops:
        if isinstance(op, FuncOp) and op.is_declaration:
            pieces.append(functions.declare(symbols, op))
        elif isinstance(op, FuncOp):
            pieces.append(functions.define(Writer(backend, symbols), op))
        elif op.name == "memref.global":
            pieces.append(constants.define_global(symbols, op))
        else:
            raise Unsupported(op, "only functions and globals can stand in the module")
    return LlvmModule(
        "\n".join([*pieces, *(f"{line}\n" for line in symbols.lines)]), symbols.failures
    )
