"""Where a thread is in the grid, and how large the grid is."""

from enum import auto

from xdsl.dialects.builtin import IndexType, IntegerAttr
from xdsl.dialects.utils import EnumAttribute
from xdsl.ir import SpacedOpaqueSyntaxAttribute
from xdsl.irdl import (
    IRDLOperation,
    irdl_attr_definition,
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    result_def,
    traits_def,
)
from xdsl.traits import Pure
from xdsl.utils.str_enum import StrEnum

_BOUND = "(`upper_bound` $upper_bound^)? attr-dict"


class Dimension(StrEnum):
    X = auto()
    Y = auto()
    Z = auto()


@irdl_attr_definition
class DimensionAttr(EnumAttribute[Dimension], SpacedOpaqueSyntaxAttribute):
    name = "gpu.dim"


class IndexOp(IRDLOperation):
    """`upper_bound` promises that an id is below it, or that a size is at most it."""

    upper_bound = opt_prop_def(IntegerAttr[IndexType])
    result = result_def(IndexType)
    traits = traits_def(Pure())


class GridIndexOp(IndexOp):
    dimension = prop_def(DimensionAttr)

    assembly_format = f"$dimension {_BOUND}"


class SubgroupIndexOp(IndexOp):
    assembly_format = f"{_BOUND} `:` type($result)"


@irdl_op_definition
class LaneIdOp(IndexOp):
    name = "gpu.lane_id"

    assembly_format = _BOUND


@irdl_op_definition
class ThreadIdOp(GridIndexOp):
    name = "gpu.thread_id"


@irdl_op_definition
class BlockIdOp(GridIndexOp):
    name = "gpu.block_id"


@irdl_op_definition
class BlockDimOp(GridIndexOp):
    name = "gpu.block_dim"


@irdl_op_definition
class GridDimOp(GridIndexOp):
    name = "gpu.grid_dim"


@irdl_op_definition
class GlobalIdOp(GridIndexOp):
    name = "gpu.global_id"


@irdl_op_definition
class ClusterIdOp(GridIndexOp):
    name = "gpu.cluster_id"


@irdl_op_definition
class ClusterDimOp(GridIndexOp):
    name = "gpu.cluster_dim"


@irdl_op_definition
class ClusterBlockIdOp(GridIndexOp):
    name = "gpu.cluster_block_id"


@irdl_op_definition
class ClusterDimBlocksOp(GridIndexOp):
    name = "gpu.cluster_dim_blocks"


@irdl_op_definition
class SubgroupIdOp(SubgroupIndexOp):
    name = "gpu.subgroup_id"


@irdl_op_definition
class SubgroupSizeOp(SubgroupIndexOp):
    name = "gpu.subgroup_size"


@irdl_op_definition
class NumSubgroupsOp(SubgroupIndexOp):
    name = "gpu.num_subgroups"
