"""Making a program smaller, for as long as it still shows a fault."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

from xdsl.dialects.builtin import ArrayAttr, DictionaryAttr, FunctionType, ModuleOp, StringAttr
from xdsl.ir import Operation, SSAValue
from xdsl.traits import IsTerminator
from xdsl.transforms.dead_code_elimination import is_trivially_dead

from tilewright.checker.functions import is_function
from tilewright.checker.parser import UNREADABLE
from tilewright.dialects.func import FuncOp, ReturnOp
from tilewright.ir.diagnostics import LocatedError
from tilewright.ir.printing import to_text
from tilewright.ir.traversal import children, nested_ops
from tilewright.ir.verification import verify

# It changes a copy of the module, given all its ops in order. It need not leave the module valid.
Edit = Callable[[list[Operation]], None]


class _CannotEdit(Exception):
    pass


def reductions(module: ModuleOp, shows_fault: Callable[[str], bool]) -> Iterator[ModuleOp]:
    """Ever smaller modules of whose text `shows_fault` is true. No one edit reduces the last."""
    tried: set[str] = set()

    def edited(edit: Edit) -> ModuleOp | None:
        for tidies in True, False:  # the fault may need an op that nothing uses
            copy = module.clone()
            try:
                edit(list(nested_ops(copy)))
                if tidies:
                    _tidy(copy)
                verify(copy)
            except (_CannotEdit, LocatedError):
                continue
            if _size(copy) < _size(module) and (text := to_text(copy)) not in tried:
                tried.add(text)
                if shows_fault(text):
                    return copy
        return None

    before = None
    while module is not before:
        before = module
        for edits_at in _schedule(module):
            # Backwards, so that an edit leaves the numbers of the ops still to come as they are.
            for place in reversed(range(count_ops(module))):
                ops = list(nested_ops(module))
                edits = edits_at(ops, place) if place < len(ops) else ()
                if smaller := next(filter(None, map(edited, edits)), None):
                    yield (module := smaller)


def drop_unreadable(module: ModuleOp) -> None:
    """The parser's stubs are no IR for a tool. A function that was not read stays as declared."""
    for stub in [op for op in nested_ops(module) if UNREADABLE in op.attributes]:
        parent = stub.parent_op()
        if isinstance(parent, FuncOp):
            parent.body.erase_block(0)
            parent.sym_visibility = StringAttr("private")
        else:
            _replace(parent if parent is not None and is_function(parent) else stub, [])


def count_ops(module: Operation) -> int:
    return sum(1 for _ in nested_ops(module))


def _size(module: Operation) -> tuple[int, int]:
    ops = list(nested_ops(module))
    arguments = sum(len(b.args) for op in ops for region in op.regions for b in region.blocks)
    return len(ops), arguments + sum(len(op.operands) + len(op.attributes) for op in ops)


def _schedule(module: Operation) -> list[Callable[[list[Operation], int], Sequence[Edit]]]:
    """The largest cuts come first."""
    longest = max((len(children(op)) for op in (module, *nested_ops(module))), default=0)
    lengths = [2**power for power in reversed(range(longest.bit_length()))]
    return [
        *(partial(_deletions, length, in_module=True) for length in lengths),
        *(partial(_deletions, length, in_module=False) for length in lengths),
        _simplifications,
    ]


def _deletions(length: int, ops: list[Operation], place: int, *, in_module: bool) -> list[Edit]:
    """Of each run of this many ops in a block. In a function, also of all that follows the run."""
    op = ops[place]
    assert op.parent is not None
    if isinstance(op.parent_op(), ModuleOp) != in_module or _ends_block(op):
        return []
    if op.parent.get_operation_index(op) % length:
        return []
    return [partial(_delete, place, length), partial(_return_early, place)]


def _simplifications(ops: list[Operation], place: int) -> list[Edit]:
    op, edits = ops[place], list[Edit]()
    if isinstance(op, ReturnOp):
        edits += (partial(_drop_result, place, i) for i in range(len(op.operands)))
    elif len(op.results) == 1:
        alike = (i for i, each in enumerate(op.operands) if each.type == op.results[0].type)
        edits += (partial(_bypass, place, i) for i in alike)
    edits += (partial(_inline, place, i) for i in range(len(op.regions)))
    return edits + [partial(_drop_attribute, place, k) for k in op.attributes if k != "op_name__"]


