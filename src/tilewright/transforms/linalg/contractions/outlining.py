"""A contraction, with its fill and its elementwise consumers, as a call to a kernel.

    %zeros = linalg.fill ins(%zero) outs(%empty)
    %sums = linalg.matmul ins(%x, %w) outs(%zeros)
    %y = linalg.generic ins(%sums, %bias) { addf, and then SiLU }
 ->
    %y = func.call @linear0(%x, %w, %bias, %batch, %m, %n, %k, the dynamic sizes of %y)

The callee is only declared. Its `Problem` says which kernel stands behind it.
"""

from collections.abc import Iterator, MutableMapping, Sequence
from dataclasses import dataclass

import numpy as np
from xdsl.dialects.builtin import TensorType, UnitAttr
from xdsl.ir import Attribute, Operation, OpResult
from xdsl.rewriter import InsertPoint, Rewriter
from xdsl.transforms.dead_code_elimination import is_trivially_dead

from tilewright.builder import Builder, Value
from tilewright.builder.memory import static_shape
from tilewright.dialects.common.shaped import mixed
from tilewright.dialects.linalg import StructuredOp
from tilewright.formats.dtypes import DType
from tilewright.ir import types
from tilewright.ir.traversal import children, nested_ops
from tilewright.runtime.epilogues import Epilogue, Operand
from tilewright.runtime.signature import Linear, Storage
from tilewright.transforms.linalg.contractions.consumers import Fused, function_text
from tilewright.transforms.linalg.contractions.expressions import (
    Apply,
    Node,
    Read,
    loops_in,
    name_of,
    nodes_in,
    operands_of,
)
from tilewright.transforms.linalg.contractions.matching import Contraction, Kernels, match
from tilewright.transforms.linalg.contractions.near_misses import holds_a_matrix_product
from tilewright.transforms.linalg.contractions.operands import Operands
from tilewright.transforms.linalg.contractions.packing import panels, tiles
from tilewright.transforms.linalg.generics import empty_of, generic, selecting
from tilewright.transforms.linalg.indices import wrapped
from tilewright.transforms.linalg.tensors import cast, expand
from tilewright.transforms.remarks import misses_matrix_unit
from tilewright.transforms.rewrite import Declined, Pass, Remark
from tilewright.transforms.symbols import Symbols, call
from tilewright.transforms.uses import replace_uses


@dataclass(frozen=True)
class Problem:
    spec: Linear
    # For each buffer and then for y, how many of its axes count the matrices of a batch.
    batch_ranks: tuple[int, ...]
    shape: tuple[int | None, ...]  # M, N and K, where they are static


def outline_contractions(kernels: Kernels, problems: MutableMapping[str, Problem]) -> Pass:
    """Adds to `problems`, by the names of the callees."""

    def run(root: Operation, remark: Remark) -> None:
        symbols = Symbols(root)
        for found in contractions(root, kernels, remark):
            name = symbols.new("linear")
            problems[name] = _outline(found, kernels, symbols, name)

    return Pass("outline-contractions", run)


def contractions(root: Operation, kernels: Kernels, remark: Remark) -> Iterator[Contraction]:
    """Outside device code, and in order. The caller may replace each before it asks for more."""
    pending = children(root)[::-1]
    while pending:
        if (op := pending.pop()).parent is None:
            continue
        if isinstance(op, StructuredOp):
            if not isinstance(found := match(op, kernels), Declined):
                yield found
            elif found.reason:
                remark(op, found.reason)
        elif op.name.startswith("gpu."):
            for each in nested_ops(op):
                if isinstance(each, StructuredOp) and holds_a_matrix_product(each):
                    remark(each, misses_matrix_unit("in device code, each thread runs it alone"))
        elif not op.name.startswith(("tensor.", "builtin.")):
            pending += reversed(children(op))


