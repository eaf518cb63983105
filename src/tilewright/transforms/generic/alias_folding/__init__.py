"""Folding subviews, expansions and collapses into the loads and stores that use them."""

from collections.abc import Mapping, Sequence

from xdsl.ir import Operation

from tilewright.ir.traversal import nested_ops
from tilewright.transforms.generic.alias_folding.accesses import ACCESSES, AFFINE_ACCESSES, Access
from tilewright.transforms.generic.alias_folding.folding import FoldAccess, MergeSubviews
from tilewright.transforms.generic.alias_folding.indices import Scopes
from tilewright.transforms.rewrite import Pass, Remark, apply_rewrites, ignore_remark


def _folds(
    root: Operation, table: Mapping[str, Sequence[Access]], scopes: Scopes
) -> list[FoldAccess]:
    """For the ops that are present, so that no other dialect is imported."""
    present = dict.fromkeys(type(op) for op in nested_ops(root))
    return [FoldAccess(op, access, scopes) for op in present for access in table.get(op.name, ())]


def fold_memref_alias_ops() -> Pass:
    """Fold subview, expand_shape and collapse_shape into memref, vector, gpu and nvgpu accesses."""

    def run(root: Operation, remark: Remark) -> None:
        scopes = Scopes()
        folds = _folds(root, ACCESSES, scopes)
        # Accesses go first, which gives their operands the order that they have in mlir-opt.
        apply_rewrites(root, folds, ignore_remark)
        apply_rewrites(root, [MergeSubviews(scopes), *folds], remark)

    return Pass("fold-memref-alias-ops", run)


def affine_fold_memref_alias_ops() -> Pass:
    """Fold subview, expand_shape and collapse_shape into affine loads and stores."""

    def run(root: Operation, remark: Remark) -> None:
        apply_rewrites(root, _folds(root, AFFINE_ACCESSES, Scopes()), remark)

    return Pass("affine-fold-memref-alias-ops", run)