def _ends_block(op: Operation) -> bool:
    return (
        op.next_op is None
        and op.has_trait(IsTerminator)
        and not isinstance(op.parent_op(), ModuleOp)
    )


# Edits


def _delete(place: int, count: int, ops: list[Operation]) -> None:
    run = [ops[place]]
    while len(run) < count and (following := run[-1].next_op) and not _ends_block(following):
        run.append(following)
    for op in reversed(run):
        _replace(op, [])


def _return_early(place: int, ops: list[Operation]) -> None:
    """The function gives this op's results."""
    op = ops[place]
    function, block = op.parent_op(), op.parent
    if not isinstance(function, FuncOp) or block is None or len(function.body.blocks) > 1:
        raise _CannotEdit
    while block.last_op is not None and block.last_op is not op:
        block.erase_op(block.last_op)
    block.add_op(ReturnOp.create(operands=op.results))
    _retype(function)


def _drop_result(place: int, index: int, ops: list[Operation]) -> None:
    op = ops[place]
    op.operands = [each for i, each in enumerate(op.operands) if i != index]
    _retype(_function_around(op))


def _bypass(place: int, operand: int, ops: list[Operation]) -> None:
    _replace(ops[place], [ops[place].operands[operand]])


def _inline(place: int, region: int, ops: list[Operation]) -> None:
    """A loop or a branch gives way to one pass through its body."""
    op = ops[place]
    blocks = op.regions[region].blocks
    if len(blocks) != 1 or (end := blocks[0].last_op) is None or op.parent is None:
        raise _CannotEdit
    for argument in blocks[0].args:
        if argument.uses:
            argument.replace_all_uses_with(_new_argument(op, argument))
    for inner in list(blocks[0].ops)[:-1]:
        inner.detach()
        op.parent.insert_op_before(inner, op)
    _replace(op, end.operands if end.operand_types == op.result_types else [])


def _drop_attribute(place: int, name: str, ops: list[Operation]) -> None:
    del ops[place].attributes[name]


def _tidy(module: Operation) -> None:
    """Remove the ops and the arguments that nothing uses."""
    for op in reversed(list(nested_ops(module))):
        if is_trivially_dead(op):
            _replace(op, [])
        elif isinstance(op, FuncOp) and op.body.first_block is not None:
            for argument in reversed(op.body.first_block.args):
                if not argument.uses:
                    if op.arg_attrs is not None:
                        kept = (a for i, a in enumerate(op.arg_attrs) if i != argument.index)
                        op.arg_attrs = ArrayAttr(kept)
                    op.body.first_block.erase_arg(argument)
            _retype(op)


def _replace(op: Operation, values: Sequence[SSAValue]) -> None:
    """With no values, each result that is used becomes an argument of the function."""
    for i, result in enumerate(op.results):
        if result.uses:
            result.replace_all_uses_with(values[i] if values else _new_argument(op, result))
    op.detach()
    op.erase()


def _new_argument(place: Operation, like: SSAValue) -> SSAValue:
    function = _function_around(place)
    entry = function.body.blocks[0]
    argument = entry.insert_arg(like.type, len(entry.args))
    argument.name_hint = "arg"
    if function.arg_attrs is not None:
        function.arg_attrs = ArrayAttr([*function.arg_attrs, DictionaryAttr({})])
    _retype(function)
    return argument


def _function_around(op: Operation) -> FuncOp:
    parent = op.parent_op()
    if parent is None:
        raise _CannotEdit
    return parent if isinstance(parent, FuncOp) else _function_around(parent)


def _retype(function: FuncOp) -> None:
    """From its body. Its calls are left as they were, so this fails while it has any."""
    ends = [each for each in children(function) if isinstance(each, ReturnOp)]
    results = ends[0].operand_types if ends else function.function_type.outputs.data
    if results != function.function_type.outputs.data:
        function.res_attrs = None
    function.function_type = FunctionType.from_lists(function.body.blocks[0].arg_types, results)
