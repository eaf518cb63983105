"""`tw.run`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.dialects.builtin import MemRefType, ModuleOp, UnrankedMemRefType

from tilewright.api.arguments import require_positive, require_text
from tilewright.dialects.func import FuncOp
from tilewright.errors import Error, choose
from tilewright.formats.float_mode import default_float_mode
from tilewright.interpreter import exchange
from tilewright.interpreter.calling import call_function, located_at
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.options import Options
from tilewright.interpreter.gpu.waves import lanes_of
from tilewright.ir.parsing import parse
from tilewright.isa.nvidia.accumulation import CHIPS
from tilewright.transforms.generic.resources import inline_resources


@default_float_mode()
def run(
    mlir_text: str,
    *args: Any,
    entry: str = "main",
    vscale: int = Options.vscale,
    numerics: str | None = None,
    max_steps: int = Options.max_steps,
    max_memory: int = Options.max_memory,
) -> Any:
    """Interpret the function `entry`, and give None, its result, or a tuple of its results.

    Arguments are numbers and NumPy arrays. Those given for memrefs are changed in place. If the
    function runs as one wave, the others may have an extra leading axis, for its lanes.
    """
    require_text(mlir_text)
    options = checked_options(vscale, numerics, max_steps, max_memory)
    results = interpret(entry_function(runnable(mlir_text), entry), args, options)
    return tuple(results) if len(results) > 1 else results[0] if results else None


def runnable(text: str, name: str = "<string>") -> ModuleOp:
    inline_resources(module := parse(text, name, allow_unregistered=True))
    return module


def checked_options(vscale: int, numerics: str | None, max_steps: int, max_memory: int) -> Options:
    require_positive(vscale=vscale, max_steps=max_steps, max_memory=max_memory)
    chip = None if numerics is None else choose("numerics", numerics, {c: c for c in CHIPS})
    return Options(int(vscale), chip, int(max_steps), int(max_memory))


def entry_function(module: ModuleOp, name: str) -> FuncOp:
    functions = {
        op.sym_name.data: op
        for op in module.body.block.ops
        if isinstance(op, FuncOp) and op.body.first_block is not None
    }
    if not isinstance(name, str) or name not in functions:
        found = f"choose the entry from {', '.join(functions)}" if functions else "it defines none"
        raise Error(f"the program defines no function @{name}: {found}")
    return functions[name]


def interpret(
    function: FuncOp,
    args: Sequence[Any],
    options: Options,
    machine: Callable[[Options], Machine] = Machine,
) -> list[Any]:
    """What the program prints goes to standard output, even if it then fails."""
    name, types = function.sym_name.data, function.body.blocks[0].arg_types
    if len(args) != len(types):
        signature = ", ".join(map(str, types))
        raise Error(f"@{name} takes ({signature}), but was given {len(args)} arguments")
    m, lanes = machine(options), lanes_of(function)
    arguments, memories = list[Any](), list[exchange.MemoryArgument]()
    with located_at(function):
        for i, (given, type) in enumerate(zip(args, types, strict=True)):
            what = f"argument {i} of @{name}"
            if isinstance(type, MemRefType | UnrankedMemRefType):
                memories.append(exchange.MemoryArgument(m, function, given, type, what))
                arguments.append(memories[-1].view)
            else:
                arguments.append(exchange.value_argument(m, given, type, what, lanes))
    try:
        results = call_function(m, function, arguments)
    finally:
        with np.errstate(all="ignore"):
            print(*m.printed, sep="", end="", flush=True)
    with located_at(m.op):  # the return
        for memory in memories:
            memory.finish()
        pairs = enumerate(zip(results, m.op.operand_types, strict=True))
        return [exchange.result(m, found, type, f"result {i}", lanes) for i, (found, type) in pairs]
