"""Giving each tensor a buffer, in place where that is safe, and freeing it after its last use."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count, zip_longest
from typing import Any

from xdsl.dialects.builtin import (
    ArrayAttr,
    DictionaryAttr,
    FunctionType,
    IntegerAttr,
    NoneAttr,
    StringAttr,
    SymbolRefAttr,
    TensorType,
    UnitAttr,
    UnrankedTensorType,
)
from xdsl.ir import Attribute, Block, Operation, Region
from xdsl.rewriter import InsertPoint, Rewriter

from tilewright.dialects import arith, vector
from tilewright.dialects.func import FuncOp
from tilewright.dialects.linalg import GenericOp, StructuredOp
from tilewright.formats.arrays import CACHE_LINE
from tilewright.ir.diagnostics import IRError
from tilewright.ir.traversal import children, dominator_tree, name_of, nested_ops
from tilewright.transforms.linalg.aliases import DISJOINT, FRESH
from tilewright.transforms.linalg.bufferization import computing, control, memrefs, views
from tilewright.transforms.linalg.bufferization.blocks import pass_tensors_explicitly
from tilewright.transforms.linalg.bufferization.carried import drop_unchanged_buffers
from tilewright.transforms.linalg.bufferization.ownership import (
    Ownership,
    Storage,
    buffer_type,
    is_tensor,
)
from tilewright.transforms.linalg.decomposition import decompose
from tilewright.transforms.rewrite import Pass, Remark, remove_dead_ops

_HANDLERS: dict[str, Callable[[Ownership, Any], None]] = {
    **computing.HANDLERS,
    **memrefs.HANDLERS,
    **views.HANDLERS,
}
_SCOPES = ("scf.execute_region", "memref.alloca_scope")


def bufferize() -> Pass:
    """Give each tensor a buffer, in place where that is safe, and free it after its last use.

        %a = linalg.generic ins(%x) outs(%empty)          %a = memref.alloc()
        %b = linalg.generic ins(%a) outs(%empty)    ->    linalg.generic ins(%x) outs(%a)
        return %b                                         linalg.generic ins(%a) outs(%a)
                                                          return %a

    A function never writes or frees what was a tensor argument. Its caller frees what was a
    tensor result. Both are row-major.
    """

    def run(root: Operation, remark: Remark) -> None:
        decompose(root, remark)
        constants: dict[Operation, _Constants] = {}
        for function in [op for op in (root, *nested_ops(root)) if isinstance(op, FuncOp)]:
            if not any(map(_mentions_tensors, (function, *nested_ops(function)))):
                continue
            if function is root or (module := function.parent_op()) is None:
                raise IRError(function, "bufferize changes calls too, so run it on the module")
            if module not in constants:
                constants[module] = _Constants(module)
            _Function(function, constants[module]).run()

    return Pass("bufferize", run)


def _converted(type: Attribute) -> Attribute:
    if isinstance(type, FunctionType):
        return FunctionType.from_lists(
            *([*map(_converted, each)] for each in (type.inputs, type.outputs))
        )
    return buffer_type(type)


def _types_of(op: Operation) -> Iterator[Attribute]:
    """That it defines or declares."""
    yield from op.result_types
    yield from (type for region in op.regions for each in region.blocks for type in each.arg_types)
    if isinstance(op, FuncOp):
        yield from (*op.function_type.inputs, *op.function_type.outputs)


def _mentions_tensors(op: Operation) -> bool:
    return any(
        is_tensor(type) or (isinstance(type, FunctionType) and _converted(type) != type)
        for type in _types_of(op)
    )


class _Constants:
    """A module's globals, one for each distinct constant tensor."""

    def __init__(self, module: Operation) -> None:
        taken = {op.get_attr_or_prop("sym_name") for op in children(module)}
        self._names = (name for i in count() if (name := StringAttr(f"constant_{i}")) not in taken)
        self._known: dict[Attribute, StringAttr] = {}
        self._block = module.regions[0].block

    def bind(self, s: Ownership, op: arith.ConstantOp) -> None:
        value, type = op.properties["value"], buffer_type(op.result.type)
        if value not in self._known:
            self._known[value] = next(self._names)
            properties = {
                "sym_name": self._known[value],
                "sym_visibility": StringAttr("private"),
                "type": type,
                "initial_value": value,
                "constant": UnitAttr(),
                "alignment": IntegerAttr(CACHE_LINE, 64),
            }
            with s.b.at(InsertPoint.at_start(self._block)):
                s.b.op("memref.global", properties=properties)
        memref = s.b.op(
            "memref.get_global", [], [type], {"name": SymbolRefAttr(self._known[value])}
        )
        s.bind(op.result, s.wrap(s.b.wrap(memref.results[0]), None))


