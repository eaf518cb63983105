"""The passes from `vector` ops on scalable types to what SME's code generation takes."""

from collections.abc import Sequence
from typing import Any

from xdsl.ir import Operation

from tilewright.dialects.arm_sme import widenings
from tilewright.transforms.rewrite import (
    Pass,
    Remark,
    Rewrite,
    apply_rewrites,
    remove_dead_ops,
    rewriting,
)
from tilewright.transforms.sme import from_vector, outer_product_fusion
from tilewright.transforms.sme.allocation import allocate_arm_sme_tiles
from tilewright.transforms.sme.packing import CancelInterleave
from tilewright.transforms.sme.products import PadProduct, ProductByRows, ProductBySlices
from tilewright.transforms.sme.rows import ComputeTile, ExtractRow, FillTile, sink_splats
from tilewright.transforms.sme.slices import AccessBySlices, convert_arm_sme_to_scf
from tilewright.transforms.sme.transfers import AccessRows, ExtractLoadedRow, MaskTransfer


def sme_passes(
    *, sme2: bool, fuse: bool = True, fallbacks: Sequence[Rewrite[Any, Any]] = ()
) -> list[Pass]:
    """`fallbacks` take the scalable ops that no rewrite here does."""
    available = widenings(sme2=sme2)

    def prepare(root: Operation, remark: Remark) -> None:
        apply_rewrites(root, [ExtractRow(), ComputeTile()], remark)
        sink_splats(root)

    def lower_the_rest(root: Operation, remark: Remark) -> None:
        rewrites = [ExtractRow(), *from_vector.REWRITES, AccessBySlices(), ComputeTile()]
        rewrites += [FillTile(), MaskTransfer(), AccessRows(), ExtractLoadedRow()]
        rewrites += [ProductByRows(), *fallbacks]
        apply_rewrites(root, rewrites, remark)
        remove_dead_ops(root)

    return [
        Pass("compute-tiles-by-rows", prepare),
        from_vector.convert_vector_to_arm_sme(),
        *[outer_product_fusion.fusion(available, may_make_nans=False)] * fuse,
        rewriting("expand-outer-products", PadProduct(available), ProductBySlices()),
        rewriting("cancel-interleaves", CancelInterleave()),
        convert_arm_sme_to_scf(),
        Pass("lower-scalable-vectors", lower_the_rest),
        allocate_arm_sme_tiles(),
    ]
