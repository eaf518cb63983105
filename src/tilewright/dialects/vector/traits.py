"""What ops of several families have in common."""

from collections.abc import Set
from typing import ClassVar

from xdsl.dialects.builtin import TensorType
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


class ReadsUnlessTensor(MemoryEffect):
    """For ops whose first operand is a memref or a tensor. A tensor is a value, not memory."""

    @classmethod
    def get_effects(cls, op: Operation) -> Set[EffectInstance]:
        on_tensor = isinstance(op.operands[0].type, TensorType)
        return frozenset() if on_tensor else MemoryReadEffect.get_effects(op)


class WritesUnlessTensor(MemoryEffect):
    """For ops that either write to a memref or return an updated tensor."""

    @classmethod
    def get_effects(cls, op: Operation) -> Set[EffectInstance]:
        return frozenset() if op.results else MemoryWriteEffect.get_effects(op)
