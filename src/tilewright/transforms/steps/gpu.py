"""A function that launches kernels, as a list of steps for the manifest.

Views and arithmetic that the manifest cannot state move into the kernels that use them. So a step
passes only whole buffers, the function's own numbers, and formulas of sizes.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from xdsl.dialects.builtin import DYNAMIC_INDEX, MemRefType, StringAttr, SymbolRefAttr
from xdsl.ir import Attribute, Block, Operation, OpResult, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.traits import IsTerminator, is_side_effect_free

from tilewright.dialects import arith, gpu
from tilewright.dialects.func import FuncOp, function_named
from tilewright.ir import types
from tilewright.ir.diagnostics import IRError
from tilewright.ir.layouts import is_row_major, verified_layout
from tilewright.ir.symbols import symbol_in
from tilewright.ir.traversal import name_of, nested_ops
from tilewright.runtime.gpu_signature import gpu_arguments
from tilewright.runtime.programs.sizes import Term
from tilewright.runtime.signature import Linear
from tilewright.transforms.gpu.outlining import from_launch
from tilewright.transforms.linalg.assertions import ADDED
from tilewright.transforms.linalg.contractions.outlining import Problem
from tilewright.transforms.steps.tracing import Known, Memory, Tracer
from tilewright.transforms.symbols import Symbols, callee_of

Step = dict[str, Any]

_MOST_ITERATIONS = 4096


class GpuSteps:
    """Gathers the kernels of all functions that it plans."""

    def __init__(
        self,
        root: Operation,
        problems: Mapping[str, Problem],
        linears: Mapping[str, Linear],
        element_bytes: Callable[[Any], int],
    ) -> None:
        self.problems, self.linears, self.element_bytes = problems, linears, element_bytes
        self._root, self._symbols = root, Symbols(root)
        self._kernels: dict[Operation, tuple[gpu.FuncOp, list[SSAValue]]] = {}

    def kernel_for(
        self, launch: gpu.LaunchOp, can_pass: Callable[[SSAValue], bool]
    ) -> tuple[str, list[SSAValue]]:
        """Its name, and the values that it takes."""
        if launch not in self._kernels:
            _sink_operands(launch, can_pass)
            kernel, _ = self._kernels[launch] = from_launch(launch)
            kernel.attributes["sym_name"] = StringAttr(self._symbols.new("kernel"))
        kernel, captured = self._kernels[launch]
        return kernel.sym_name.data, captured

    def add_kernels(self) -> None:
        """In a `gpu.module`, with copies of the globals and functions that they use."""
        ops: list[Operation] = [kernel for kernel, _ in self._kernels.values()]
        copied: set[Operation] = set()
        for user in ops:
            references = (each for op in nested_ops(user) for each in op.properties.values())
            for name in [each for each in references if isinstance(each, SymbolRefAttr)]:
                if (used := symbol_in(self._root, name.root_reference)) and used not in copied:
                    copied.add(used)
                    ops.append(used.clone())
        if ops:
            properties = {"sym_name": StringAttr(self._symbols.new("kernels"))}
            module = gpu.ModuleOp.create(properties=properties, regions=[Region(Block(ops))])
            self._root.regions[0].block.add_op(module)


class Planner(Tracer):
    def __init__(self, shared: GpuSteps) -> None:
        super().__init__()
        self.steps: list[Step] = []
        self._given: dict[str | None, Attribute] = {}
        self._shared, self._buffers, self._iterations = shared, 0, 0

    def plan(self, function: FuncOp) -> list[dict[str, Any]]:
        """Fills `steps`, and gives the results."""
        self._require_one_block(function)
        self._given = {f"arg{i}": type for i, type in enumerate(function.function_type.inputs)}
        results = zip(self.trace(function), function.function_type.outputs, strict=True)
        if not self.is_complete:
            raise IRError(function, "its calls are too many, or too deep, for a list of launches")
        return [self._result(function, *each) for each in results]

    def visit(self, op: Any) -> Sequence[Known]:
        name = callee_of(op)
        if isinstance(op, gpu.LaunchOp):
            self._launch(op)
        elif name is not None and name in self._shared.problems:
            return [self._contraction(op, name)]
        elif name is not None:
            self._require_one_block(function_named(op.callee, op))
            return super().visit(op)
        elif op.name == "memref.alloc" and is_row_major(op.results[0].type):
            return [self._allocate(op, self._view(op).sizes)]
        elif op.name == "memref.dealloc":
            self.steps.append({"free": self._buffer(op, op.operands[0])})
        elif op.name == "scf.for":
            return self._unrolled(op)
        elif op.name == "scf.if" and isinstance(condition := self.term(op.operands[0]), int):
            blocks = op.regions[not condition].blocks
            return self.run(blocks[0], []) if blocks else []
        elif self._is_followed(op):
            return super().visit(op)
        else:
            reason = "a GPU program is a fixed list of launches, with only sizes computed between"
            raise IRError(op, f"{name_of(op)} cannot stand outside a kernel: {reason}")
        return []

    def _is_followed(self, op: Operation) -> bool:
        if op.name == "cf.assert":
            return ADDED in op.attributes or self.term(op.operands[0]) is not None
        return op.has_trait(IsTerminator) or (is_side_effect_free(op) and not op.regions)

    def _unrolled(self, op: Any) -> Sequence[Known]:
        start, stop, step = map(self.term, op.operands[:3])
        if not (isinstance(start, int) and isinstance(stop, int) and isinstance(step, int)):
            raise IRError(op, "on a GPU, a loop around launches needs bounds that are constants")
        carried = [self.values.get(each) for each in op.iter_args]
        for counter in range(start, stop, max(step, 1)):
            self._iterations += 1
            if self._iterations > _MOST_ITERATIONS:
                raise IRError(op, f"loops around launches may run {_MOST_ITERATIONS} times in all")
            carried = self.run(op.body.block, [counter, *carried])
        return carried

    def _require_one_block(self, function: FuncOp) -> None:
        if function.is_declaration:
            raise IRError(function, f"@{function.sym_name.data} has no body for a GPU to run")
        if len(function.body.blocks) > 1:
            raise IRError(function, "a GPU program is a fixed list of launches, and cannot branch")

    def _required(self, op: Operation, term: Term | None) -> Term:
        if term is None:
            raise IRError(
                op, "on a GPU, each size must follow from the arguments' sizes and numbers"
            )
        return term

    def _buffer(self, op: Operation, value: SSAValue) -> str:
        if (buffer := self.memory(value).buffer) is None:
            raise IRError(op, "on a GPU, this takes only a whole argument or allocation")
        return buffer

    def _bytes(self, op: Operation, type: Attribute, sizes: Sequence[Term | None]) -> Term:
        return self._required(op, self.product([*sizes, self._shared.element_bytes(type)]))

    def _allocate(self, op: Operation, sizes: Sequence[Term | None]) -> Memory:
        name, self._buffers = f"buffer{self._buffers}", self._buffers + 1
        self.steps.append({"allocate": name, "bytes": self._bytes(op, op.results[0].type, sizes)})
        return Memory(tuple(sizes), name)

    def _contraction(self, op: Operation, name: str) -> Memory:
        ranks, spec = self._shared.problems[name].batch_ranks, self._shared.linears[name]
        inputs, numbers = op.operands[: len(ranks) - 1], op.operands[len(ranks) - 1 :]
        terms = (self._required(op, self.term(each)) for each in numbers)
        sizes = dict(zip(("batch", "m", "n", "k"), terms, strict=False))
        shape = [
            next(terms) if n == DYNAMIC_INDEX else n for n in types.shape_of(op.results[0].type)
        ]
        y = self.values[op.results[0]] = self._allocate(op, shape)
        buffers, arguments = iter(zip([*inputs, op.results[0]], ranks, strict=True)), []
        for each in gpu_arguments(spec):
            if not each.is_buffer:
                arguments.append({"name": each.name, "value": sizes[each.name]})
                continue
            value, rank = next(buffers)
            arguments.append({"name": each.name, "buffer": self._buffer(op, value)})
            if rank:
                inner = self.memory(value).sizes[rank:]
                arguments[-1]["batch_stride"] = self._bytes(op, value.type, inner)
        self.steps.append({"linear": spec.name, **sizes, "arguments": arguments})
        return y

    def _can_pass(self, value: SSAValue) -> bool:
        if not isinstance(value.type, MemRefType):
            return self.term(value) is not None
        known = self.memory(value)
        is_own = is_row_major(value.type) or self._given.get(known.buffer) == value.type
        return is_own and known.buffer is not None and None not in known.sizes

    def _launch(self, op: gpu.LaunchOp) -> None:
        grid, block = (
            [self._required(op, self.term(each)) for each in op.sizes[unit]]
            for unit in ("blocks", "threads")
        )
        shared = self._required(op, self.term(op.dynamic_shared_memory_size or 0))
        name, captured = self._shared.kernel_for(op, self._can_pass)
        arguments = [
            f for i, each in enumerate(captured) for f in self._fields(op, f"arg{i}", each)
        ]
        self.steps.append(
            {
                "launch": name,
                "grid": grid,
                "block": block,
                "shared_memory": shared,
                "arguments": arguments,
            }
        )

    def _fields(self, op: Operation, name: str, value: SSAValue[Any]) -> list[dict[str, Any]]:
        """As `codegen/convention.py` passes it."""
        if not self._can_pass(value):
            raise IRError(op, f"a kernel needs a {value.type} that only the host could compute")
        if not isinstance(value.type, MemRefType):
            return [{"name": name, "value": self.term(value)}]
        known, shape = self.memory(value), value.type.get_shape()
        fields: list[dict[str, Any]] = [{"name": name, "buffer": known.buffer}]
        for axis in (axis for axis, size in enumerate(shape) if size == DYNAMIC_INDEX):
            fields.append({"name": f"{name}_size{axis}", "value": known.sizes[axis]})
        if not is_row_major(value.type):  # an argument of the program, which has the same fields
            layout = verified_layout(value.type)
            numbers = {f"_stride{i}": n for i, n in enumerate(layout.strides)} | {
                "_offset": layout.offset
            }
            fields += [
                {"name": name + suffix, "value": f"{known.buffer}{suffix}"}
                for suffix, number in numbers.items()
                if number == DYNAMIC_INDEX
            ]
        return fields

    def _result(self, function: FuncOp, known: Known, type: Attribute) -> dict[str, Any]:
        if isinstance(known, Memory) and known.buffer and is_row_major(type):  # type: ignore[arg-type]
            return {
                "buffer": known.buffer,
                "shape": [self._required(function, n) for n in known.sizes],
            }
        if isinstance(known, int | str):
            return {"value": known}
        raise IRError(function, f"a GPU program cannot return this {type}: return a whole tensor")


def _sink_operands(launch: gpu.LaunchOp, can_pass: Callable[[SSAValue], bool]) -> None:
    """Copy into the launch the pure ops whose results cannot be passed to it."""
    inside, copies = set(nested_ops(launch)), dict[Operation, Operation]()
    first = launch.body.blocks[0].first_op
    assert first is not None

    def local(value: SSAValue) -> SSAValue:
        if not isinstance(value, OpResult) or (op := value.op) in inside or can_pass(value):
            return value
        if isinstance(op, arith.ConstantOp) or op.regions or not is_side_effect_free(op):
            return value
        if op not in copies:
            copies[op] = op.clone({each: local(each) for each in op.operands})
            Rewriter.insert_op(copies[op], InsertPoint.before(first))
        return copies[op].results[value.index]

    for op in list(nested_ops(launch)):
        op.operands = [local(each) for each in op.operands]
