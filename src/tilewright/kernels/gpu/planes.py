"""The buffers that a block stages, and their rings of stages in shared memory."""

from dataclasses import dataclass, replace
from functools import partial

from tilewright.builder import Index, Value
from tilewright.builder.gpu import GpuBuilder
from tilewright.formats.dtypes import DType
from tilewright.ir import types
from tilewright.isa.nvidia.descriptors import CHUNK, ROWS, swizzled
from tilewright.runtime.gpu_signature import Axis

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
    outer_axes: tuple[Axis, ...] = ()  # of its tensor map, before the rows and columns

    @property
    def is_packed(self) -> bool:
        """In the order of the lanes, which load it into their registers."""
        return self.panel > 1

    def in_boxes(self, contract_depth: int) -> "Plane":
        """As TMA can copy it. Unpacked rows are swizzled, in place of their padding."""
        is_packed, width = self.is_packed, self.shape(self.rows, self.depth)[1]
        swizzled_row = min(_WIDEST_SWIZZLE // self.cell.itemsize, contract_depth)
        widest, boxes = _WIDEST_BOX if is_packed else swizzled_row, 1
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
    def map_box(self) -> tuple[int, ...]:
        return (1,) * len(self.outer_axes) + self.box

    @property
    def stage_bytes(self) -> int:
        return self.boxes * self.box[0] * self.box[1] * self.cell.itemsize


class Ring:
    def __init__(self, b: GpuBuilder, plane: Plane, stages: int, offset: int) -> None:
        self._b, self.plane = b, plane
        view = partial(b.shared, offset, types.from_dtype(plane.cell), stages * plane.boxes)
        self.memory = view(*plane.box).named(f"{plane.name}_stages")
        self._boxes = view(*plane.map_box) if plane.outer_axes else self.memory

    def box(self, slot: Value, number: Index) -> Value:
        shape = self.plane.map_box
        at = [slot * self.plane.boxes + number, *[self._b.constant(0)] * len(shape)]
        return self._b.subview(self._boxes, at, (1, *shape), drop=1)

    def read(self, slot: Value, row: Value, k: Value, rows: int, depth: int) -> Value:
        """The cells of a part of a stage, as one vector for the whole wave."""
        b, plane = self._b, self.plane
        boxes, shape = -(-depth // plane.box_depth), plane.shape(rows, min(depth, plane.box_depth))
        if plane.boxes > 1:
            assert boxes * plane.box_depth % depth == 0, "a contract lies in a box, or fills some"
            slot, k = slot * plane.boxes + k // plane.box_depth, k % plane.box_depth
        at = [slot, row // plane.panel, k // plane.span * plane.cells]
        part = b.subview(self.memory, at, (boxes, *shape))
        if boxes == 1:
            return self._unswizzled(b.read(part, [0, 0, 0], *shape, in_bounds=True))
        stack = b.read(part, [0, 0, 0], boxes, *shape, in_bounds=True)
        stack = self._unswizzled(b.reshape(stack, boxes * shape[0], shape[1]))
        side_by_side = b.transpose(b.reshape(stack, boxes, *shape), (1, 0, 2))
        return b.reshape(side_by_side, *plane.shape(rows, depth))

    def _unswizzled(self, cells: Value) -> Value:
        """Whole rows, in their order. A `wgmma` descriptor says the same, so this moves nothing."""
        b, row_bytes, rows = self._b, self.plane.swizzle, cells.shape[0]
        if row_bytes == CHUNK:
            return cells
        assert cells.shape[1] == self.plane.box[1], "a contract takes whole swizzled rows"
        starts = range(0, ROWS * row_bytes, CHUNK)
        chunks = b.reshape(cells, rows // ROWS, len(starts), CHUNK // self.plane.cell.itemsize)
        chunks = b.transpose(chunks, (1, 0, 2))
        chunks = b.shuffle(chunks, chunks, (swizzled(at, row_bytes) // CHUNK for at in starts))
        return b.reshape(b.transpose(chunks, (1, 0, 2)), *cells.shape)
