"""Moving elements between lanes, for a user that needs them elsewhere than they are held."""

import numpy as np
from xdsl.dialects.builtin import i32, i64
from xdsl.ir import Attribute

from tilewright.builder import Builder, Value
from tilewright.dialects import gpu
from tilewright.formats.dtypes import Array
from tilewright.ir import types
from tilewright.transforms.gpu.distribution.fragments import Picks, Table, flat, from_scalars
from tilewright.transforms.gpu.distribution.lane_numbers import LaneNumbers, completed


def _from_lane(b: Builder, value: Value, lane: Value, lanes: int) -> Value:
    word = value.cast("index_cast", i64) if value.type == types.INDEX else value
    operands = [word, lane.cast("index_cast", i32), b.constant(lanes, i32)]
    mode = {"mode": gpu.ShuffleModeAttr(gpu.ShuffleMode.IDX)}
    op = b.op(gpu.ShuffleOp.name, operands, [word.type, types.integer(1)], mode)
    return b.wrap(op.results[0]).cast("index_cast", value.type)


def rearranged(b: Builder, lanes: LaneNumbers, held: Table, picks: Picks, wanted: Table) -> Picks:
    """The elements of one table from those of another, which has them all. A column takes a
    shuffle for each register that some lane needs, and none if all lanes hold their own.
    """
    own, width = np.arange(len(held)), flat(held).shape[1]
    places = np.zeros(held.max() + 2, int)
    places[held.ravel()] = np.arange(held.size)

    def column(positions: Array) -> Value:
        holders, registers = np.divmod(places[positions], width)
        result = None
        for register in np.unique(registers[positions >= 0]).tolist():
            value, needs = b.extract(*picks[register]), (registers == register) & (positions >= 0)
            if (holders != own)[needs].any():
                sources = completed(holders[:, None], (positions >= 0)[:, None])[:, 0]
                value = _from_lane(b, value, lanes.number(sources % len(held)), len(held))
            result = value if result is None else b.select(lanes.flag(needs), value, result)
        return b.local_constant(0, picks[0].vector.element) if result is None else result

    return from_scalars(b, [*map(column, flat(wanted).T)], wanted.shape[2])


def reassembled(
    b: Builder, lanes: LaneNumbers, held: Table, picks: Picks, type: Attribute
) -> Value:
    """The whole vector, in every lane. Each lane in turn hands its elements to all."""
    count, positions = types.element_count(type), flat(held)
    stack = b.stack_buffer(types.element_of(type), count + 1)  # padding goes to the last
    numbers = completed(positions, positions >= 0)
    own = [
        (b.extract(*pick), b.select(lanes.flag(present), lanes.number(at), count))
        for pick, present, at in zip(picks, positions.T >= 0, numbers.T, strict=True)
        if present.any()
    ]
    with b.loop("lane", 0, len(held)) as lane:
        for value, position in own:
            at = _from_lane(b, position.cast("index_cast", i32), lane, len(held))
            b.store(
                _from_lane(b, value, lane, len(held)), stack, [at.cast("index_cast", types.INDEX)]
            )
    shape = types.shape_of(type)
    return b.load(b.view(stack, shape), [0] * len(shape), *shape)
