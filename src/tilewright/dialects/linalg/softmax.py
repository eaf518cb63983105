"""`linalg.softmax`, which takes several passes over its input and so is not structured."""

from xdsl.dialects.builtin import I64, AnyFloat, IntegerAttr
from xdsl.irdl import irdl_op_definition, operand_def, prop_def
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.linalg.structured import DestinationOp, is_array
from tilewright.ir.layouts import may_be_equal
from tilewright.ir.types import element_of, require_same_element, shape_of


@irdl_op_definition
class SoftmaxOp(DestinationOp):
    """exp(x - max(x)) over its own sum, along one dimension."""

    name = "linalg.softmax"

    input = operand_def()
    output = operand_def()
    dimension = prop_def(IntegerAttr[I64])
    assembly_format = (
        "attr-dict `dimension` `(` $dimension `)` `ins` `(` $input `:` type($input) `)`"
        " `outs` `(` $output `:` type($output) `)` (`->` type($result_tensors)^)?"
    )

    def verify_(self) -> None:
        self.verify_destinations()
        input, output = self.input.type, self.output.type
        if not (is_array(input) and may_be_equal(shape_of(input), shape_of(output))):
            raise VerifyException(f"{input} and {output} must have the same shape")
        require_same_element(input, output)
        if not isinstance(element_of(input), AnyFloat):
            raise VerifyException(f"takes floats, not {element_of(input)}")
        if not 0 <= self.dimension.value.data < len(shape_of(input)):
            raise VerifyException(f"{input} has no dimension {self.dimension.value.data}")
