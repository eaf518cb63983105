"""Checking IR."""

from xdsl.ir import Operation
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.diagnostics import IRError
from tilewright.dialects.traversal import nested_ops


def verify(root: Operation) -> None:
    """Raises an `IRError` at the first op that is invalid."""
    for op in (root, *nested_ops(root)):
        try:
            op.verify_()
        except VerifyException as error:
            raise IRError(op, f"'{op.name}' op {error}") from None
