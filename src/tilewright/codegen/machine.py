"""LLVM IR to assembly or an object file, through llvmlite."""

from dataclasses import dataclass
from typing import Any

from llvmlite import binding as llvm

from tilewright.errors import Error


@dataclass(frozen=True)
class Machine:
    triple: str
    cpu: str
    features: str
    options: tuple[str, ...] = ()  # of LLVM's command line. They stay set, so only a backend's own
    # Lines that LLVM writes into assembly as data, and the instructions that they encode.
    listings: tuple[tuple[str, str], ...] = ()

    @property
    def architecture(self) -> str:
        return self.triple.partition("-")[0].replace("arm64", "aarch64")

    def with_header(self, llvm_ir: str) -> str:
        return f'target triple = "{self.triple}"\n\n{llvm_ir}'

    def assembly(self, llvm_ir: str, *, tune_loops: bool = False) -> str:
        machine = self._target_machine()
        text = str(machine.emit_assembly(_optimized(llvm_ir, machine, tune_loops)))
        for data, instructions in self.listings:
            text = text.replace(data, instructions)
        return text

    def object(self, llvm_ir: str, *, tune_loops: bool = False) -> bytes:
        if self.triple.startswith("nvptx"):
            raise Error(f"{self.cpu} has no object file: emit asm, the PTX that the driver loads")
        machine = self._target_machine()
        return bytes(machine.emit_object(_optimized(llvm_ir, machine, tune_loops)))

    def _target_machine(self) -> Any:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        for option in self.options:
            llvm.set_option("tilewright", option)
        return llvm.Target.from_triple(self.triple).create_target_machine(
            cpu=self.cpu, features=self.features, opt=3, reloc="pic", codemodel="small"
        )


def _optimized(llvm_ir: str, machine: Any, tune_loops: bool) -> Any:
    module = llvm.parse_assembly(llvm_ir, llvm.create_context())
    module.data_layout = str(machine.target_data)
    module.verify()
    # Kernels arrive vectorized and unrolled. More of either would only swell their edge loops.
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = tune_loops
    options.loop_unrolling = options.loop_interleaving = tune_loops
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return module
