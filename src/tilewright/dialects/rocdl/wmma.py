"""`rocdl.wmma.*`: the matrix instructions of gfx11 and gfx12, which are all 16x16."""

from collections.abc import Iterator
from itertools import product
from typing import ClassVar

from xdsl.dialects.builtin import IntegerAttr
from xdsl.irdl import prop_def

from tilewright.dialects.rocdl.products import OCP_FP8, Form, ProductOp, define
from tilewright.ir.types import integer
from tilewright.isa.amd.chipset import GFX1100, GFX1200, GFX1250, GFX1300

MATRICES = ("a", "b", "c")


class WmmaOp(ProductOp):
    # The intrinsic's arguments in order: those of `MATRICES`, and the op's properties.
    ARGUMENTS: ClassVar[tuple[str, ...]]


def _ops() -> Iterator[type[WmmaOp]]:
    rdna, rdna4, gfx1250 = (GFX1100, GFX1250), (GFX1200, GFX1250), (GFX1250, GFX1300)
    halves, fp8 = ["f16", "bf16"], [f"{a}_{b}" for a, b in product(OCP_FP8, repeat=2)]
    signed, floats = "signA a signB b c", "signA a signB b modC c reuseA reuseB"
    # A and B, C (None for the same as A), K, the chips, and the arguments.
    families: list[tuple[list[str], list[str | None], list[int], object, str]] = [
        (halves, ["f32"], [16], rdna, "a b c"),
        (halves, [None], [16], rdna, "a b c opsel"),
        (["iu8", "iu4"], ["i32"], [16], rdna, f"{signed} clamp"),
        (fp8, ["f32"], [16], rdna4, "a b c"),
        (["iu4"], ["i32"], [32], rdna4, f"{signed} clamp"),
        (["f32"], ["f32"], [4], gfx1250, floats),
        (halves, ["f32", None], [32], gfx1250, floats),
        (fp8, ["f32", "f16"], [64, 128], gfx1250, "a b modC c reuseA reuseB"),
        (["iu8"], ["i32"], [64], gfx1250, f"{signed} reuseA reuseB clamp"),
    ]
    for sources, totals, depths, chips, spelt in families:
        arguments = tuple(spelt.split())
        for source, total, k in product(sources, totals, depths):
            a, _, b = source.replace("iu", "i").partition("_")
            form = Form(a, b or a, total or a, 16, k)
            fields = {name: _field(name) for name in arguments if name not in MATRICES}
            name = f"wmma.{form.c}.16x16x{k}.{source}"
            yield define(WmmaOp, name, FORM=form, CHIPS=chips, ARGUMENTS=arguments, **fields)


def _field(name: str) -> object:
    type = integer(16 if name == "modC" else 1)
    return prop_def(IntegerAttr.constr(type=type), default_value=IntegerAttr(0, type))


WMMA = tuple(_ops())
