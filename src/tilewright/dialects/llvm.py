"""The part of the `llvm` dialect through which a target's own instructions enter."""

from xdsl.dialects.builtin import StringAttr
from xdsl.ir import Dialect
from xdsl.irdl import (
    IRDLOperation,
    irdl_op_definition,
    opt_result_def,
    prop_def,
    var_operand_def,
)


@irdl_op_definition
class CallIntrinsicOp(IRDLOperation):
    name = "llvm.call_intrinsic"

    intrin = prop_def(StringAttr)
    args = var_operand_def()
    result = opt_result_def()

    assembly_format = "$intrin `(` $args `)` attr-dict `:` functional-type($args, $result)"


DIALECT = Dialect("llvm", [CallIntrinsicOp])