class _Function:
    def __init__(self, function: FuncOp, constants: _Constants) -> None:
        for op in [function, *nested_ops(function)]:
            for type in _types_of(op):
                if isinstance(type, TensorType) and not isinstance(type.encoding, NoneAttr):
                    raise IRError(op, f"cannot bufferize {type}, which has an encoding")
            for region in op.regions:
                if len(region.blocks) > 1:
                    pass_tensors_explicitly(region)
        self.function, self.s = function, Ownership(function)
        self.handlers = {**_HANDLERS, arith.ConstantOp.name: constants.bind}
        self.replaced: list[Operation] = []

    def run(self) -> None:
        function = self.function
        _mark_fresh_results(function)
        function.properties["function_type"] = _converted(function.function_type)
        for block in _in_order(function.body):
            self._block(block, borrows=block is function.body.first_block)
        for op in self.replaced:
            op.detach()
            op.drop_all_references()
        for op in [function, *nested_ops(function)]:
            if isinstance(op, StructuredOp) and op not in self.s.first:
                op.attributes[DISJOINT] = UnitAttr()
            arguments = (v for region in op.regions for each in region.blocks for v in each.args)
            for value in [*op.results, *arguments]:
                if isinstance(value.type, FunctionType):
                    Rewriter.replace_value_with_new_type(value, _converted(value.type))
        drop_unchanged_buffers(function)
        remove_dead_ops(function)

    def _block(self, block: Block, *, borrows: bool = False) -> None:
        s, ops = self.s, list(block.ops)
        if not ops:
            return
        s.visit(ops[0])
        control.receive(s, block.args, None if borrows else block)
        for op, following in zip_longest(ops, ops[1:]):
            s.visit(op)
            self._op(op)
            if following is None:
                s.free_all()
            else:
                with s.b.at(InsertPoint.before(following)):
                    s.free_unused()

    def _op(self, op: Operation) -> None:
        s = self.s
        inner = op.masked_op or op if isinstance(op, vector.MaskOp) else op
        has_tensors = any(value in s.tensors for value in inner.operands) or any(
            map(is_tensor, op.result_types)
        )
        if not has_tensors:
            self._regions(op)
        elif handler := self.handlers.get(
            GenericOp.name if isinstance(op, StructuredOp) else op.name
        ):
            if inner is op:
                self._regions(op)
            handler(s, op)
            self.replaced.append(op)
        elif op.name in control.CALLS:
            control.lend(s, op)
            control.receive_results(s, op)
        elif op.name in (*control.LOOPS, *control.TERMINATORS, *control.BRANCHES, *_SCOPES):
            moved = control.last_used_in(s, op) if op.name in control.BRANCHES else []
            control.hand_over(s, op)
            self._regions(op, moved)
            control.receive_results(s, op)
        else:
            lacks_rank = any(isinstance(each, UnrankedTensorType) for each in op.operand_types)
            reason = (
                "a rank is known only at run time"
                if lacks_rank
                else "its use of tensors is unknown"
            )
            raise IRError(op, f"cannot bufferize {name_of(op)}: {reason}")

    def _regions(self, op: Operation, moved: Sequence[Storage] = ()) -> None:
        for region in op.regions:
            for block in _in_order(region):
                for storage in moved:
                    self.s.give(storage, block)
                self._block(block)
        self.s.visit(op)


def _in_order(region: Region) -> list[Block]:
    """Definitions come before their uses."""
    return [*dict.fromkeys([*dominator_tree(region), *region.blocks])]


def _mark_fresh_results(function: FuncOp) -> None:
    outputs = function.function_type.outputs.data
    if any(map(is_tensor, outputs)):
        stated = function.res_attrs or [DictionaryAttr({})] * len(outputs)
        function.properties["res_attrs"] = ArrayAttr(
            DictionaryAttr({**each.data, FRESH: UnitAttr()}) if is_tensor(type) else each
            for each, type in zip(stated, outputs, strict=True)
        )
