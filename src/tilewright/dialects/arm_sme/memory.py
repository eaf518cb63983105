"""Loads and stores of tiles and of their slices.

As in MLIR, the number of indices need not equal the rank of the memref.
"""

from typing import ClassVar

from xdsl.dialects.builtin import IndexType, MemRefType
from xdsl.ir import SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    prop_def,
    result_def,
    traits_def,
    var_operand_def,
)
from xdsl.traits import MemoryReadEffect, MemoryWriteEffect

from tilewright.dialects.arm_sme.attributes import HORIZONTAL, LayoutAttr
from tilewright.dialects.arm_sme.tile_op import TileOp, require, require_match
from tilewright.dialects.arm_sme.tile_types import SPELLED, Implied, mask_of, slice_of
from tilewright.dialects.arm_sme.tiles import LAYOUT_SYNTAX
from tilewright.ir.types import element_of, shape_of


class _Access(TileOp):
    layout = prop_def(LayoutAttr, default_value=HORIZONTAL)

    def verify_elements(self, base: SSAValue, tile: str) -> None:
        same = element_of(base.type) == element_of(self.tile_type)
        require(same, f"all of {{{tile}, base}} have same element type")

    def verify_whole_tile(self, base: SSAValue, mask: SSAValue | None, tile: str) -> None:
        self.require_type(base, len(shape_of(base.type)) == 2, "2D memref of any type values")
        self.verify_elements(base, tile)
        fact = f"mask has i1 element type and same shape as {tile}"
        require_match(mask, mask_of(self.tile_type), fact)

    def verify_slice(self, base: SSAValue, mask: SSAValue) -> None:
        self.verify_elements(base, "tile")
        fact = f"`mask` has i1 element type and the shape is a slice of `{self.TILE}`"
        require_match(mask, mask_of(slice_of(self.tile_type)), fact)


@irdl_op_definition
class TileLoadOp(_Access):
    name = "arm_sme.tile_load"

    base = operand_def(MemRefType)
    indices = var_operand_def(IndexType)
    padding = opt_operand_def(Implied(element_of))
    mask = opt_operand_def(Implied(mask_of))
    result = result_def(SPELLED)
    traits = traits_def(MemoryReadEffect())
    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    assembly_format = (
        f"$base `[` $indices `]` (`,` $padding `,` $mask^)? {LAYOUT_SYNTAX} attr-dict"
        " `:` type($base) `,` type($result)"
    )

    def verify_(self) -> None:
        super().verify_()
        self.verify_whole_tile(self.base, self.mask, "result")
        require_match(
            self.padding, element_of(self.tile_type), "padding type matches element type of result"
        )
        require(
            (self.padding is None) == (self.mask is None),
            "both `padding` and `mask` should be provided or neither",
        )


@irdl_op_definition
class TileStoreOp(_Access):
    name = "arm_sme.tile_store"
    TILE: ClassVar = "tile"

    tile = operand_def(SPELLED)
    base = operand_def(MemRefType)
    indices = var_operand_def(IndexType)
    mask = opt_operand_def(Implied(mask_of))
    traits = traits_def(MemoryWriteEffect())
    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    assembly_format = (
        f"$tile `,` $base `[` $indices `]` (`,` $mask^)? {LAYOUT_SYNTAX} attr-dict"
        " `:` type($base) `,` type($tile)"
    )

    def verify_(self) -> None:
        super().verify_()
        self.verify_whole_tile(self.base, self.mask, "valueToStore")


@irdl_op_definition
class LoadTileSliceOp(_Access):
    name = "arm_sme.load_tile_slice"

    base = operand_def(MemRefType)
    mask = operand_def()
    tile = operand_def(SPELLED)
    indices = var_operand_def(IndexType)
    tile_slice_index = operand_def(IndexType)
    result = result_def(SPELLED)
    traits = traits_def(MemoryReadEffect())

    assembly_format = (
        f"$base `[` $indices `]` `,` $mask `,` $tile `,` $tile_slice_index {LAYOUT_SYNTAX}"
        " attr-dict `:` type($base) `,` type($mask) `,` type($result)"
    )

    def verify_(self) -> None:
        super().verify_()
        self.verify_slice(self.base, self.mask)


@irdl_op_definition
class StoreTileSliceOp(_Access):
    name = "arm_sme.store_tile_slice"
    TILE: ClassVar = "tile"

    tile = operand_def()
    tile_slice_index = operand_def(IndexType)
    mask = operand_def()
    base = operand_def(MemRefType)
    indices = var_operand_def(IndexType)
    traits = traits_def(MemoryWriteEffect())

    assembly_format = (
        f"$tile `,` $tile_slice_index `,` $mask `,` $base `[` $indices `]` {LAYOUT_SYNTAX}"
        " attr-dict `:` type($base) `,` type($mask) `,` type($tile)"
    )

    def verify_(self) -> None:
        super().verify_()
        self.verify_slice(self.base, self.mask)
