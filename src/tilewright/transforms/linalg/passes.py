"""The passes that take a program from tensors to loops. They leave any other as it is."""

from xdsl.ir import Operation
from xdsl.rewriter import Rewriter

from tilewright.dialects.linalg import GenericOp, StructuredOp
from tilewright.dialects.linalg.structured import is_array
from tilewright.dialects.transform import is_script
from tilewright.ir.traversal import children, nested_ops
from tilewright.transforms.arith.powers import MultiplyOutPowers
from tilewright.transforms.arith.transcendental import ExpandTranscendental
from tilewright.transforms.linalg.bufferization import bufferize
from tilewright.transforms.linalg.decomposition import decompose
from tilewright.transforms.linalg.fusion import fuse_elementwise
from tilewright.transforms.linalg.generics import rebuilt
from tilewright.transforms.linalg.inlining import inline_calls
from tilewright.transforms.linalg.launches import linalg_to_launches
from tilewright.transforms.linalg.loops.cpu import vectorize_linalg
from tilewright.transforms.rewrite import Driver, Pass, Remark
from tilewright.transforms.uses import replace_uses


def _drop_scripts(root: Operation, remark: Remark) -> None:
    """And torch-mlir's seed, since no op that could read it is compiled."""
    for op in children(root):
        if is_script(op) or op.name == "ml_program.global":
            Rewriter.erase_op(op)


def _expand_math(root: Operation, remark: Remark) -> None:
    """The C library's functions take no vectors, and a GPU has none."""
    for op in [op for op in nested_ops(root) if isinstance(op, StructuredOp)]:
        if not isinstance(op, GenericOp):  # whose name would imply the old body
            Rewriter.replace_op(op, [], rebuilt(op, op.ins, op.outs, op.maps).results)
    for op in [op for op in nested_ops(root) if isinstance(op, GenericOp)]:
        for argument, operand in zip(op.body.block.args, op.ins, strict=False):
            if not is_array(operand.type):  # it may be a constant exponent
                replace_uses(argument, operand)
        Driver([MultiplyOutPowers(), ExpandTranscendental()]).run(list(nested_ops(op)))


def _to_buffers(inlined: int) -> list[Pass]:
    return [
        Pass("drop-transform-scripts", _drop_scripts),
        inline_calls(inlined),
        Pass("decompose-tensor-ops", decompose),
        fuse_elementwise(),
        bufferize(),
        Pass("expand-linalg-math", _expand_math),
    ]


def cpu_linalg_passes(lanes: int) -> list[Pass]:
    """Only small functions are inlined, since each copy takes time to compile."""
    return [*_to_buffers(inlined=64), vectorize_linalg(lanes=lanes)]


def gpu_linalg_passes(lanes: int) -> list[Pass]:
    """The host of a GPU calls no functions of the program's."""
    return [*_to_buffers(inlined=20_000), linalg_to_launches(lanes=lanes)]
