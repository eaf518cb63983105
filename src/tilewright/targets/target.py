"""What every target provides, and the road through it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Attribute

from tilewright.codegen.llvm_ir import to_llvm_ir
from tilewright.codegen.machine import Machine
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
    floats: Mapping[Attribute, str]  # the float types that it computes with, and LLVM's names
    machine: Machine

    def lower(self, module: ModuleOp, *, through: str | None = None) -> ModuleOp:
        """Run the passes in place: all, or those up to and including the one named."""
        positions = {each.name: index + 1 for index, each in enumerate(self.passes)}
        for each in self.passes[: None if through is None else choose("stage", through, positions)]:
            each.run(module, ignore_remark)
        return module

    def llvm_ir(self, module: ModuleOp) -> str:
        return self.machine.with_header(to_llvm_ir(self.lower(module), self.floats))

    def object(self, spec: Linear) -> bytes:
        return self.machine.object(self.llvm_ir(self.build(spec)))
