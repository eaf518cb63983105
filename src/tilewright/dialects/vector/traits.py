"""What ops of several families have in common."""

from collections.abc import Set
from typing import ClassVar

from xdsl.dialects.builtin import MemRefType
from xdsl.ir import Attribute, Operation
from xdsl.irdl import IRDLOperation, traits_def
from xdsl.traits import EffectInstance, MemoryEffect, MemoryReadEffect, MemoryWriteEffect, Pure


class PureOp(IRDLOperation):
    traits = traits_def(Pure())


class MaskableOp(IRDLOperation):
    """An op that may stand inside `vector.mask`."""

    TAKES_PASSTHRU: ClassVar[bool] = False

    def expected_mask_type(self) -> Attribute:
        """Of a verified op."""
        raise NotImplementedError

    @property
    def is_masked(self) -> bool:
        """Whether it stands inside `vector.mask`, which holds no more than this one op."""
        parent = self.parent_op()
        return parent is not None and parent.name == "vector.mask"


def _takes_memref(op: Operation) -> bool:
    return any(isinstance(type, MemRefType) for type in op.operand_types)


class ReadsUnlessTensor(MemoryEffect):
    """For ops on either a memref or a tensor. A tensor is a value, not memory."""

    @classmethod
    def get_effects(cls, op: Operation) -> Set[EffectInstance]:
        return MemoryReadEffect.get_effects(op) if _takes_memref(op) else frozenset()


class WritesUnlessTensor(MemoryEffect):
    @classmethod
    def get_effects(cls, op: Operation) -> Set[EffectInstance]:
        return MemoryWriteEffect.get_effects(op) if _takes_memref(op) else frozenset()
