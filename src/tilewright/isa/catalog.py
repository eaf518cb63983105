"""Every recorded instruction."""

from tilewright.isa import x86
from tilewright.isa.amd import matrix_cores
from tilewright.isa.arm import neon, sme
from tilewright.isa.nvidia import blackwell, hopper, mma_sync

NVIDIA = (*mma_sync.INSTRUCTIONS, *hopper.instructions(), *blackwell.INSTRUCTIONS)
CPU = (*sme.OUTER_PRODUCTS.values(), *neon.DOT_PRODUCTS, *x86.DOT_PRODUCTS)
INSTRUCTIONS = (*matrix_cores.INSTRUCTIONS, *NVIDIA, *CPU)
