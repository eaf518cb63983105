from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest

from tilewright.formats.dtypes import E8M0, F16, F32
from tilewright.isa.instruction import Evidence, Instruction, Operand, transposed

BY_ROW = Operand(F16, lambda lane, i: (lane % 2, 2 * (lane // 2) + i))
TOY = Instruction(
    "toy",
    shape=(2, 2, 4),
    lanes=4,
    a=BY_ROW,
    b=Operand(F16, transposed(BY_ROW.place)),
    c=Operand(F32, lambda lane, i: (lane // 2, lane % 2)),
    evidence=Evidence.INFERRED,
    source="this test",
    chips=("toy",),
)


def test_a_layout_works_both_ways_on_batches():
    layout, matrices = TOY.layouts["a"], np.arange(16).reshape(2, 2, 4)
    parts = layout.to_lanes(matrices)
    assert parts[0].tolist() == [[0, 1], [4, 5], [2, 3], [6, 7]]
    assert np.array_equal(layout.to_matrix(parts), matrices)
    assert (layout.lane[1, 2], layout.position[1, 2], layout.count) == (3, 0, 2)
    assert np.array_equal(TOY.layouts["b"].to_lanes(matrices[0].T), parts[0])


@pytest.mark.parametrize(
    "place",
    [
        lambda lane, i: (lane % 2, i),  # twice
        lambda lane, i: (0, 2 * lane + i),  # past the end of a row
        lambda lane, i: (1, 2 * lane + i - 4),  # before its start
        lambda lane, i: (lane % 2 + 1, 2 * (lane // 2) + i),
    ],
)
def test_each_element_must_be_held_once(place):
    with pytest.raises(ValueError, match="toy: the lanes do not hold each element of a once"):
        replace(TOY, a=Operand(F16, place))


@pytest.mark.parametrize("lanes", [3, 16])
def test_the_lanes_must_share_the_elements_evenly(lanes):
    with pytest.raises(ValueError, match="each element of a once"):
        replace(TOY, lanes=lanes)


def test_an_element_with_copies_is_found_in_the_first_lane_that_holds_it():
    twice = Operand(F16, lambda lane, i: (lane % 2, i), copies=2)
    assert replace(TOY, a=twice).layouts["a"].lane.tolist() == [[0] * 4, [1] * 4]
    with pytest.raises(ValueError, match="each element of a once"):
        replace(TOY, a=replace(BY_ROW, copies=2))


def test_scales_come_for_both_operands_and_with_a_block():
    scale = Operand(E8M0, TOY.c.place)
    assert replace(TOY, block=2, scale_a=scale, scale_b=scale).layouts["scale_b"].count == 1
    for fields in {"block": 2, "scale_a": scale}, {"block": 3, "scale_a": scale, "scale_b": scale}:
        with pytest.raises(ValueError, match="scales need both operands and a block"):
            replace(TOY, **fields)


def test_a_record_cannot_be_changed():
    with pytest.raises(FrozenInstanceError):
        TOY.lanes = 8
    with pytest.raises(ValueError, match="read-only"):
        TOY.layouts["a"].lane[0, 0] = 1
