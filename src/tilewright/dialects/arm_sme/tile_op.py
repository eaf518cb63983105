"""What all ops on tiles share, and the checks that their verifiers are made of."""

from typing import ClassVar

from xdsl.dialects.builtin import IntegerAttr, i32
from xdsl.ir import Attribute, OpResult, SSAValue
from xdsl.irdl import IRDLOperation
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.arm_sme.tile_types import TILE_TYPES


class TileOp(IRDLOperation):
    """An op that works on one tile of the ZA array, which allocation records as `tile_id`."""

    TILE: ClassVar[str] = "result"  # the name of the operand or result that has the tile's type

    @property
    def tile_type(self) -> Attribute:
        tile: SSAValue = getattr(self, self.TILE)
        return tile.type

    def verify_(self) -> None:
        self.require_type(
            getattr(self, self.TILE),
            self.tile_type in TILE_TYPES,
            "a vector type that fits into a SME tile",
        )
        tile_id = self.attributes.get("tile_id")
        if isinstance(tile_id, IntegerAttr) and tile_id.type != i32:
            raise VerifyException("tile ID should be a 32-bit signless integer")

    def require_type(self, value: SSAValue, holds: bool, expected: str) -> None:
        if holds:
            return
        if isinstance(value, OpResult) and value.op is self:
            place = f"result #{value.index}"
        else:
            place = f"operand #{self.operands.index(value)}"
        raise VerifyException(f"{place} must be {expected}, but got '{value.type}'")


def require(holds: bool, fact: str) -> None:
    if not holds:
        raise VerifyException(f"failed to verify that {fact}")


def require_match(value: SSAValue | None, expected: Attribute, fact: str) -> None:
    """An optional operand that is absent matches any type."""
    if value is not None and value.type != expected:
        require(False, f"{fact}: expected '{expected}', but got '{value.type}'")
