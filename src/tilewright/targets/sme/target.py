"""Arm's Scalable Matrix Extension, at any streaming vector length."""

from functools import cache

from llvmlite import binding as llvm

from tilewright.codegen.machine import Machine
from tilewright.codegen.sme.intrinsics import backend, features
from tilewright.formats.catalog import FORMATS, MX_FORMATS, PLAIN_FORMATS
from tilewright.isa.arm.sme import OUTER_PRODUCTS, operand_format, outer_product
from tilewright.isa.instruction import Summation
from tilewright.kernels.sme.linear import build_linear
from tilewright.runtime.cpu_features import has_arm_feature
from tilewright.targets.convention import Convention
from tilewright.targets.cpu.host import epilogue_passes, expand_float_extensions, vector_passes
from tilewright.targets.cpu.vector_units import NEON
from tilewright.targets.target import Runner, Target, lazy
from tilewright.transforms.sme.pipeline import sme_passes

_VECTOR_PASSES, _EXTENSIONS = vector_passes(NEON), expand_float_extensions(NEON)
_OPERANDS = {
    name: [
        x.name
        for x in PLAIN_FORMATS.values()
        if (x.element, operand_format(weights).element) in OUTER_PRODUCTS
    ]
    for name, weights in FORMATS.items()
    if weights.is_plain or name in MX_FORMATS
}


class SmeRunner(Runner):
    def require_hardware(self, target: Target) -> None:
        if not has_arm_feature(target.name):
            super().require_hardware(target)


@cache
def sme_target(*, sme2: bool, fuse: bool = True) -> Target:
    """Objects are for this system if it is AArch64, and otherwise for Linux."""
    triple = llvm.get_process_triple()
    if not triple.startswith(("aarch64", "arm64")):
        triple = "aarch64-unknown-linux-gnu"
    machine, name = Machine(triple, "generic", features(sme2=sme2)), "sme2" if sme2 else "sme"
    return Target(
        name=name,
        description=f"Arm {name.upper()}, four 32-bit tiles at any vector length",
        operands=_OPERANDS,
        build=build_linear,
        # NEON's passes take the code that packs. They come last, or fusion would find no extf.
        passes=[
            *sme_passes(sme2=sme2, fuse=fuse),
            *_VECTOR_PASSES,
            *epilogue_passes(NEON),
            _EXTENSIONS,
        ],
        backend=backend(sme2=sme2),
        machine=machine,
        for_programs=lazy("sme.programs:for_programs", sme2=sme2),
        # Results do not depend on the vector length, and the longest takes the fewest steps.
        convention=Convention(vscale=16),
        runner=SmeRunner(),
        not_emulated=[*_VECTOR_PASSES, _EXTENSIONS],  # packing is exact before them as after
        flushed_weights=[
            weights
            for weights, (x, *_) in _OPERANDS.items()
            if outer_product(FORMATS[x], FORMATS[weights]).summation is Summation.PAIRWISE_TO_ODD
        ],
    )
