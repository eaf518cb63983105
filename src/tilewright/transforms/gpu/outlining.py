"""Gathering a module's device code into one `gpu.module`, and dropping the host's."""

from collections.abc import Iterable, Sequence
from itertools import count, product

from xdsl.dialects.builtin import (
    DenseArrayBase,
    FunctionType,
    MemRefType,
    StringAttr,
    SymbolRefAttr,
    UnitAttr,
    i32,
)
from xdsl.ir import Attribute, Block, Operation, Region, SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from tilewright.builder import Builder
from tilewright.dialects import arith, func, gpu
from tilewright.dialects.arith import constant_int
from tilewright.interpreter.gpu.waves import lanes_of
from tilewright.ir.diagnostics import IRError
from tilewright.ir.symbols import symbols_used_by
from tilewright.ir.traversal import children, nested_ops
from tilewright.ir.types import INDEX
from tilewright.transforms.gpu.one_wave import keep_in_step, share_buffers
from tilewright.transforms.rewrite import Pass, Remark
from tilewright.transforms.uses import replace_uses

_HOST_OPS = ("gpu.launch", "gpu.alloc", "gpu.dealloc", "gpu.host_", "gpu.mem", "gpu.wait")
_LAUNCH_ARGUMENTS = ("block_id", "thread_id", "grid_dim", "block_dim")


def outline_kernels(lanes: int) -> Pass:
    """Kernels come from each `gpu.module` and `gpu.launch`. A public function that nothing calls,
    has no results and does no host work becomes a kernel of one wave."""

    def run(root: Operation, remark: Remark) -> None:
        modules = [op for op in children(root) if isinstance(op, gpu.ModuleOp)]
        entries = _entries([op for op in children(root) if isinstance(op, func.FuncOp)])
        launches = [op for op in nested_ops(root) if isinstance(op, gpu.LaunchOp)]
        own = [op for module in modules for op in children(module)]
        outside = _reachable([*entries, *launches], root)
        if not (own or entries or launches):
            raise IRError(root, "there is no kernel, gpu.launch or public function to compile")

        for op in (op for user in (*own, *outside, *launches) for op in nested_ops(user)):
            if op.name.startswith("gpu.launch"):
                raise IRError(op, "a kernel cannot launch another")

        plain = [op for op in entries if _can_be_launched(op)]
        _keep_one_thread_meaning([op for op in plain if lanes_of(op) == 1], launches, root)
        references = [
            (op, key, target)
            for user in (*own, *outside, *launches)
            for op in nested_ops(user)
            for key, reference in op.properties.items()
            if isinstance(reference, SymbolRefAttr)
            for target in symbols_used_by(op)
        ]
        outlined = [from_launch(op)[0] for op in launches]
        gathered = [*own, *outside, *outlined]
        _name_apart(gathered)
        for op, key, target in references:
            op.properties[key] = SymbolRefAttr(_name(target))
        for op in (*own, *outside):
            op.detach()
        body = Block(_of_one_wave(op, lanes) if op in plain else _callable(op) for op in gathered)
        for op in children(root):
            op.detach()
        module = gpu.ModuleOp.create(
            properties={"sym_name": StringAttr("kernels")}, regions=[Region(body)]
        )
        root.regions[0].block.add_op(module)

    return Pass("outline-kernels", run)


def _name(op: Operation) -> str:
    name = op.get_attr_or_prop("sym_name")
    return name.data if isinstance(name, StringAttr) else ""


def _used_by(user: Operation) -> list[Operation]:
    return [target for op in nested_ops(user) for target in symbols_used_by(op)]


def _reachable(users: Iterable[Operation], root: Operation) -> list[Operation]:
    """Those of the module's own ops that are among these, or that they need, in its order."""
    pending = list(users)
    found = set(pending)
    for user in pending:
        new = [target for target in dict.fromkeys(_used_by(user)) if target not in found]
        found.update(new)
        pending += new
    return [op for op in children(root) if op in found]


def _entries(functions: Sequence[func.FuncOp]) -> list[func.FuncOp]:
    callers: dict[Operation, list[Operation]] = {}
    for caller in functions:
        for callee in _used_by(caller):
            callers.setdefault(callee, []).append(caller)
    hosts: list[Operation] = [
        each for each in functions if any(op.name.startswith(_HOST_OPS) for op in nested_ops(each))
    ]
    on_host = set(hosts)
    for host in hosts:
        hosts += [caller for caller in callers.get(host, ()) if caller not in on_host]
        on_host.update(callers.get(host, ()))
    return [
        each
        for each in functions
        if not (each.is_declaration or each in on_host or each in callers)
        and each.sym_visibility in (None, StringAttr("public"))
    ]


def _can_be_launched(function: func.FuncOp) -> bool:
    """Any other stays a function, for a wave of some kernel to call."""
    memrefs = (type for type in function.function_type.inputs if isinstance(type, MemRefType))
    return not function.function_type.outputs.data and not any(
        map(gpu.is_workgroup_memory, memrefs)
    )


