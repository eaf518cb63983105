"""Arm SME's outer products into 32-bit tiles, as kernels use them.

None of these has been run on hardware here. A tile's size follows the vector length, and it has no
lanes, so they are not `Instruction`s.
"""

from dataclasses import dataclass

from tilewright.formats.catalog import BF16, F16, F32, FORMATS, I8, U8, DType, Format
from tilewright.isa.instruction import Evidence

WORD_BITS = 32


@dataclass(frozen=True)
class OuterProduct:
    """tile[i, j] += the sum of the products of the elements in word i and in word j."""

    name: str
    rows: DType
    columns: DType
    flushes: bool = False  # subnormal inputs and results count as zero
    evidence: Evidence = Evidence.EMULATOR
    source: str = "QEMU 10.2"

    @property
    def ways(self) -> int:
        """The elements in a word."""
        return WORD_BITS // (8 * self.rows.itemsize)


OUTER_PRODUCTS = {
    (product.rows, product.columns): product
    for product in (
        OuterProduct("fmopa", F32, F32),
        OuterProduct("fmopa", F16, F16),
        OuterProduct("bfmopa", BF16, BF16, flushes=True),
        OuterProduct("smopa", I8, I8),
        OuterProduct("umopa", U8, U8),
        OuterProduct("sumopa", I8, U8),
        OuterProduct("usmopa", U8, I8),
    )
}


def operand_format(stored: Format) -> Format:
    """What an instruction reads. MX formats are decoded to bf16, which has their scales' range."""
    return stored if stored.is_plain else FORMATS["bf16"]


def outer_product(activations: Format, weights: Format) -> OuterProduct:
    return OUTER_PRODUCTS[activations.element, operand_format(weights).element]
