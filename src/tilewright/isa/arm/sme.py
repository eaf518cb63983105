"""Arm SME's outer products into 32-bit tiles. None has been run on hardware.

tile[i, j] += the dot product of word i of one vector and word j of the other.
"""

from tilewright.formats.catalog import FORMATS
from tilewright.formats.dtypes import BF16, F16, F32, I8, I32, U8
from tilewright.formats.record import Format
from tilewright.isa.instruction import Evidence, Instruction, Location, Operand, Summation

WORD_BITS = 32

OUTER_PRODUCTS = {
    (a, b): Instruction(
        name,
        shape=(4, 4, c.itemsize // a.itemsize),
        lanes=4,
        a=Operand(a, Location.VECTOR),
        b=Operand(b, Location.VECTOR),
        c=Operand(c, Location.TILE),
        summation=summation,
        evidence=Evidence.EMULATOR,
        source="QEMU 10.2",
        chips=("sme", "sme2"),
    )
    for name, a, b, c, summation in (
        ("fmopa", F32, F32, F32, Summation.EXACT),
        ("fmopa", F16, F16, F32, Summation.PAIRWISE),
        ("bfmopa", BF16, BF16, F32, Summation.PAIRWISE_TO_ODD),
        ("smopa", I8, I8, I32, Summation.EXACT),
        ("umopa", U8, U8, I32, Summation.EXACT),
        ("sumopa", I8, U8, I32, Summation.EXACT),
        ("usmopa", U8, I8, I32, Summation.EXACT),
    )
}


def operand_format(stored: Format) -> Format:
    """What an instruction reads. MX formats are decoded to bf16, which has their scales' range."""
    return stored if stored.is_plain else FORMATS["bf16"]


def outer_product(activations: Format, weights: Format) -> Instruction:
    return OUTER_PRODUCTS[activations.element, operand_format(weights).element]
