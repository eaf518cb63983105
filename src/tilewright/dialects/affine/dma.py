"""`memref`'s two DMA ops, with indices that are the results of affine maps."""

from typing import ClassVar

from xdsl.ir import Attribute, Operation, SSAValue
from xdsl.irdl import irdl_op_definition
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException

from tilewright.dialects.affine.text import InlineMap, print_inline
from tilewright.dialects.memref.dma import DmaOp, Place


class _AffineDmaOp(DmaOp):
    @classmethod
    def parse_indices(cls, parser: Parser) -> tuple[Attribute | None, list[SSAValue]]:
        indices = InlineMap(parser)
        indices.parse_list(parser.Delimiter.SQUARE)
        return indices.finish()

    def print_indices(self, printer: Printer, place: Place) -> None:
        _, operands, map = place
        assert map is not None
        print_inline(printer, map.data.results, map.data.num_dims, operands)

    def verify_(self) -> None:
        super().verify_()
        if any(map is None for _, _, map in self.parts()[0]):
            raise VerifyException("expected an affine map for each memref")


@irdl_op_definition
class DmaStartOp(_AffineDmaOp):
    name = "affine.dma_start"
    PARTS: ClassVar = "src_map", "dst_map", "tag_map", None


@irdl_op_definition
class DmaWaitOp(_AffineDmaOp):
    name = "affine.dma_wait"
    PARTS: ClassVar = "tag_map", None


OPS: list[type[Operation]] = [DmaStartOp, DmaWaitOp]
