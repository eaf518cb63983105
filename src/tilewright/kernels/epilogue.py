"""A kernel's epilogue on a tile of sums, for every loop nest."""

from collections.abc import Callable
from functools import cache

from xdsl.dialects.builtin import FloatAttr, IntegerAttr, f32
from xdsl.ir import Attribute, Block, SSAValue

from tilewright.builder import Builder, Value
from tilewright.dialects.arith.constants import constant_value
from tilewright.ir import types
from tilewright.runtime.epilogues import Epilogue, Operand
from tilewright.transforms.rewrite import apply_rewrites, ignore_remark


def finish(
    b: Builder, epilogue: Epilogue | None, tile: Value, read: Callable[[Operand], Value]
) -> Value:
    """What to store for `tile`, whose sums include the bias. `read` gives an operand's tile."""
    if epilogue is None:
        return tile
    if epilogue.function is not None:
        body = body_of(epilogue.function)
        tile = vectorized(
            b, body, [_converted(tile, body.args[0].type), *map(read, epilogue.operands)]
        )
    return _converted(tile, types.from_dtype(epilogue.output))


@cache
def body_of(function: str) -> Block:
    """With its arithmetic on narrow floats done in f32, since not every target has that."""
    # A kernel without an epilogue need not load these.
    from tilewright.ir.parsing import parse
    from tilewright.transforms.arith.narrow_floats import ComputeWider

    (op,) = parse(function, "<epilogue>").ops
    apply_rewrites(op, [ComputeWider()], ignore_remark)
    return op.regions[0].block


def vectorized(b: Builder, body: Block, arguments: list[Value]) -> Value:
    """The scalar ops of `body`, on whole tiles."""
    tiles: dict[SSAValue, Value] = dict(zip(body.args, arguments, strict=True))
    like = arguments[0].type
    *ops, terminator = body.ops
    for op in ops:
        (result,) = op.results
        type = types.with_element(like, result.type)
        if isinstance(number := constant_value(result), FloatAttr | IntegerAttr):
            tiles[result] = b.constant(number.value.data, type)
        else:
            tiles[result] = b.value(
                op.name, [tiles[each] for each in op.operands], type, **op.properties
            )
    return tiles[terminator.operands[0]]


def _converted(tile: Value, element: Attribute) -> Value:
    if types.is_integer(tile.type) and not types.is_integer(element):
        tile = tile.cast("sitofp", f32)
    return tile.to_float(element)
