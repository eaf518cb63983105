import numpy as np
import pytest

import tilewright as tw

WAVE = """
func.func @main(%n: index, %v: vector<2xf32>, %w: vector<2xf32>) -> (index, vector<2xf32>) {
  %lane = gpu.lane_id
  %sum = arith.addi %lane, %n : index
  %r = arith.addf %v, %w : vector<2xf32>
  return %sum, %r : index, vector<2xf32>
}"""


def test_an_argument_is_given_for_each_lane_or_for_all():
    vectors = np.arange(64).reshape(32, 2)
    total, sums = tw.run(WAVE, 10 * np.arange(32), vectors, [0.5, 1.5])
    assert np.array_equal(total, 11 * np.arange(32))
    assert np.array_equal(sums, np.add(vectors, [0.5, 1.5]))


@pytest.mark.parametrize(
    ("shape", "message"),
    [((64, 2), "the wave's 32 lanes"), ((0, 2), "the wave's 32 lanes"), ((32, 3), r"\(32, 3\)")],
)
def test_the_lanes_must_be_those_of_the_wave(shape, message):
    with pytest.raises(tw.Error, match=f"argument 1 of @main .*{message}"):
        tw.run(WAVE, 0, np.zeros(shape), [0, 0])


@pytest.mark.parametrize("lanes", [1, 32])
def test_a_function_without_a_wave_has_no_lanes(lanes):
    with pytest.raises(tw.Error, match="has type f32, but was given shape"):
        tw.run("func.func @main(%x: f32) { return }", np.zeros(lanes))