def _keep_one_thread_meaning(
    functions: Sequence[func.FuncOp], launches: Sequence[Operation], root: Operation
) -> None:
    """These functions were written for one thread, and now a whole wave runs each."""
    in_launches = set(_reachable(launches, root))
    for function in _reachable(functions, root):
        if keep_in_step(function) and function in in_launches:
            raise IRError(function, "both a gpu.launch and a plain function call this: copy it")
    for function in functions:
        share_buffers(function)


def _name_apart(ops: Sequence[Operation]) -> None:
    """Each `gpu.module` had names of its own. The first to use one keeps it."""
    taken, seen = set(map(_name, ops)), set()
    for op in ops:
        if (name := _name(op)) in seen:
            name = next(new for i in count(1) if (new := f"{name}_{i}") not in taken)
            (op.properties if "sym_name" in op.properties else op.attributes)["sym_name"] = (
                StringAttr(name)
            )
        taken.add(name)
        seen.add(name)


def _end_with(body: Region, old: str, new: type[Operation]) -> None:
    for end in (block.last_op for block in body.blocks):
        if end is not None and end.name == old:
            Rewriter.replace_op(end, new.create(operands=end.operands, location=end.location))


def _kernel(
    source: Operation, name: str, inputs: Sequence[Attribute], **properties: Attribute
) -> gpu.FuncOp:
    return gpu.FuncOp.create(
        properties={"function_type": FunctionType.from_lists(inputs, []), **properties},
        attributes={"sym_name": StringAttr(name), "gpu.kernel": UnitAttr()},
        regions=[source.detach_region(0)],
        location=source.location,
    )


def _of_one_wave(function: Operation, lanes: int) -> gpu.FuncOp:
    _end_with(body := function.regions[0], "func.return", gpu.ReturnOp)
    properties = {key: value for key, value in function.properties.items() if key == "arg_attrs"}
    properties["known_block_size"] = DenseArrayBase.from_list(i32, [lanes, 1, 1])
    return _kernel(function, _name(function), body.blocks[0].arg_types, **properties)


def _callable(op: Operation) -> Operation:
    """A `gpu.func` that is no kernel is an ordinary function."""
    if not isinstance(op, gpu.FuncOp) or op.kernel or op.workgroup_buffers or op.private_buffers:
        return op
    _end_with(op.body, "gpu.return", func.ReturnOp)
    return func.FuncOp.create(
        properties={"sym_name": op.sym_name, "function_type": op.function_type},
        regions=[op.detach_region(0)],
        location=op.location,
    )


def from_launch(launch: gpu.LaunchOp) -> tuple[gpu.FuncOp, list[SSAValue]]:
    """What it captures becomes arguments, in the order of first use. Constants are copied."""
    if "clusters" in launch.sizes:
        raise IRError(launch, "clusters are not supported")
    entry, inside = launch.body.blocks[0], set(nested_ops(launch))
    b = Builder(InsertPoint.at_start(entry))
    b.location = launch.location
    blocks = {block for op in (launch, *inside) for region in op.regions for block in region.blocks}
    captured: dict[SSAValue, SSAValue] = {}
    inputs: list[SSAValue] = []
    for op in list(nested_ops(launch)):
        for index, value in enumerate(op.operands):
            if value.owner in inside or value.owner in blocks:
                continue
            if value not in captured and isinstance(value.owner, arith.ConstantOp):
                captured[value] = b.insert(value.owner.clone()).result
            elif value not in captured:
                captured[value] = entry.insert_arg(value.type, 12 + len(inputs))
                captured[value].name_hint = value.name_hint
                inputs.append(value)
            op.operands[index] = captured[value]
    for argument, (name, axis) in zip(entry.args, product(_LAUNCH_ARGUMENTS, "xyz"), strict=False):
        if argument.first_use is not None:
            dimension = gpu.DimensionAttr(gpu.Dimension(axis))
            replace_uses(argument, b.value(f"gpu.{name}", [], INDEX, dimension=dimension).ssa)
        entry.erase_arg(argument)

    _end_with(launch.body, "gpu.terminator", gpu.ReturnOp)
    known = {
        f"known_{level}_size": DenseArrayBase.from_list(i32, numbers)
        for level, unit in (("grid", "blocks"), ("block", "threads"))
        if all(numbers := list(map(_small_constant, launch.sizes[unit])))
    }
    owner: Operation | None = launch
    while owner is not None and not _name(owner):
        owner = owner.parent_op()
    name = f"{_name(owner or launch) or 'main'}_kernel"
    if launch.function is not None:
        name = launch.function.root_reference.data
    kernel = _kernel(launch, name, [each.type for each in inputs], **known)
    if launch.workgroup_attributions is not None:
        kernel.attributes["workgroup_attributions"] = launch.workgroup_attributions
    return kernel, inputs


def _small_constant(value: SSAValue) -> int:
    """0 for any other value."""
    number = constant_int(value) or 0
    return number if 0 < number < 2**31 else 0
