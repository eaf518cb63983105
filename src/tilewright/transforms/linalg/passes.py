"""The passes that take a program from tensors to loops. They leave any other as it is."""

from xdsl.ir import Operation
from xdsl.rewriter import Rewriter

from tilewright.dialects.linalg import StructuredOp
from tilewright.dialects.transform import is_script
from tilewright.ir.traversal import children, nested_ops
from tilewright.transforms.arith.transcendental import ExpandTranscendental
from tilewright.transforms.linalg.bufferization import bufferize
from tilewright.transforms.linalg.loops.cpu import vectorize_linalg
from tilewright.transforms.rewrite import Driver, Pass, Remark


def _drop_scripts(root: Operation, remark: Remark) -> None:
    for op in filter(is_script, children(root)):
        Rewriter.erase_op(op)


def _expand_math(root: Operation, remark: Remark) -> None:
    """The C library's functions take no vectors."""
    bodies = (nested_ops(op) for op in nested_ops(root) if isinstance(op, StructuredOp))
    Driver([ExpandTranscendental()]).run([op for body in bodies for op in body])


def _to_buffers() -> list[Pass]:
    return [Pass("drop-transform-scripts", _drop_scripts), bufferize()]


def cpu_linalg_passes(lanes: int) -> list[Pass]:
    return [*_to_buffers(), Pass("expand-linalg-math", _expand_math), vectorize_linalg(lanes=lanes)]
