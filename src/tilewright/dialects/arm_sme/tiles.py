"""Ops that make tiles, and that move slices between tiles and vectors."""

from typing import ClassVar

from xdsl.dialects.builtin import IndexType
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    operand_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.traits import Pure

from tilewright.dialects.arm_sme.attributes import HORIZONTAL, LayoutAttr, TypeSizeAttr
from tilewright.dialects.arm_sme.tile_op import TileOp, require_match
from tilewright.dialects.arm_sme.tile_types import SPELLED, slice_of

LAYOUT_SYNTAX = "(`layout` `` $layout^)?"


class _NewTile(TileOp):
    result = result_def()
    traits = traits_def(Pure())
    assembly_format = "attr-dict `:` type($result)"


@irdl_op_definition
class GetTileOp(_NewTile):
    """A tile whose elements are undefined."""

    name = "arm_sme.get_tile"


@irdl_op_definition
class ZeroOp(_NewTile):
    name = "arm_sme.zero"


@irdl_op_definition
class CopyTileOp(TileOp):
    name = "arm_sme.copy_tile"

    tile = operand_def(SPELLED)
    result = result_def(SPELLED)
    traits = traits_def(Pure())

    assembly_format = "$tile attr-dict `:` type($result)"


@irdl_op_definition
class InsertTileSliceOp(TileOp):
    name = "arm_sme.insert_tile_slice"

    vector = operand_def()
    tile = operand_def(SPELLED)
    tile_slice_index = operand_def(IndexType)
    layout = prop_def(LayoutAttr, default_value=HORIZONTAL)
    result = result_def(SPELLED)
    traits = traits_def(Pure())

    assembly_format = (
        f"$vector `,` $tile `[` $tile_slice_index `]` {LAYOUT_SYNTAX} attr-dict"
        " `:` type($vector) `into` type($result)"
    )

    def verify_(self) -> None:
        super().verify_()
        require_match(
            self.vector, slice_of(self.tile_type), "type of 'vector' matches type of 'tile' slice"
        )


@irdl_op_definition
class ExtractTileSliceOp(TileOp):
    name = "arm_sme.extract_tile_slice"
    TILE: ClassVar = "tile"

    tile = operand_def()
    tile_slice_index = operand_def(IndexType)
    layout = prop_def(LayoutAttr, default_value=HORIZONTAL)
    result = result_def()
    traits = traits_def(Pure())

    assembly_format = (
        f"$tile `[` $tile_slice_index `]` {LAYOUT_SYNTAX} attr-dict"
        " `:` type($result) `from` type($tile)"
    )

    def verify_(self) -> None:
        super().verify_()
        require_match(
            self.result, slice_of(self.tile_type), "type of 'result' matches type of 'tile' slice"
        )


@irdl_op_definition
class StreamingVLOp(IRDLOperation):
    """How many elements of this size a vector holds in streaming mode."""

    name = "arm_sme.streaming_vl"

    type_size = prop_def(TypeSizeAttr)
    result = result_def(IndexType)
    traits = traits_def(Pure())

    assembly_format = "$type_size attr-dict"