def _outline(c: Contraction, kernels: Kernels, symbols: Symbols, name: str) -> Problem:
    b = Builder(InsertPoint.before(c.result.op))
    b.location = c.op.location
    o, (sums, bias) = Operands(b, c.op, c.depth), _biased(c)
    nodes = nodes_in(c.result.value, sums)
    leaves = [each for each in nodes if not isinstance(each, Apply) and each is not sums]
    epilogue = _epilogue(c, sums, leaves)
    spec = Linear(c.w.format, c.x.format, bias is not None, _storage(c, kernels), epilogue=epilogue)

    buffers = _factors(o, c, spec, kernels)
    ranks = [len(c.batch)] * len(buffers)
    for node in leaves if bias is None else [bias, *leaves]:
        along = _axes(c, node)[1]
        buffers.append(o.dense(node, along))
        ranks.append(len({*along} & {*c.batch}))
    sizes = [o.size(each) for each in (c.batch, c.x.rows, c.w.rows, c.depth)]
    loops = *c.batch, *c.x.rows, *c.w.rows
    type = TensorType(c.result.value.type, static_shape(shape := o.sizes(loops)))
    arguments = [*buffers, *map(b.operand, sizes), *b.dynamic_sizes(type, shape)]
    symbols.declare(name, [each.type for each in arguments], [type], c.op)
    (y,) = call(b, name, arguments, [type])

    if loops != c.result.loops:
        turned = empty_of(b, y.element, o.sizes(c.result.loops))
        orders = map(c.result.loops.index, loops), range(len(loops))
        y = generic(
            b, [y], turned, [selecting(len(loops), each) for each in orders], lambda e, _: e
        )
    _replace(b, c.result, y)
    known = (size if isinstance(size, int) else None for size in sizes[1:])
    return Problem(spec, (*ranks, len(c.batch)), tuple(known))


def _replace(b: Builder, result: Fused, y: Value) -> None:
    if (op := result.expansion) is not None:
        y = expand(b, y, op.groups(), wrapped(b, mixed(op.static_output_shape, op.output_shape)))
    if result.op.results:
        replace_uses(old := result.op.results[0], cast(b, y, old.type).ssa)
    else:
        memory = b.wrap(result.op.operands[-1])
        b.op("bufferization.materialize_in_destination", [y, memory], [], {"writable": UnitAttr()})
    _erase(result.op)


def _biased(c: Contraction) -> tuple[Node, Node | None]:
    """The sums as the kernel hands them to its epilogue, and the bias that it has added."""
    users = [each for each in nodes_in(c.result.value) if c.sums in operands_of(each)]
    if len(users) == 1 and name_of(users[0]) in ("arith.addf", "arith.addi"):
        for other in operands_of(users[0]):
            if isinstance(other, Read) and _axes(c, other)[0] == "n":
                return users[0], other
    return c.sums, None


def _axes(c: Contraction, node: Node) -> tuple[str, list[int]]:
    """Those of y along which an operand of the epilogue changes, and the loops of its buffer."""
    used, groups = loops_in(node), {"": c.batch, "m": c.x.rows, "n": c.w.rows}
    along = {name: group for name, group in groups.items() if used & {*group}}
    return "".join(along), [loop for group in along.values() for loop in group]


def _epilogue(c: Contraction, sums: Node, leaves: Sequence[Node]) -> Epilogue | None:
    if (value := c.result.value) is sums:
        return None
    operands = (
        Operand(f"operand{number}", _dtype(each.type), _axes(c, each)[0])
        for number, each in enumerate(leaves)
    )
    return Epilogue(
        _dtype(value.type), "epilogue", function_text(value, sums, leaves), (*operands,)
    )


def _dtype(type: Attribute) -> DType:
    return types.FLOAT_DTYPES.get(type) or np.dtype(f"int{types.bits_of(type)}")


def _storage(c: Contraction, kernels: Kernels) -> Storage:
    """That which keeps w's last axis, so that it needs no copy or a quick one."""
    if not (kernels.reads_arrays and c.w.format.is_plain):
        return Storage.PANELS
    reads = (each for each in nodes_in(c.w.factor.value) if isinstance(each, Read))
    last = next((each.indices[-1].used_dims() for each in reads if each.indices), set())
    return Storage.COLUMN_MAJOR if last & {*c.w.rows} else Storage.ROW_MAJOR


def _factors(o: Operands, c: Contraction, spec: Linear, kernels: Kernels) -> list[Value]:
    if kernels.packings is not None:
        sides = zip((c.x, c.w), kernels.packings(spec), strict=True)
        return [b for side, how in sides for b in (tiles(o, side, how) if how else o.rows(side))]
    if spec.storage is Storage.PANELS:
        return o.rows(c.x) + panels(o, c.w)
    return o.rows(c.x) + o.rows(c.w, by_columns=spec.storage is Storage.COLUMN_MAJOR)


def _erase(op: Operation) -> None:
    """And the tensors that were computed for it alone."""
    dead = [op]
    while dead:
        if (op := dead.pop()).parent is not None:
            arrays = [v for v in op.operands if isinstance(v.type, TensorType)]
            Rewriter.erase_op(op)
            dead += [v.op for v in arrays if isinstance(v, OpResult) and is_trivially_dead(v.op)]
