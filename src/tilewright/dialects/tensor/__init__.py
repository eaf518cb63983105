"""The common ops of the `tensor` dialect: enough to make, read and slice a transfer's source."""

from xdsl.ir import Dialect

from tilewright.dialects.tensor import elements, generating, reshaping, slices

DIALECT = Dialect("tensor", [*elements.OPS, *generating.OPS, *reshaping.OPS, *slices.OPS])
