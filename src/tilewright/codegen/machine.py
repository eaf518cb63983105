"""LLVM IR to assembly or an object file, through llvmlite."""

from collections.abc import Sequence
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

    def joined(self, llvm_ir: str, kernels: Sequence[str]) -> str:
        """One module, not yet optimized."""
        if not kernels:
            return llvm_ir
        context = llvm.create_context()
        return str(_linked([llvm.parse_assembly(each, context) for each in (llvm_ir, *kernels)]))

    def assembly(
        self, llvm_ir: str, *, tune_loops: bool = False, kernels: Sequence[str] = ()
    ) -> str:
        machine = self._target_machine()
        text = str(machine.emit_assembly(_optimized(llvm_ir, machine, tune_loops, kernels)))
        for data, instructions in self.listings:
            text = text.replace(data, instructions)
        return text

    def object(
        self, llvm_ir: str, *, tune_loops: bool = False, kernels: Sequence[str] = ()
    ) -> bytes:
        """`kernels` are more modules. Each is optimized alone, and then linked with the first."""
        if self.triple.startswith("nvptx"):
            raise Error(f"{self.cpu} has no object file: emit asm, the PTX that the driver loads")
        machine = self._target_machine()
        return bytes(machine.emit_object(_optimized(llvm_ir, machine, tune_loops, kernels)))

    def _target_machine(self) -> Any:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        for option in self.options:
            llvm.set_option("tilewright", option)
        return llvm.Target.from_triple(self.triple).create_target_machine(
            cpu=self.cpu, features=self.features, opt=3, reloc="pic", codemodel="small"
        )


def _optimized(llvm_ir: str, machine: Any, tune_loops: bool, kernels: Sequence[str]) -> Any:
    context = llvm.create_context()
    first, *others = (llvm.parse_assembly(each, context) for each in (llvm_ir, *kernels))
    return _linked(
        [_optimize(first, machine, tune_loops), *(_optimize(o, machine, False) for o in others)]
    )


def _linked(modules: Sequence[Any]) -> Any:
    """What the first calls in the others is hidden, so that two programs link into one."""
    whole, *others = modules
    called = [each.name for each in whole.functions if each.is_declaration]
    for module in others:
        whole.link_in(module)
    for function in whole.functions if others else ():
        if function.name in called and not function.is_declaration:
            function.linkage = "internal"
    return whole


def _optimize(module: Any, machine: Any, tune_loops: bool) -> Any:
    module.data_layout = str(machine.target_data)
    module.verify()
    # Kernels arrive vectorized and unrolled. More of either would only swell their edge loops.
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_vectorization = options.slp_vectorization = tune_loops
    options.loop_unrolling = options.loop_interleaving = tune_loops
    builder = llvm.create_pass_builder(machine, options)
    builder.getModulePassManager().run(module, builder)
    return module
