"""What every target provides, and the road through it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp

from tilewright.codegen.llvm_ir import to_llvm_ir
from tilewright.codegen.machine import Machine
from tilewright.codegen.writer import Backend
from tilewright.errors import choose
from tilewright.runtime.signature import Linear
from tilewright.transforms.rewrite import Pass, ignore_remark


@dataclass(frozen=True)
class Target:
    name: str
    description: str
    operands: Mapping[str, Sequence[str]]  # each weight format's activation formats, default first
    build: Callable[[Linear], ModuleOp]
    passes: Sequence[Pass]
    backend: Backend
    machine: Machine
    # This target with the passes and handlers for any IR, which kernels neither run nor import.
    for_programs: Callable[["Target"], "Target"]

    def lower(self, module: ModuleOp, *, through: str | None = None) -> ModuleOp:
        """Run the passes in place: all, or those up to and including the one named."""
        positions = {each.name: index + 1 for index, each in enumerate(self.passes)}
        for each in self.passes[: None if through is None else choose("stage", through, positions)]:
            each.run(module, ignore_remark)
        return module

    def llvm_ir(self, module: ModuleOp) -> str:
        return self.machine.with_header(to_llvm_ir(self.lower(module), self.backend).text)

    def object(self, spec: Linear) -> bytes:
        return self.machine.object(self.llvm_ir(self.build(spec)))
