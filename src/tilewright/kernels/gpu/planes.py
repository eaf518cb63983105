"""The buffers that a block stages, and their rings of stages in shared memory."""

from dataclasses import dataclass, replace

from tilewright.builder import Index, Value
from tilewright.builder.gpu import GpuBuilder
from tilewright.formats.dtypes import DType
from tilewright.ir import types
from tilewright.isa.nvidia.descriptors import CHUNK, ROWS, swizzled

_WIDEST_SWIZZLE = 128  # bytes
_WIDEST_BOX = 256  # cells


@dataclass(frozen=True)
class Plane:
    """A buffer as a matrix of cells, and the part of it that a block takes in one stage.

    `span` columns of `panel` rows of the operand lie in `cells` consecutive cells of one row.
    """

    name: str
    cell: DType
    rows: int  # of the operand, in a stage
    depth: int
    panel: int = 1
    span: int = 1
    cells: int = 1
    padding: int = 0  # bytes after each row in shared memory
    boxes: int = 1  # into which a stage is cut along K, and which lie one after the other
    swizzle: int = CHUNK  # the bytes in a row of a box, if its chunks trade places

    def in_boxes(self) -> "Plane":
        """As TMA can copy it. Unpacked rows are swizzled, in place of their padding."""
        is_packed, width = self.panel > 1, self.shape(self.rows, self.depth)[1]
        widest = _WIDEST_BOX if is_packed else _WIDEST_SWIZZLE // self.cell.itemsize
        boxes = 1
        while width > widest * boxes:
            boxes *= 2
        swizzle = CHUNK if is_packed else width // boxes * self.cell.itemsize
        return replace(self, padding=0, boxes=boxes, swizzle=swizzle)

    def shape(self, rows: int, depth: int) -> tuple[int, int]:
        assert rows % self.panel == depth % self.span == 0, "a contract takes whole tiles"
        return rows // self.panel, depth // self.span * self.cells

    @property
    def box_depth(self) -> int:
        return self.depth // self.boxes

    @property
    def box(self) -> tuple[int, int]:
        """In shared memory, so with the padding."""
        height, width = self.shape(self.rows, self.box_depth)
        return height, width + self.padding // self.cell.itemsize

    @property
    def stage_bytes(self) -> int:
        return self.boxes * self.box[0] * self.box[1] * self.cell.itemsize


class Ring:
    def __init__(self, b: GpuBuilder, plane: Plane, stages: int, offset: int) -> None:
        self._b, self.plane = b, plane
        memory = b.shared(offset, types.from_dtype(plane.cell), stages * plane.boxes, *plane.box)
        self.memory = memory.named(f"{plane.name}_stages")

    def box(self, slot: Value, number: Index) -> Value:
        at = [slot * self.plane.boxes + number, *[self._b.constant(0)] * 2]
        return self._b.subview(self.memory, at, (1, *self.plane.box), drop=1)

    def read(self, slot: Value, row: Value, k: Value, rows: int, depth: int) -> Value:
        """The cells of a part of a stage, as one vector for the whole wave."""
        b, plane, shape = self._b, self.plane, self.plane.shape(rows, depth)
        if plane.boxes > 1:
            assert plane.box_depth % depth == 0, "a contract lies in one box"
            slot, k = slot * plane.boxes + k // plane.box_depth, k % plane.box_depth
        at = [slot, row // plane.panel, k // plane.span * plane.cells]
        part = b.subview(self.memory, at, (1, *shape))
        cells = b.read(part, [0, 0, 0], *shape, in_bounds=True)
        return cells if plane.swizzle == CHUNK else self._unswizzled(cells)

    def _unswizzled(self, cells: Value) -> Value:
        """Whole rows, in their order. A `wgmma` descriptor says the same, so this moves nothing."""
        b, row_bytes, rows = self._b, self.plane.swizzle, cells.shape[0]
        assert cells.shape[1] == self.plane.box[1], "a contract takes whole swizzled rows"
        starts = range(0, ROWS * row_bytes, CHUNK)
        chunks = b.reshape(cells, rows // ROWS, len(starts), CHUNK // self.plane.cell.itemsize)
        chunks = b.transpose(chunks, (1, 0, 2))
        chunks = b.shuffle(chunks, chunks, (swizzled(at, row_bytes) // CHUNK for at in starts))
        return b.reshape(b.transpose(chunks, (1, 0, 2)), *cells.shape)
