"""`tilewright run --jit`: compiling a module for the host, and running its entry."""

import codecs
import signal
import sys
from functools import partial
from typing import Any

from xdsl.dialects.builtin import FunctionType, ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Region
from xdsl.rewriter import InsertPoint

from tilewright.api.callbacks import make_callbacks
from tilewright.api.compile import program_target
from tilewright.api.lowering import through_llvm
from tilewright.builder import Builder
from tilewright.codegen.symbols import is_definition, symbol_name
from tilewright.dialects.func import FuncOp
from tilewright.errors import Error
from tilewright.ir.diagnostics import IRError
from tilewright.ir.limits import room_for_ir
from tilewright.ir.traversal import nested_ops
from tilewright.runtime.isolation import Crashed, isolated
from tilewright.runtime.program import Refused, run_object
from tilewright.targets.compilation import Compilation
from tilewright.transforms.steps import marks

_ENTRY = "tilewright_entry"
_REFERENCES = {"func.call": "callee", "func.constant": "value", "memref.get_global": "name"}
_CAUSES: dict[int, str] = {
    signal.SIGSEGV: "an access outside its memory, or too deep a recursion",
    signal.SIGBUS: "an access outside its memory",
    signal.SIGFPE: "an integer division that overflows",
    signal.SIGILL: "it reached ub.unreachable",
    signal.SIGTRAP: "it reached ub.unreachable",
    signal.SIGABRT: "a bad memref.dealloc, or a write outside its memory",
}


def run_natively(function: FuncOp) -> None:
    """Write what a function without arguments prints and returns. Changes its module."""
    module, target = function.parent_op(), program_target("host")
    assert isinstance(module, ModuleOp)
    name, lowered = function.sym_name.data, Compilation(module, target).lower()
    with room_for_ir():
        function = lowered.function(name)
        imports = _link(module, function)
        lowered.guard_divisions()
    code = lowered.code()
    object_file = through_llvm(target.machine.object, code, module, target, lowered.kernel_code())
    declared = {name: (purpose, str(op.function_type)) for name, (purpose, op) in imports.items()}
    callbacks = partial(make_callbacks, declared) if declared else dict  # which imports nothing
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    try:
        isolated(
            partial(run_object, object_file, _ENTRY, callbacks), on_output=partial(_show, decoder)
        )
    except Refused as refusal:
        name, message = refusal.args
        raise IRError(imports[name][1], message) from None
    except RuntimeError as error:
        raise Error(f"the program cannot be loaded: {error}") from None
    except Crashed as crash:
        for failure in code.failures:
            if crash.stderr == f"{failure}\n":
                raise failure from None
        cause = _CAUSES.get(-(crash.status or 0))
        message = f"the program crashed ({crash}){f': {cause}' if cause else ''}"
        raise IRError(function, f"{message}. Without --jit, the interpreter finds the op") from None


def _show(decoder: Any, data: bytes) -> None:
    sys.stdout.write(decoder.decode(data))
    sys.stdout.flush()


def _link(module: ModuleOp, function: FuncOp) -> dict[str, tuple[str | None, FuncOp]]:
    """Rename and hide all symbols, so that none can meet one of the process, and add an entry.

    Gives each declaration by its new name, with its old one, or with None if it shows a result.
    """
    names: dict[str, str] = {}
    imports: dict[str, tuple[str | None, FuncOp]] = {}
    used = set()
    for op in module.ops:
        if (name := symbol_name(op)) is not None:
            names[name] = f"tilewright_{len(names)}"
    for op in nested_ops(module):
        if key := _REFERENCES.get(op.name):
            reference: Any = op.properties[key]
            used.add(name := reference.root_reference.data)
            op.properties[key] = SymbolRefAttr(names.get(name, name))
    for op in module.ops:
        if (name := symbol_name(op)) is None:
            continue
        op.properties.update(sym_name=StringAttr(names[name]), sym_visibility=StringAttr("private"))
        if name in used and not is_definition(op) and marks.KERNEL not in op.attributes:
            if not isinstance(op, FuncOp):
                raise IRError(op, f"@{name} is only declared")
            imports[names[name]] = name, op

    b = Builder(InsertPoint.at_end(module.body.block))
    b.location, shows = function.location, []
    for index, type in enumerate(function.function_type.outputs):
        name = f"tilewright_result_{index}"
        properties = {
            "sym_name": StringAttr(name),
            "function_type": FunctionType.from_lists([type], []),
            "sym_visibility": StringAttr("private"),
        }
        imports[name] = None, b.insert(FuncOp.create(properties=properties, regions=[Region()]))
        shows.append({"callee": SymbolRefAttr(name)})
    with b.function(_ENTRY, {}):
        callee = {"callee": SymbolRefAttr(function.sym_name)}
        call = b.op("func.call", [], function.function_type.outputs.data, callee)
        for result, show in zip(call.results, shows, strict=True):
            b.op("func.call", [b.wrap(result)], [], show)
    return imports
