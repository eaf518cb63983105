"""`tw.compile`: the user's own IR as code to read, or to link into another program."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from xdsl.dialects.builtin import ModuleOp

from tilewright.api.arguments import require_text
from tilewright.api.emitting import Emitting
from tilewright.codegen.llvm_ir import LlvmModule, to_llvm_ir
from tilewright.dialects.llvm import CallIntrinsicOp
from tilewright.errors import Error
from tilewright.formats.float_mode import default_float_mode
from tilewright.ir.diagnostics import IRError
from tilewright.ir.limits import room_for_ir
from tilewright.ir.parsing import parse
from tilewright.ir.traversal import nested_ops
from tilewright.runtime.isolation import Crashed, isolated
from tilewright.targets import program_interface
from tilewright.targets.catalog import find_target
from tilewright.targets.target import Target

T = TypeVar("T")

LLVM_SECONDS = 300


def program_target(name: object) -> Target:
    target = find_target(name)
    return target.for_programs(target)


@room_for_ir()
def lowered(module: ModuleOp, target: Target) -> LlvmModule:
    """Changes the module."""
    return to_llvm_ir(target.lower(module), target.backend)


def through_llvm(emit: Callable[..., T], code: LlvmModule, module: ModuleOp, target: Target) -> T:
    """In another process, since LLVM aborts on what it cannot select."""
    try:
        text = target.machine.with_header(code.text)
        return isolated(partial(emit, text, tune_loops=True), seconds=LLVM_SECONDS)
    except Crashed as crash:
        if crash.status is None:
            raise Error(f"LLVM did not finish in {LLVM_SECONDS} s: use smaller vectors") from None
        reason = crash.stderr.strip() or str(crash)
    except RuntimeError as error:  # from its parser or verifier
        reason = str(error).removeprefix("LLVM IR parsing error").strip()
    summary = reason.partition("\n")[0].rpartition("error: ")[2].removeprefix("LLVM ERROR: ")
    # Only an intrinsic reaches LLVM unchecked.
    calls = [op for op in nested_ops(module) if isinstance(op, CallIntrinsicOp)]
    suspects = [op for op in calls if op.intrin.data in reason] or calls
    message = f"LLVM cannot compile this for {target.machine.cpu}: {summary}"
    raise IRError(suspects[0], message) if suspects else Error(message)


def _machine_code(form: str, module: ModuleOp, target: Target) -> str | bytes:
    emit: Callable[..., str | bytes] = getattr(target.machine, form)
    return through_llvm(emit, lowered(module, target), module, target)


def _interface(write: Callable[[ModuleOp, Target], str], module: ModuleOp, target: Target) -> str:
    lowered(module, target)  # refuses what cannot be compiled
    return write(module, target)


_EMITTERS: dict[str, Callable[[ModuleOp, Target], str | bytes]] = {
    "llvm": lambda module, target: target.machine.with_header(lowered(module, target).text),
    "asm": partial(_machine_code, "assembly"),
    "obj": partial(_machine_code, "object"),
    "header": partial(_interface, program_interface.header),
    "manifest": partial(_interface, program_interface.manifest),
}


class Program(Emitting):
    """Make one with `compile`."""

    def __init__(self, text: str, name: str, target: Target, /) -> None:
        self._text, self._name, self._target = text, name, target
        self._unchanged = [self._parse()]  # lowering changes a module, so each is used once

    def _parse(self) -> ModuleOp:
        return parse(self._text, self._name, allow_unregistered=True)

    def _module(self) -> ModuleOp:
        return self._unchanged.pop() if self._unchanged else self._parse()

    def _emit(self, kind: str) -> str | bytes:
        return _EMITTERS[kind](self._module(), self._target)

    def __reduce__(self) -> tuple[Callable[..., "Program"], tuple[str]]:
        return partial(compile, target=self._target.name), (self._text,)

    def __repr__(self) -> str:
        return f"<Program for {self._target.description}>"


@default_float_mode()
def compile(mlir_text: str, *, target: str = "host") -> Program:
    """Read and verify MLIR text. `emit` then lowers it for the target."""
    require_text(mlir_text)
    return Program(mlir_text, "<string>", program_target(target))
