"""The two rewrites: an access of a view, and a subview of a subview."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from xdsl.dialects.builtin import DYNAMIC_INDEX, AffineMapAttr
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.ir.affine import AffineMap
from xdsl.irdl import IRDLOperation
from xdsl.rewriter import InsertPoint
from xdsl.utils.exceptions import VerifyException

from tilewright.builder import Builder, Value
from tilewright.dialects import memref
from tilewright.dialects.arith import constant_int
from tilewright.dialects.common.shaped import static_part
from tilewright.dialects.memref.slices import kept_by_counting, verify_subview
from tilewright.ir.layouts import plus, times, verified_layout
from tilewright.transforms.generic.alias_folding.accesses import Access
from tilewright.transforms.generic.alias_folding.indices import IndexWriter, Scopes
from tilewright.transforms.generic.alias_folding.polynomials import Polynomial, from_affine
from tilewright.transforms.generic.alias_folding.views import (
    Reach,
    Subview,
    View,
    is_deeper_than,
    view_of,
)
from tilewright.transforms.rewrite import UNRELATED, Declined, Rewrite

# Every access repeats the arithmetic of all the views under it, which could be quadratic.
MAX_SHARED_DEPTH = 8


class Fold(NamedTuple):
    view: View
    properties: Mapping[str, Attribute]


def _operand_groups(op: IRDLOperation) -> dict[str, Any]:
    return {name: getattr(op, name) for name, _ in op.get_irdl_definition().operands}


def _indices_name(groups: Mapping[str, Any], access: Access) -> str:
    names = list(groups)
    return names[names.index(access.memref) + 1]


class FoldAccess(Rewrite[IRDLOperation, Fold]):
    """Make a load or store use the source of the view that it is given.

        %v = memref.subview %m[%o] [4] [2]          %j = affine.apply (%o + %i * 2)
        %x = memref.load %v[%i]               ->    %x = memref.load %m[%j]

    The first element keeps its address. That is all that a scalar access needs, and all that the
    matrix loads and copies do: `leadDimension` is a raw distance, whatever the view's strides.
    Beyond that:

    - The op must be valid on the source: most need a last stride of 1, and enough dimensions.
    - Each dimension of a loaded or stored vector must run along the same dimension of the source,
      counted from the last, in steps of 1. For the last, it is enough that both are contiguous.
    - Each dimension of a transfer must run along its own dimension of the source in steps of 1,
      and either stay in bounds or end where the source's does.
    - The indices of an affine op must remain dimensions or symbols.
    """

    def __init__(self, root: type[Operation], access: Access, scopes: Scopes) -> None:
        self.roots = (root,)  # type: ignore[misc]
        self._access, self._scopes = access, scopes

    def match(self, op: IRDLOperation) -> Fold | Declined:
        operand: SSAValue = getattr(op, self._access.memref)
        if (view := view_of(operand)) is None:
            return UNRELATED
        if not operand.has_one_use() and is_deeper_than(operand, MAX_SHARED_DEPTH):
            return Declined(f"the view has other users, and lies over {MAX_SHARED_DEPTH} more")
        if 0 in view.source_shape:
            return Declined("the view's source is empty")
        groups = _operand_groups(op)
        indices: Sequence[SSAValue] = groups[_indices_name(groups, self._access)]
        start = [constant_int(index) for index in indices]
        if (map := _affine_map(op)) is not None:
            results = [from_affine(result, map, indices) for result in map.results]
            inputs = [indices if result is None else result.order for result in results]
            if not view.keeps_affine(inputs, self._scopes.roles(op)):
                return Declined("an index into the view's source would not be affine")
            start = [None if result is None else result.number for result in results]
        properties = self._access.footprint(op, view, start)
        return properties if isinstance(properties, Declined) else Fold(view, properties)

    def rewrite(self, op: IRDLOperation, match: Fold, b: Builder) -> Sequence[Value]:
        groups, properties = _operand_groups(op), {**op.properties, **match.properties}
        properties.pop("operandSegmentSizes", None)
        name, holder = _indices_name(groups, self._access), op.parent_op()
        # A `vector.mask` holds one op and nothing else.
        anchor = holder if holder is not None and holder.name == "vector.mask" else op
        with b.at(InsertPoint.before(anchor)):
            w = IndexWriter(b, self._scopes, op)
            if (map := _affine_map(op)) is None:
                at = [Polynomial.of(index) for index in groups[name]]
            else:
                at = w.results_of(map, groups[name])
                properties["map"] = AffineMapAttr(AffineMap.identity(len(match.view.source_shape)))
            at = match.view.resolve(at, w, self._access.reach)
            groups |= {self._access.memref: match.view.source, name: [w.value(i) for i in at]}
        folded = op.build(
            operands=list(groups.values()),
            result_types=list(op.result_types) or [None] * len(op.get_irdl_definition().results),
            properties=properties,
            attributes=op.attributes,
        )
        return b.results(b.insert(folded))


def _affine_map(op: Operation) -> AffineMap | None:
    map = op.properties.get("map")
    return map.data if isinstance(map, AffineMapAttr) else None


class _Merged(NamedTuple):
    inner: Subview
    outer: Subview
    offsets: list[int]  # dynamic wherever an operand goes into one, even a constant
    sizes: memref.Mixed
    steps: list[int]


class MergeSubviews(Rewrite[memref.SubviewOp, _Merged]):
    """Take one subview in place of two.

        %a = memref.subview %m[3] [8] [2]
        %b = memref.subview %a[1] [2] [3]     ->    %b = memref.subview %m[5] [2] [6]

    The type stays the same, so it must be valid for the new op, and must make plain which
    dimensions are dropped.
    """

    roots = (memref.SubviewOp,)

    def __init__(self, scopes: Scopes) -> None:
        self._scopes = scopes

    def match(self, op: memref.SubviewOp) -> _Merged | Declined:
        if not isinstance(op.source.owner, memref.SubviewOp):
            return UNRELATED
        inner, outer = Subview(op.source.owner), Subview(op)
        offsets, sizes, steps = (
            static_part(inner.offsets),
            list(inner.sizes),
            static_part(inner.steps),
        )
        lists = static_part(outer.offsets), outer.sizes, static_part(outer.steps)
        for axis, offset, size, step in zip(inner.kept, *lists, strict=True):
            offsets[axis] = plus(offsets[axis], times(offset, steps[axis]))
            sizes[axis], steps[axis] = size, times(step, steps[axis])
        source, type, shape = memref.memref_type(inner.source), op.result.type, static_part(sizes)
        if any(n != DYNAMIC_INDEX and abs(n) >= 2**63 for n in (*offsets, *steps)):
            return Declined("an offset or a stride of the merged subview would overflow")
        try:
            verify_subview(source, offsets, shape, steps, result=type)
        except VerifyException as error:
            return Declined(f"the merged subview would be invalid: {error}")
        kept = kept_by_counting(shape, verified_layout(source).strides, type)
        if tuple(shape[axis] for axis in kept) != type.get_shape():
            return Declined("MLIR would misread which dimensions the merged subview drops")
        return _Merged(inner, outer, offsets, sizes, steps)

    def rewrite(self, op: memref.SubviewOp, match: _Merged, b: Builder) -> Sequence[Value]:
        inner, outer, w = match.inner, match.outer, IndexWriter(b, self._scopes, op)
        offsets = inner.resolve(
            [Polynomial.of(offset) for offset in outer.offsets], w, Reach.ELEMENT
        )
        steps = [Polynomial.of(step) for step in inner.steps]
        for axis, step in zip(inner.kept, outer.steps, strict=True):
            steps[axis] *= Polynomial.of(step)

        def mixed(numbers: Sequence[int], values: Sequence[Polynomial]) -> memref.Mixed:
            pairs = zip(numbers, values, strict=True)
            return [w.value(value) if n == DYNAMIC_INDEX else n for n, value in pairs]

        lists = mixed(match.offsets, offsets), match.sizes, mixed(match.steps, steps)
        return [b.wrap(b.insert(memref.SubviewOp.get(inner.source, *lists, op.result.type)).result)]
