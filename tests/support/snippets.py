"""Ops written alone, each inside a function that supplies its operands."""

import re

import pytest

from support.ir import expect_rejected
from support.oracles import mlir_opt

_SHAPES = {"v": "vector<2x4x{}>", "s": "vector<[4]x{}>", "t": "tensor<?x4x{}>", "m": "memref<4x{}>"}


def function(body):
    """An operand's name gives its type: `%f32`, or `%v.f32` for a vector of them."""
    pattern = r"%((?:([vstm])\.)?(index|u?i\d+|b?f\d+\w*))\b"
    arguments = ", ".join(
        f"%{name}: {_SHAPES.get(shape, '{}').format(element)}"
        for name, shape, element in sorted(set(re.findall(pattern, body)))
    )
    return f"func.func @f({arguments}) {{\n{body}\nreturn\n}}"


def assert_both_reject(text, message):
    expect_rejected(text, message)
    with pytest.raises(AssertionError, match="error: "):
        mlir_opt(text, "-allow-unregistered-dialect")
