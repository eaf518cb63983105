"""What all structured ops have in common, which is all that their meaning depends on."""

from collections.abc import Sequence, Set
from typing import Any

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX as DYNAMIC,
    I64,
    IntegerAttr,
    MemRefType,
    TensorType,
    UnrankedMemRefType,
    UnrankedTensorType,
)
from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.ir.affine import (
    AffineBinaryOpExpr,
    AffineBinaryOpKind as Operator,
    AffineConstantExpr,
    AffineDimExpr,
    AffineExpr,
    AffineMap,
)
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_result_def,
)
from xdsl.traits import EffectInstance, MemoryEffect, MemoryEffectKind, RecursiveMemoryEffect
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.common.elementwise import PURE
from tilewright.dialects.linalg.attributes import IteratorType
from tilewright.dialects.scf.regions import TERMINATOR, verify_region
from tilewright.ir.types import INDEX, verify_types

Shape = tuple[int, ...]


def is_array(type: Attribute) -> bool:
    return isinstance(type, TensorType | MemRefType)


def operand_shape(type: Attribute) -> Shape:
    """An operand that is no tensor or memref, even a vector, reaches the body whole."""
    return type.get_shape() if isinstance(type, TensorType | MemRefType) else ()


def operand_element(type: Attribute) -> Attribute:
    array: Any = type
    return array.get_element_type() if is_array(type) else type


def iterators_for(output: AffineMap) -> list[IteratorType]:
    """Each loop that the output lacks is a reduction."""
    kept = output.used_dims()
    return [
        IteratorType.PARALLEL if loop in kept else IteratorType.REDUCTION
        for loop in range(output.num_dims)
    ]


class _Effects(MemoryEffect):
    """On tensors, only those of the body."""

    @classmethod
    def get_effects(cls, op: Operation) -> Set[EffectInstance] | None:
        effects = RecursiveMemoryEffect.get_effects(op)
        if effects is None or not any(isinstance(each, MemRefType) for each in op.operand_types):
            return effects
        return {*effects, *map(EffectInstance, (MemoryEffectKind.READ, MemoryEffectKind.WRITE))}


class DestinationOp(IRDLOperation):
    """An op that writes its `outs` if they are memrefs, and else gives new tensors like them."""

    result_tensors = var_result_def(TensorType)
    traits = traits_def(_Effects())

    @property
    def ins(self) -> Sequence[SSAValue]:
        return self.operands[: len(self.operands) - len(self.outs)]

    @property
    def outs(self) -> Sequence[SSAValue]:
        return self.operands[-1:]

    def verify_destinations(self) -> None:
        outs = [each.type for each in self.outs]
        if not all(map(is_array, outs)):
            raise VerifyException("each of its outs must be a ranked tensor or memref")
        if any(
            isinstance(each, UnrankedTensorType | UnrankedMemRefType) for each in self.operand_types
        ):
            raise VerifyException("cannot take an operand of unknown rank")
        kinds = {type(each) for each in self.operand_types if is_array(each)}
        if len(kinds) > 1:
            raise VerifyException("cannot mix tensors and memrefs")
        verify_types("the results", self.result_types, outs if TensorType in kinds else [])


