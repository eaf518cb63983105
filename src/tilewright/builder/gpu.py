"""GPU kernels, their threads and their shared memory."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from xdsl.dialects.builtin import (
    DYNAMIC_INDEX,
    DenseArrayBase,
    FunctionType,
    IntegerAttr,
    MemRefType,
    StringAttr,
    UnitAttr,
    i8,
    i32,
)
from xdsl.ir import Attribute, Block, Region
from xdsl.rewriter import InsertPoint

from tilewright.builder.builder import Builder
from tilewright.builder.values import Index, Value
from tilewright.dialects import gpu, nvgpu
from tilewright.dialects.gpu.attributes import AddressSpace, AddressSpaceAttr
from tilewright.dialects.gpu.ids import Dimension, DimensionAttr
from tilewright.ir import types

_WORKGROUP = AddressSpaceAttr(AddressSpace.WORKGROUP)
_X = DimensionAttr(Dimension.X)


class GpuBuilder(Builder):
    """For grids and blocks of one dimension."""

    @contextmanager
    def device_module(self, name: str) -> Iterator[None]:
        body = Block()
        self.op("gpu.module", properties={"sym_name": StringAttr(name)}, regions=[Region(body)])
        with self.at(InsertPoint.at_end(body)):
            yield

    @contextmanager
    def kernel(
        self, name: str, arguments: Mapping[str, Attribute], threads: int, **marks: Attribute
    ) -> Iterator[dict[str, Value]]:
        """Gives its arguments by name."""
        body = Block(arg_types=arguments.values())
        properties = {
            "function_type": FunctionType.from_lists(body.arg_types, []),
            "known_block_size": DenseArrayBase.from_list(i32, [threads, 1, 1]),
        }
        op = self.op(gpu.FuncOp.name, properties=properties, regions=[Region(body)])
        op.attributes.update(
            {
                "sym_name": StringAttr(name),
                "gpu.kernel": UnitAttr(),
                "workgroup_attributions": IntegerAttr(0, 64),
                **marks,
            }
        )
        with self.at(InsertPoint.at_end(body)):
            pairs = zip(arguments, body.args, strict=True)
            yield {name: self.wrap(argument).named(name) for name, argument in pairs}
            self.op("gpu.return")

    def thread_id(self) -> Value:
        return self.value("gpu.thread_id", [], types.INDEX, dimension=_X).named("thread")

    def block_id(self) -> Value:
        return self.value("gpu.block_id", [], types.INDEX, dimension=_X).named("block")

    def block_count(self) -> Value:
        return self.value("gpu.grid_dim", [], types.INDEX, dimension=_X).named("blocks")

    def lane_id(self, lanes: int) -> Value:
        bound = IntegerAttr(lanes, types.INDEX)
        return self.value("gpu.lane_id", [], types.INDEX, upper_bound=bound).named("lane")

    def barrier(self) -> None:
        self.op("gpu.barrier")

    def shared(self, offset: int, element: Attribute, *shape: int) -> Value:
        """An array that starts `offset` bytes into the launch's shared memory."""
        bytes = MemRefType(i8, [DYNAMIC_INDEX], memory_space=_WORKGROUP)
        memory = self.value("gpu.dynamic_shared_memory", [], bytes)
        type = MemRefType(element, shape, memory_space=_WORKGROUP)
        return self.value("memref.view", [memory, self.constant(offset)], type)

    def copy_async(
        self,
        source: Value,
        source_at: Sequence[Index],
        target: Value,
        target_at: Sequence[Index],
        is_inside: Value,
    ) -> None:
        """Start to copy 16 bytes into shared memory, or zeros unless `is_inside`."""
        count = 128 // types.bits_of(source.type)
        taken = self.select(is_inside, self.constant(count), 0)
        to, at = ([self.operand(i).ssa for i in indices] for indices in (target_at, source_at))
        self.insert(
            nvgpu.DeviceAsyncCopyOp.build(
                operands=[target.ssa, to, source.ssa, at, taken.ssa],
                result_types=[nvgpu.DeviceAsyncTokenType()],
                properties={"dstElements": IntegerAttr(count, types.INDEX), "bypassL1": UnitAttr()},
            )
        )

    def group_copies(self, *tokens: Value) -> Value:
        """With no tokens, the next op must have no result: MLIR would parse its name as one."""
        return self.value(nvgpu.DeviceAsyncCreateGroupOp.name, tokens, nvgpu.DeviceAsyncTokenType())

    def await_copies(self, unfinished: int) -> None:
        """Group the newest copies, and wait for all but the last `unfinished` groups."""
        properties = {"numGroups": IntegerAttr(unfinished, i32)}
        self.op(nvgpu.DeviceAsyncWaitOp.name, [self.group_copies()], [], properties)
