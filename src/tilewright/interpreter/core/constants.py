"""Constant attributes as values."""

import numpy as np
from xdsl.dialects.builtin import DenseIntOrFPElementsAttr, FloatAttr, IntegerAttr
from xdsl.ir import Attribute

from tilewright.interpreter.core.faults import Unsupported
from tilewright.interpreter.core.kinds import kind_of
from tilewright.interpreter.core.machine import Machine
from tilewright.interpreter.core.values import Value
from tilewright.ir.constants import bits_in


def constant_value(m: Machine, attribute: Attribute, type: Attribute) -> Value:
    if not isinstance(attribute, IntegerAttr | FloatAttr | DenseIntOrFPElementsAttr):
        raise Unsupported("the value of this constant is held outside the IR")
    kind, shape = kind_of(type), m.shape(type)
    data = kind.from_bits(np.array(bits_in(attribute), np.uint64))
    if len(data) == np.prod(shape):
        return Value(data.reshape(1, *shape), kind)
    return Value(np.broadcast_to(data[0], (1, *shape)), kind)  # a splat
