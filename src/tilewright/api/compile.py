"""`tw.compile`: the user's own IR as a program to call, or as code to read or link."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pkgutil import resolve_name
from typing import Any

from xdsl.dialects.builtin import ModuleOp

from tilewright.api.arguments import require_text
from tilewright.api.emitting import Emitting
from tilewright.api.linear import check_options
from tilewright.api.lowering import through_llvm
from tilewright.api.run import entry_function
from tilewright.codegen.symbols import is_internal
from tilewright.dialects.func import FuncOp
from tilewright.errors import Error
from tilewright.formats.float_mode import default_float_mode
from tilewright.ir.limits import room_for_ir
from tilewright.ir.parsing import parse
from tilewright.ir.symbols import symbols_used_by
from tilewright.ir.traversal import nested_ops
from tilewright.targets import program_interface
from tilewright.targets.catalog import find_target
from tilewright.targets.compilation import Compilation, kernels_of
from tilewright.targets.target import Target
from tilewright.transforms.linalg.contractions.outlining import contractions
from tilewright.transforms.remarks import Remarks

# By whether the target is a GPU, and whether it is emulated. Each is imported when it is needed.
_CALLS = {
    (False, False): "native:NativeCall",
    (False, True): "emulated:EmulatedCpuCall",
    (True, False): "gpu:CudaCall",
    (True, True): "gpu:EmulatedGpuCall",
}
# The last pass of each target that may warn.
_TO_MATRIX_UNITS = "spread-contracts", "contracts-to-outer-products"


def program_target(name: object) -> Target:
    return find_target(name).programs


def _machine_code(form: str, lowered: Compilation) -> str | bytes:
    emit: Callable[..., str | bytes] = getattr(lowered.target.machine, form)
    return through_llvm(emit, lowered.code(), lowered.module, lowered.target, lowered.kernel_code())


def _interface(write: Callable[[Compilation], str], lowered: Compilation) -> str:
    lowered.code()  # refuses what cannot be compiled
    return write(lowered)


_EMITTERS: dict[str, Callable[[Compilation], str | bytes]] = {
    "llvm": lambda c: c.target.machine.joined(c.code().text, c.kernel_code()),
    "asm": partial(_machine_code, "assembly"),
    "obj": partial(_machine_code, "object"),
    "header": partial(_interface, program_interface.header),
    "manifest": partial(_interface, program_interface.manifest),
}


class Program(Emitting):
    """Make one with `compile`."""

    def __init__(self, text: str, name: str, target: Target, /) -> None:
        self._text, self._name, self._target = text, name, target
        self._written = parse(text, name, allow_unregistered=True)
        self._calls: dict[tuple[str | None, bool], Any] = {}

    def __call__(
        self,
        *args: Any,
        entry: str | None = None,
        threads: int | None = None,
        emulate: bool = False,
    ) -> Any:
        """Run a function, and give None, its result, or a tuple of its results.

        Arguments are numbers, NumPy arrays and torch tensors. Those given for memrefs are changed
        in place. `entry` may be left out if it is plain which function is meant. `threads` is an
        upper limit, and never changes the result. `emulate` runs the target's code in the
        interpreter.
        """
        if threads is not None or emulate is not False:
            check_options(threads, emulate)
        if entry is not None and not isinstance(entry, str):
            raise Error(f"entry must be the name of a function, not {entry!r}")
        return (self._calls.get((entry, emulate)) or self._call(entry, emulate))(args, threads)

    @default_float_mode()
    @room_for_ir()
    def _call(self, entry: str | None, emulate: bool) -> Any:
        target = self._target
        function = entry_function(
            self._written, _default_entry(self._written) if entry is None else entry
        )
        if not emulate and target.name != "host":
            target.runner.require_hardware(target)
        way = resolve_name(f"tilewright.api.calls.{_CALLS[target.is_gpu, emulate]}")
        key = function.sym_name.data, emulate
        call = self._calls.get(key) or way(function, self._module, target)
        self._calls[entry, emulate] = self._calls.setdefault(key, call)
        return self._calls[key]

    @room_for_ir()
    def _module(self) -> ModuleOp:
        return self._written.clone()

    def _staged(self, stage: str) -> ModuleOp:
        return Compilation(self._module(), self._target).shown(stage)

    def _emit(self, kind: str) -> str | bytes:
        return _EMITTERS[kind](Compilation(self._module(), self._target).lower())

    @room_for_ir()
    def _remarks(self, *, of_all_passes: bool = False) -> Remarks:
        """Its warnings are complete either way. Errors are left to `emit` and to calls."""
        remarks, target = Remarks(), self._target
        has_contracts = any(op.name == "vector.contract" for op in nested_ops(self._written))
        if of_all_passes or (has_contracts and target.name != "host"):
            compilation = Compilation(self._module(), target, remark=remarks)
            stages = (each.name for each in target.passes if each.name in _TO_MATRIX_UNITS)
            with suppress(Error):
                compilation.lower(None if of_all_passes else next(stages, None))
        else:
            list(contractions(self._written, kernels_of(target), remarks))
            if remarks.warnings:  # a call, or `arith` on tensors, may hide a narrower factor
                with suppress(Error):
                    lowered = Compilation(self._module(), target).lower("decompose-tensor-ops")
                    remarks = Remarks()
                    list(contractions(lowered.module, kernels_of(target), remarks))
        return remarks

    def __reduce__(self) -> tuple[Callable[..., "Program"], tuple[str]]:
        return partial(compile, target=self._target.name), (self._text,)

    def __repr__(self) -> str:
        return f"<Program for {self._target.description}>"


def _default_entry(module: ModuleOp) -> str:
    """`main`, or else the one public function that no other calls."""
    functions = [op for op in module.ops if isinstance(op, FuncOp) and not op.is_declaration]
    called = {
        callee
        for f in functions
        for op in nested_ops(f)
        for callee in symbols_used_by(op)
        if callee is not f
    }
    public = [each for each in functions if not is_internal(each)] or functions
    names = [each.sym_name.data for each in public if each not in called]
    if len(names) == 1 or "main" in names or not functions:
        return names[0] if len(names) == 1 else "main"
    listed = ", ".join(each.sym_name.data for each in public)
    raise Error(f"the program has several functions: choose the entry from {listed}")


@default_float_mode()
def compile(mlir_text: str, *, target: str = "host") -> Program:
    """Read and verify MLIR text. A call, or `emit`, then lowers it for the target.

    Each contraction that misses the target's matrix unit gets a `PerformanceWarning`.
    """
    require_text(mlir_text)
    program = Program(mlir_text, "<string>", program_target(target))
    program._remarks().warn(stacklevel=3)
    return program
