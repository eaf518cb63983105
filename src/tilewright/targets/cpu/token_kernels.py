"""Object files for the kernels between a decoder's matrix products."""

from tilewright.codegen.machine import Machine
from tilewright.kernels.cpu.attention import build_attention
from tilewright.kernels.cpu.elementwise import build_elementwise
from tilewright.runtime.token_kernels import Attention, Elementwise
from tilewright.targets.cpu.host import cpu_target
from tilewright.targets.cpu.vector_units import VectorUnit


def token_object(spec: Attention | Elementwise, machine: Machine, unit: VectorUnit) -> bytes:
    if isinstance(spec, Attention):
        module = build_attention(spec, unit.schedule)
    else:
        module = build_elementwise(spec)
    return machine.object(cpu_target(machine, unit).llvm_ir(module))
