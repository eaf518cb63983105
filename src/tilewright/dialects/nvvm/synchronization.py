"""Barriers, fences and waits. Their effects are unknown, so that no access moves across one."""

from enum import auto
from typing import Self

from xdsl.dialects.builtin import I32, I64, IntegerAttr, UnitAttr, i32
from xdsl.dialects.utils import EnumAttribute
from xdsl.ir import SpacedOpaqueSyntaxAttribute, SSAValue
from xdsl.irdl import (
    AttrSizedOperandSegments,
    IRDLOperation,
    ParsePropInAttrDict,
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_operand_def,
    opt_prop_def,
    prop_def,
)
from xdsl.parser import Parser
from xdsl.printer import Printer
from xdsl.utils.exceptions import VerifyException
from xdsl.utils.str_enum import StrEnum

from tilewright.dialects.common.syntax import InAngleBrackets, assemble, print_attributes, write

_NO_REDUCTIONS = "a barrier with a reduction is not supported"


@irdl_op_definition
class BarrierOp(IRDLOperation):
    """One of 16 named barriers. By default it is number 0, for the whole workgroup."""

    name = "nvvm.barrier"

    barrier_id = opt_operand_def(i32)
    number_of_threads = opt_operand_def(i32)
    reduction_predicate = opt_operand_def(i32)  # refused, but MLIR's generic form counts it
    irdl_options = (AttrSizedOperandSegments(as_property=True),)

    @classmethod
    def parse(cls, parser: Parser) -> Self:
        def parse_field(name: str) -> SSAValue | None:
            if not parser.parse_optional_keyword(name):
                return None
            parser.parse_punctuation("=")
            return parser.resolve_operand(parser.parse_unresolved_operand(), i32)

        operands = [parse_field("id"), parse_field("number_of_threads"), None]
        if parser.parse_optional_characters("#nvvm.reduction"):
            parser.raise_error(_NO_REDUCTIONS)
        return assemble(cls, operands, [], parser.parse_optional_attr_dict())

    def print(self, printer: Printer) -> None:
        for name, value in ("id", self.barrier_id), ("number_of_threads", self.number_of_threads):
            if value is not None:
                write(printer, f" {name} = ", value)
        print_attributes(printer, self)

    def verify_(self) -> None:
        if self.reduction_predicate is not None:
            raise VerifyException(_NO_REDUCTIONS)
        if self.number_of_threads is not None and self.barrier_id is None:
            raise VerifyException("number_of_threads needs an id")


@irdl_op_definition
class SyncWarpOp(IRDLOperation):
    name = "nvvm.bar.warp.sync"

    mask = operand_def(i32)

    assembly_format = "$mask attr-dict `:` type($mask)"


class Proxy(StrEnum):
    ALIAS = auto()
    ASYNC = auto()
    ASYNC_GLOBAL = "async.global"
    ASYNC_SHARED = "async.shared"
    TENSORMAP = auto()
    GENERIC = auto()


class SharedSpace(StrEnum):
    CTA = auto()
    CLUSTER = auto()


@irdl_attr_definition
class ProxyAttr(InAngleBrackets, EnumAttribute[Proxy]):
    name = "nvvm.proxy_kind"


@irdl_attr_definition
class SharedSpaceAttr(InAngleBrackets, EnumAttribute[SharedSpace]):
    name = "nvvm.shared_space"


@irdl_op_definition
class FenceProxyOp(IRDLOperation):
    """Order ordinary accesses with those of another proxy. TMA and `wgmma` use the async one."""

    name = "nvvm.fence.proxy"

    kind = prop_def(ProxyAttr)
    space = opt_prop_def(SharedSpaceAttr)
    irdl_options = (ParsePropInAttrDict(),)

    assembly_format = "attr-dict"

    def verify_(self) -> None:
        if self.kind.data in (Proxy.TENSORMAP, Proxy.GENERIC):
            raise VerifyException(f"there is no such fence for the {self.kind.data} proxy")
        if (self.kind.data is Proxy.ASYNC_SHARED) != (self.space is not None):
            raise VerifyException("an async.shared fence needs a space, and no other has one")


@irdl_op_definition
class FenceMbarrierInitOp(IRDLOperation):
    name = "nvvm.fence.mbarrier.init"

    assembly_format = "attr-dict"


@irdl_op_definition
class CpAsyncBulkCommitGroupOp(IRDLOperation):
    """Put every TMA store that this thread has started, and not yet grouped, in a new group."""

    name = "nvvm.cp.async.bulk.commit.group"

    assembly_format = "attr-dict"


@irdl_op_definition
class CpAsyncBulkWaitGroupOp(IRDLOperation):
    """Wait until at most `group` groups are unfinished or, with `read`, still reading."""

    name = "nvvm.cp.async.bulk.wait_group"

    group = prop_def(IntegerAttr[I32])
    read = opt_prop_def(UnitAttr)
    irdl_options = (ParsePropInAttrDict(),)

    assembly_format = "$group attr-dict"

    def verify_(self) -> None:
        if self.group.value.data < 0:
            raise VerifyException("the number of groups cannot be negative")


@irdl_op_definition
class WgmmaFenceAlignedOp(IRDLOperation):
    name = "nvvm.wgmma.fence.aligned"

    assembly_format = "attr-dict"


@irdl_op_definition
class WgmmaCommitGroupOp(IRDLOperation):
    name = "nvvm.wgmma.commit.group.sync.aligned"

    assembly_format = "attr-dict"


@irdl_op_definition
class WgmmaWaitGroupOp(IRDLOperation):
    name = "nvvm.wgmma.wait.group.sync.aligned"

    group = prop_def(IntegerAttr[I64])

    assembly_format = "attr-dict $group"


class RegisterAction(StrEnum):
    INCREASE = auto()
    DECREASE = auto()


@irdl_attr_definition
class RegisterActionAttr(EnumAttribute[RegisterAction], SpacedOpaqueSyntaxAttribute):
    name = "nvvm.action"


@irdl_op_definition
class SetMaxRegisterOp(IRDLOperation):
    """A warpgroup gives registers back to its workgroup, or waits for more."""

    name = "nvvm.setmaxregister"

    reg_count = prop_def(IntegerAttr[I32], prop_name="regCount")
    action = prop_def(RegisterActionAttr)

    assembly_format = "$action $regCount attr-dict"

    def verify_(self) -> None:
        if self.reg_count.value.data not in range(24, 257, 8):
            raise VerifyException("the number of registers must be a multiple of 8, from 24 to 256")
