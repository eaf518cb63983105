"""Arm's Scalable Matrix Extension, at any streaming vector length."""

from dataclasses import dataclass, replace
from functools import cache

from llvmlite import binding as llvm

from tilewright.codegen.machine import Machine
from tilewright.codegen.sme import backend, features
from tilewright.formats.catalog import FORMATS, MX_FORMATS, PLAIN_FORMATS
from tilewright.isa.arm import OUTER_PRODUCTS, operand_format, outer_product
from tilewright.kernels.sme.linear import build_linear
from tilewright.runtime.cpu_features import has_arm_feature
from tilewright.targets.convention import Call, Convention
from tilewright.targets.host import expand_float_extensions, vector_passes
from tilewright.targets.target import Target, lazy
from tilewright.targets.vector_units import NEON
from tilewright.transforms.sme.road import sme_passes

_NEON_PASSES = *vector_passes(NEON), expand_float_extensions(NEON)
_OPERANDS = {
    name: [
        x.name
        for x in PLAIN_FORMATS.values()
        if (x.element, operand_format(weights).element) in OUTER_PRODUCTS
    ]
    for name, weights in FORMATS.items()
    if weights.is_plain or name in MX_FORMATS
}


@dataclass(frozen=True)
class SmeConvention(Convention):
    # Results do not depend on the vector length, and the longest takes the fewest steps.
    vscale: int = 16

    def emulate(self, target: Target, call: Call) -> None:
        super().emulate(_without_neon_passes(target), call)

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
        passes=[*sme_passes(sme2=sme2, fuse=fuse), *_NEON_PASSES],
        backend=backend(sme2=sme2),
        machine=machine,
        for_programs=lazy("sme_programs:for_programs", sme2=sme2),
        convention=SmeConvention(),
        flushed_weights=[
            weights
            for weights, (x, *_) in _OPERANDS.items()
            if outer_product(FORMATS[x], FORMATS[weights]).flushes
        ],
    )


@cache
def _without_neon_passes(target: Target) -> Target:
    """Packing is exact before them as after, and the interpreter does it in far fewer steps."""
    return replace(target, passes=[each for each in target.passes if each not in _NEON_PASSES])
