"""`emit`, which kernels and users' programs share."""

from abc import ABC, abstractmethod
from typing import Literal, overload

from xdsl.dialects.builtin import ModuleOp

from tilewright.errors import Error, choose
from tilewright.formats.float_mode import default_float_mode
from tilewright.ir.limits import room_for_ir
from tilewright.ir.printing import to_text
from tilewright.targets.target import Target

_KINDS = ("mlir", "llvm", "asm", "obj", "header", "manifest")


class Emitting(ABC):
    _target: Target

    @abstractmethod
    def _module(self) -> ModuleOp:
        """The IR before any lowering, for the caller to change."""

    @room_for_ir()
    def _staged(self, stage: str) -> ModuleOp:
        return self._target.lower(self._module(), through=stage)

    @abstractmethod
    def _emit(self, kind: str) -> str | bytes:
        """Any kind but mlir."""

    @overload
    def emit(self, kind: Literal["obj", "hsaco"]) -> bytes: ...
    @overload
    def emit(
        self,
        kind: Literal["mlir", "llvm", "asm", "header", "manifest"],
        *,
        stage: str | None = None,
    ) -> str: ...
    @overload
    def emit(self, kind: str, *, stage: str | None = None) -> str | bytes: ...
    @default_float_mode()
    def emit(self, kind: str, *, stage: str | None = None) -> str | bytes:
        """The code as mlir, llvm, asm, header or manifest (text), or as obj (bytes).

        mlir is the IR before any lowering, or after the pass that `stage` names. For AMD's GPUs,
        hsaco (bytes) is the object, linked by ld.lld so that HIP can load it.
        """
        linked = self._target.linked
        if (chosen := choose("kind of output", kind, {k: k for k in (*_KINDS, *linked)})) != "mlir":
            if stage is not None:
                raise Error(f"a stage applies to mlir, not to {kind}")
            return linked[chosen](self.emit("obj")) if chosen in linked else self._emit(chosen)
        return to_text(self._module() if stage is None else self._staged(stage))
