"""A contract's loops, in the groups that make it a batch of matrix products."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import prod

from xdsl.ir import Operation, SSAValue

from tilewright.dialects import vector
from tilewright.dialects.vector import ContractionOp, Dim, dims_of, is_scalable
from tilewright.transforms.rewrite import Declined

# Each operand's groups. Both factors are taken with their rows along K.
GROUPS = {"a": ("batch", "m", "k"), "b": ("batch", "n", "k"), "c": ("batch", "m", "n")}


@dataclass(frozen=True)
class Product:
    """c[batch, m, n] += a[batch, m, k] × b[batch, n, k].

    A group is any number of loops, in row-major order. With none, its size is 1.
    """

    op: ContractionOp
    groups: Mapping[str, tuple[int, ...]]
    dims: Mapping[int, Dim]  # by loop
    limits: Mapping[int, SSAValue | int]  # where a mask ends each loop, if there is one

    def size(self, group: str) -> int:
        return prod(self.dims[loop].size for loop in self.groups[group])

    def operand(self, role: str) -> SSAValue:
        return self.op.operands["abc".index(role)]

    def loops(self, role: str) -> tuple[int, ...]:
        """The loop that indexes each dimension of "a", "b" or "c"."""
        return self.op.loops()["abc".index(role)]

    def order(self, role: str) -> list[int]:
        """The transposition that puts an operand's dimensions in their groups."""
        own = self.loops(role)
        return [own.index(loop) for group in GROUPS[role] for loop in self.groups[group]]


def with_mask(op: Operation) -> Operation:
    """The `vector.mask` around an op, which gives its results, or else the op."""
    parent = op.parent_op()
    return parent if isinstance(parent, vector.MaskOp) else op


def box_of(mask: SSAValue) -> list[SSAValue | int] | None:
    """The sizes, if the mask is plainly a box at the origin."""
    if isinstance(op := mask.owner, vector.ConstantMaskOp) and not is_scalable(mask.type):
        return list(op.mask_dim_sizes.get_values())
    return list(op.operands) if isinstance(op, vector.CreateMaskOp) else None


def only_bounds_contracts(op: Operation) -> bool:
    """Whether it makes a box that is never formed, since it is only the mask of contracts."""
    if not op.results or box_of(op.results[0]) is None:
        return False
    users = [use.operation for use in op.results[0].uses]
    masked = [user.masked_op if isinstance(user, vector.MaskOp) else None for user in users]
    return bool(users) and all(isinstance(each, ContractionOp) for each in masked)


def as_product(op: ContractionOp) -> Product | Declined:
    lhs, rhs, acc = op.loops()
    if op.kind != vector.ADD:
        return Declined(f"it combines its products by '{op.kind.data}', and does not add them")
    if not {*lhs} ^ {*rhs} <= {*acc}:
        return Declined("it sums over a loop that only one factor has")
    groups = {
        "batch": tuple(loop for loop in acc if loop in lhs and loop in rhs),
        "m": tuple(loop for loop in acc if loop not in rhs),
        "n": tuple(loop for loop in acc if loop not in lhs),
        "k": tuple(loop for loop in lhs if loop not in acc),
    }
    if not (groups["m"] or groups["n"]):
        return Declined("it makes dot products, which use each element only once")
    dims = dict(zip(lhs + rhs, dims_of(op.lhs.type) + dims_of(op.rhs.type), strict=True))
    limits: dict[int, SSAValue | int] = {}
    if isinstance(outer := op.parent_op(), vector.MaskOp):
        if (box := box_of(outer.mask)) is None:
            return Declined("its mask does not come from vector.create_mask or constant_mask")
        limits = {loop: size for loop, size in enumerate(box) if size != dims[loop].size}
    return Product(op, groups, dims, limits)
