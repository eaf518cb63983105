"""Constants whose bytes stand in the file's `{-# dialect_resources #-}`, as exporters put weights.

arith.constant dense_resource<w> : tensor<2xi8>   ->   arith.constant dense<[1, 2]>
"""

import re
from math import prod
from typing import Any

from xdsl.dialects.builtin import AnyFloat, DenseResourceAttr, IntegerType
from xdsl.ir import Operation

from tilewright.ir.constants import from_bytes, is_stored_as_in_mlir
from tilewright.ir.diagnostics import IRError, position_of
from tilewright.ir.traversal import nested_ops
from tilewright.ir.types import bits_of

# The first four bytes are an alignment.
_BLOB = re.compile(r'(?<![\w$.-])("[^"\n]*"|[\w$.-]+)\s*:\s*"0x[0-9A-Fa-f]{8}([0-9A-Fa-f]*)"')


def inline_resources(root: Operation) -> None:
    position = position_of(root)
    sections = position.source.resources if position else []
    blobs = {name.strip('"'): digits for each in sections for name, digits in _BLOB.findall(each)}
    for op in nested_ops(root) if blobs else ():
        for key, value in op.properties.items():
            if isinstance(value, DenseResourceAttr):
                op.properties[key] = _dense(op, value, blobs)


def _dense(op: Operation, value: Any, blobs: dict[str, str]) -> Any:
    """It stays as it is, for code generation to refuse, if its bytes are absent or not whole."""
    name, type = value.resource_handle.data.strip('"'), value.type
    is_number = isinstance(type.element_type, AnyFloat | IntegerType)
    if name not in blobs or not (is_number and is_stored_as_in_mlir(type.element_type)):
        return value
    if 4 * len(blobs[name]) != prod(type.get_shape()) * bits_of(type):
        raise IRError(op, f"its resource has {len(blobs[name]) // 2} bytes, which is no {type}")
    return from_bytes(type, bytes.fromhex(blobs[name]))