class StructuredOp(DestinationOp):
    """A nest of loops around `body`, which takes one element of each of `ins` and `outs`, and
    yields the new elements of `outs`. Each operand's map gives its indices from the loops'."""

    body = region_def()

    @property
    def maps(self) -> Sequence[AffineMap]:
        raise NotImplementedError

    @property
    def iterators(self) -> Sequence[IteratorType]:
        """One for each loop, outermost first."""
        return iterators_for(self.maps[-1])

    @property
    def yielded(self) -> Sequence[SSAValue]:
        assert self.body.block.last_op is not None
        return self.body.block.last_op.operands

    def axes_of(self, loop: int) -> list[tuple[int, int]]:
        """The operands and their axes that this loop alone indexes. There is at least one."""
        return [
            (operand, axis)
            for operand, map in enumerate(self.maps)
            for axis, index in enumerate(map.results)
            if index == AffineDimExpr(loop)
        ]

    def loop_sizes(self, shapes: Sequence[Shape] | None = None) -> Shape:
        """For operands of these shapes, or else of their types', where a size may be dynamic.

        A `VerifyException` says why the shapes do not fit together.
        """
        shapes = shapes or [operand_shape(each) for each in self.operand_types]
        sizes = []
        for loop in range(len(self.iterators)):
            known = [(i, axis) for i, axis in self.axes_of(loop) if shapes[i][axis] != DYNAMIC]
            sizes.append(shapes[known[0][0]][known[0][1]] if known else DYNAMIC)
            for i, axis in known:
                if shapes[i][axis] != sizes[-1]:
                    raise VerifyException(
                        f"dimension {axis} of operand {i} is {shapes[i][axis]}, but dimension"
                        f" {known[0][1]} of operand {known[0][0]} is {sizes[-1]}"
                    )
        if min(sizes, default=1) > 0:
            self._verify_bounds(sizes, shapes)
        return tuple(sizes)

    def _verify_bounds(self, sizes: Sequence[int], shapes: Sequence[Shape]) -> None:
        for i, (map, shape) in enumerate(zip(self.maps, shapes, strict=True)):
            for axis, (index, size) in enumerate(zip(map.results, shape, strict=True)):
                for reached in _extremes(index, sizes):
                    if reached < 0 or DYNAMIC != size <= reached:
                        raise VerifyException(
                            f"the loops reach index {reached}, outside dimension {axis}"
                            f" of operand {i}"
                        )

    def verify_form(self) -> None:
        """Whatever `maps` and `iterators` rely on."""

    def verify_(self) -> None:
        self.verify_destinations()
        self.verify_form()
        maps, types = self.maps, self.operand_types
        if len(maps) != len(types):
            raise VerifyException(f"has {len(types)} operands, but {len(maps)} indexing maps")
        loops = len(self.iterators)
        for i, (map, type) in enumerate(zip(maps, types, strict=True)):
            if (map.num_dims, map.num_symbols) != (loops, 0):
                raise VerifyException(f"indexing map {i} must take {loops} dims and no symbols")
            if len(map.results) != (rank := len(operand_shape(type))):
                raise VerifyException(f"operand {i} must have rank {len(map.results)}, not {rank}")
        for loop in range(loops):
            if not self.axes_of(loop):
                raise VerifyException(f"no operand gives the size of loop d{loop}")
        elements = [operand_element(each) for each in types]
        verify_region(self.body, elements, elements[len(self.ins) :], YieldOp)
        self.loop_sizes()


def _extremes(index: AffineExpr, sizes: Sequence[int]) -> tuple[int, int]:
    """The index at the two corners of the loops where it is least and greatest, if it only rises
    or falls with each loop. If it does neither, these are still values that it takes."""

    def at(point: dict[int, int]) -> int:
        return index.eval([point.get(loop, 0) for loop in range(len(sizes))], ())

    for each in index.dfs():
        if not isinstance(each, AffineBinaryOpExpr) or each.kind in (Operator.Add, Operator.Mul):
            continue
        if not isinstance(each.rhs, AffineConstantExpr) or each.rhs.value <= 0:
            raise VerifyException(f"the index {index} must divide by a positive number")
    ends = {loop: sizes[loop] - 1 for loop in index.used_dims()}
    falls = {loop: end for loop, end in ends.items() if at({loop: end}) < at({})}
    return at(falls), at({loop: end for loop, end in ends.items() if loop not in falls})


@irdl_op_definition
class YieldOp(IRDLOperation):
    name = "linalg.yield"

    values = var_operand_def()
    traits = TERMINATOR
    assembly_format = "($values^)? attr-dict (`:` type($values)^)?"

    def verify_(self) -> None:
        _owner(self)


@irdl_op_definition
class IndexOp(IRDLOperation):
    """The counter of one loop of the op around it."""

    name = "linalg.index"

    dim = prop_def(IntegerAttr[I64])
    result = result_def(INDEX)
    traits = PURE
    assembly_format = "$dim attr-dict `:` type($result)"

    def verify_(self) -> None:
        owner = _owner(self)
        if owner and not 0 <= self.dim.value.data < len(owner.iterators):
            raise VerifyException(f"the op around it has only {len(owner.iterators)} loops")


def _owner(op: Operation) -> StructuredOp | None:
    """None for a linalg op that we only carry along."""
    parent = op.parent_op()
    if isinstance(parent, StructuredOp):
        return parent
    if isinstance(parent, IRDLOperation):
        raise VerifyException("must stand directly in the body of a linalg op")
    return None
