"""What each load and store touches, and whether it touches the same through a view's source."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from xdsl.dialects.builtin import AffineMapAttr, ArrayAttr, BoolAttr, VectorType
from xdsl.ir import Attribute, SSAValue
from xdsl.ir.affine import AffineDimExpr, AffineMap

from tilewright.dialects.memref import has_unit_last_stride, memref_type
from tilewright.ir.types import element_of
from tilewright.transforms.generic.alias_folding.views import Reach, View
from tilewright.transforms.rewrite import Declined

Start: TypeAlias = Sequence[int | None]  # the indices into the view, where they are constant
# Gives the properties that must change for the op to work on the view's source.
Footprint: TypeAlias = Callable[[Any, View, Start], Mapping[str, Attribute] | Declined]

_NOT_CONTIGUOUS = Declined("the last dimension of the view's source does not have stride 1")
_NOT_CONSECUTIVE = Declined("the vector's elements are not consecutive in the view's source")


def _address(op: Any, view: View, start: Start) -> Mapping[str, Attribute] | Declined:
    """One element, or whatever lies at raw distances from it. Folding keeps the address."""
    return {}


def _contiguous_address(op: Any, view: View, start: Start) -> Mapping[str, Attribute] | Declined:
    """The same, for an op that is valid only on rows with stride 1."""
    return {} if has_unit_last_stride(memref_type(view.source)) else _NOT_CONTIGUOUS


def _extents(op: Any) -> list[int | None]:
    """The sizes of the vector that is loaded or stored. A scalable one is not known."""
    values: list[SSAValue] = [*op.results, *op.operands]
    type = next(value.type for value in values if isinstance(value.type, VectorType))
    pairs = zip(type.get_shape(), type.scalable_dims, strict=True)
    return [None if is_scalable else size for size, is_scalable in pairs]


def _box(op: Any, view: View, start: Start) -> Mapping[str, Attribute] | Declined:
    """A vector laid over the last dimensions. Its rows may run on past the end of the memref's."""
    extents = _extents(op)
    if isinstance(element_of(view.source.type), VectorType):
        return {}
    for back, extent in enumerate(reversed(extents), 1):
        if extent == 1:
            continue
        if back == 1 and all(map(has_unit_last_stride, (view.type, memref_type(view.source)))):
            continue
        axis = len(view.shape) - back
        run = view.run(axis, start[axis], extent) if axis >= 0 else None
        if run is None or not run.is_consecutive or run.axis != len(view.source_shape) - back:
            return _NOT_CONSECUTIVE
    return {}


def _unmasked_box(op: Any, view: View, start: Start) -> Mapping[str, Attribute] | Declined:
    """The same, under the verifier's rules for `vector.load`."""
    extents = _extents(op)
    if len(extents) > len(view.source_shape):
        return Declined("the vector has a higher rank than the view's source")
    if set(extents) - {1} and not has_unit_last_stride(memref_type(view.source)):
        return _NOT_CONTIGUOUS
    return _box(op, view, start)


def _transfer(op: Any, view: View, start: Start) -> Mapping[str, Attribute] | Declined:
    """Each dimension of the vector runs along one of the memref, and is padded past its end."""
    results, in_bounds = (
        list(op.permutation_map.data.results),
        [bool(each) for each in op.in_bounds],
    )
    axes = {r.position: dim for dim, r in enumerate(results) if isinstance(r, AffineDimExpr)}
    extents, following = _extents(op), len(view.source_shape)
    # The dimensions stay in order, because a mask follows the order of the memref's.
    for axis, dim in sorted(axes.items(), reverse=True):
        first, extent = start[axis], extents[dim]
        fits = first is not None and extent is not None and 0 <= first <= view.shape[axis] - extent
        in_bounds[dim] |= fits
        if (run := view.run(axis, first, extent)) is None:
            return _NOT_CONSECUTIVE
        # A mask allows indices out of bounds only in the dimensions that the vector runs along.
        if run.carries and not fits and (op.mask is not None or op.is_masked):
            return Declined("the masked transfer may start outside the collapsed dimension")
        if extent == 1 and in_bounds[dim]:
            target = min(run.axis, following - 1)  # any dimension would do
        elif not run.is_consecutive:
            return _NOT_CONSECUTIVE
        elif not in_bounds[dim] and not run.ends_together:
            return Declined("the transfer may pass the end of the view, where its source goes on")
        else:
            target = run.axis
        if not 0 <= target < following:
            return Declined("two dimensions of the vector lie along one of the view's source")
        results[dim], following = AffineDimExpr(target), target
    return {
        "permutation_map": AffineMapAttr(AffineMap(len(view.source_shape), 0, tuple(results))),
        "in_bounds": ArrayAttr(map(BoolAttr.from_bool, in_bounds)),
    }


@dataclass(frozen=True)
class Access:
    footprint: Footprint
    memref: str = "memref"  # the name of the operand, which its indices follow
    reach: Reach = Reach.MEMORY


_ELEMENT = [Access(_address, reach=Reach.ELEMENT)]
_VECTOR = [Access(_unmasked_box, "base")]
_MASKED = [Access(_box, "base", Reach.PERHAPS_NOTHING)]
_TRANSFER = [Access(_transfer, "source", Reach.PERHAPS_NOTHING)]

ACCESSES: dict[str, Sequence[Access]] = {
    "gpu.subgroup_mma_load_matrix": [Access(_contiguous_address)],
    "gpu.subgroup_mma_store_matrix": [Access(_contiguous_address)],
    "memref.atomic_rmw": _ELEMENT,
    "memref.load": _ELEMENT,
    "memref.store": _ELEMENT,
    "nvgpu.device_async_copy": [
        Access(_contiguous_address, "src", Reach.PERHAPS_NOTHING),
        Access(_contiguous_address, "dst"),
    ],
    "nvgpu.ldmatrix": [Access(_address)],
    "vector.compressstore": _MASKED,
    "vector.expandload": _MASKED,
    "vector.load": _VECTOR,
    "vector.maskedload": _MASKED,
    "vector.maskedstore": _MASKED,
    "vector.store": _VECTOR,
    "vector.transfer_read": _TRANSFER,
    "vector.transfer_write": _TRANSFER,
}
AFFINE_ACCESSES: dict[str, Sequence[Access]] = {
    "affine.load": _ELEMENT,
    "affine.store": _ELEMENT,
    "affine.vector_load": [Access(_unmasked_box)],
    "affine.vector_store": [Access(_unmasked_box)],
}
