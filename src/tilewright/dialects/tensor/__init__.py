"""The `tensor` dialect."""

from xdsl.ir import Dialect

from tilewright.dialects.tensor import elements, generating, indexing, reshaping, slices

DIALECT = Dialect(
    "tensor", [*elements.OPS, *generating.OPS, *indexing.OPS, *reshaping.OPS, *slices.OPS]
)
