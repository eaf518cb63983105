"""Generated linalg programs mean the same to us as to MLIR."""

import pytest
from numpy.testing import assert_array_equal

import tilewright as tw

from support.ir import assert_round_trips
from support.linalg_programs import program
from support.linalg_runs import results_by_runner


@pytest.mark.first_tier("0")
@pytest.mark.parametrize("first", range(0, 60, 20))
def test_the_interpreter_agrees_with_mlir_runner(first):
    programs = [program(seed) for seed in range(first, first + 20)]
    expected = results_by_runner((each.text, each.arrays) for each in programs)
    for each, theirs in zip(programs, expected, strict=True):
        for ours, want in zip(tw.run(each.text, *each.arrays, entry="f"), theirs, strict=True):
            assert_array_equal(ours, want, each.text, strict=True)


def test_they_round_trip():
    assert_round_trips(*(program(seed).text for seed in range(20)))
