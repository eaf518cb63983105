"""Packing blocks of x and of the weights as SME's outer products read them.

A word holds the one, two or four consecutive k that an instruction sums. A panel holds word 0 of
each of its rows, then word 1 of each, and so on, so that one load gives a whole operand.

Packing is ordinary NEON code, and runs outside streaming mode.
"""

from xdsl.dialects.builtin import i16, i32

from tilewright.builder import Builder, Value
from tilewright.dialects.arm_sme import TypeSize, TypeSizeAttr
from tilewright.formats.panels import PANEL, STEP, run_length
from tilewright.ir import types
from tilewright.isa.arm.sme import WORD_BITS, operand_format
from tilewright.kernels.cpu.weights import WeightReader
from tilewright.kernels.decoding import scaled

# A block fills most of the workspace. Its sides are whole panels at every vector length.
BLOCK_ROWS, BLOCK_COLUMNS, BLOCK_WORDS = 512, 128, 512


def tile_side(b: Builder) -> Value:
    """The words in a streaming vector: 4 to 64."""
    size = TypeSizeAttr(TypeSize.WORD)
    return b.value("arm_sme.streaming_vl", [], types.INDEX, type_size=size).named("side")


class PackedBlock:
    """Rows of x or of the weights, in the workspace. A panel is two tiles wide, or one `PANEL`."""

    def __init__(self, b: Builder, workspace: Value, rows: int, offset: int) -> None:
        self.b, self.width = b, b.max(tile_side(b) * 2, PANEL)
        shape = b.constant(rows) // self.width, BLOCK_WORDS, self.width
        self.words = b.view(workspace, shape, offset).named("packed")

    def locate(self, row: Value) -> tuple[Value, Value]:
        """Its panel, and its place in that."""
        panel = row // self.width
        return panel, row - panel * self.width

    def fill(self, source: WeightReader, first: Value, k: Value, rows: Value, depth: Value) -> None:
        """With the block at (`first`, `k`). The rows after it keep what they held."""
        b, run = self.b, run_length(source.format)
        ways = WORD_BITS // operand_format(source.format).bits
        stride = STEP * ways if source.format.is_plain else STEP
        with b.loop("i", 0, rows, PANEL) as i:
            (panel, lane), row = self.locate(i), first + i
            with b.loop("block", 0, depth, run) as block:
                scales = source.block_scales(row, k + block)
                with b.loop("step", block, block + run, stride) as step:
                    if scales is None:
                        fields = source.words(row, k + step, stride)
                    else:
                        fields = _as_bf16(b, scaled(b, source.elements(row, k + step), scales))
                    start = step // ways
                    for index, words in enumerate(_joined(b, fields)):
                        words = words.cast("bitcast", self.words.element)
                        b.store(words, self.words, [panel, start + index, lane])


def packed_blocks(b: Builder, workspace: Value) -> tuple[PackedBlock, PackedBlock]:
    """Of x, and of the weights."""
    x = PackedBlock(b, workspace, BLOCK_ROWS, 0)
    return x, PackedBlock(b, workspace, BLOCK_COLUMNS, BLOCK_ROWS * BLOCK_WORDS)


def _as_bf16(b: Builder, values: Value) -> list[Value]:
    """The bits of each row.

    A scaled MX element has at most 8 significant bits. So cutting it short loses some only where
    it is subnormal, and there BFMOPA takes it for zero anyway. A NaN keeps its quiet bit.
    """
    rows = (b.extract(values, row) for row in range(values.shape[0]))
    return [(row.cast("bitcast", i32) >> 16).cast("trunci", i16) for row in rows]


def _joined(b: Builder, fields: list[Value]) -> list[Value]:
    """Words, from words or from their halves."""
    if fields[0].element == i32:
        return fields
    picks = [lane + side for lane in range(PANEL) for side in (0, PANEL)]
    pairs = zip(fields[::2], fields[1::2], strict=True)
    return [b.reinterpret(b.shuffle(low, high, picks), i32) for low, high in pairs]
