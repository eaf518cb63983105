"""A lowered module as LLVM IR. It is text, since `llvmlite.ir` lacks bfloat and scalable types."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from tilewright.codegen import arithmetic, constants, control, functions, memory, vectors, views
from tilewright.codegen.symbols import Symbols, Unsupported
from tilewright.codegen.writer import Backend, Definer, Handler, Writer
from tilewright.ir.diagnostics import IRError

# What holds for every target. A target's own table adds to this one, or overrides it.
HANDLERS: dict[str, Handler] = {
    name: handler
    for module in (arithmetic, constants, control, functions, memory, vectors, views)
    for name, handler in module.HANDLERS.items()
}
_DEFINITIONS: dict[str, Definer] = {
    "func.func": functions.define,
    "memref.global": constants.define_global,
}


@dataclass(frozen=True)
class LlvmModule:
    text: str
    failures: Sequence[IRError]  # what it may write to standard error before it aborts


def to_llvm_ir(module: ModuleOp, backend: Backend) -> LlvmModule:
    definitions, ops = {**_DEFINITIONS, **backend.definitions}, list(module.ops)
    if "gpu.func" in definitions and [op.name for op in ops] == ["gpu.module"]:
        ops = list(ops[0].regions[0].ops)
    symbols, pieces = Symbols(ops), []
    for op in ops:
        if op.name not in definitions:
            raise Unsupported(op, "only functions and globals can stand in the module")
        pieces.append(definitions[op.name](Writer(backend, symbols), op))
    return LlvmModule(
        "\n".join([*pieces, *(f"{line}\n" for line in symbols.lines)]), symbols.failures
    )
